"""Random values for a table's gaps, which may be all of its cells."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from mmgen.data.tables.encoding import Binned, Values

_MOST_ROUNDS = 24


def draw_gaps(
    draw_bins: Callable[[Values, int, np.ndarray], Int[np.ndarray, "rows columns"]],
    binned: Binned,
    x: Values,
    labels: Int[np.ndarray, " rows"],
    rng: np.random.Generator,
) -> Values:
    """Fills each row's NaNs a few at a time, in a random order.

    Each round draws z from q(z) of the cells so far, and the next cells from p(x|z). A single round
    would lose whatever ties two columns together beyond what z holds.

    Args:
        draw_bins: From rows, a seed and labels to a bin for every cell.
        binned: Turns bins into values.
        x: Rows, with NaN for a gap.
        labels: Each row's class, or -1 if it is not known.
        rng: For the order and the draws.
    """
    x, is_gap = np.array(x, float), np.isnan(x)
    turn = np.where(is_gap, rng.random(x.shape), np.inf).argsort(1).argsort(1)
    most = int(is_gap.sum(1).max(initial=0))
    if (
        most > _MOST_ROUNDS
    ):  # The first cells say most about the rest, so they come in small rounds.
        turn = np.minimum(turn, np.floor(_MOST_ROUNDS * np.sqrt(turn / most)))
    for index in np.unique(turn[is_gap]):
        is_due = is_gap & (turn == index)
        rows = np.flatnonzero(is_due.any(1))
        values = binned.draw_values(rng, draw_bins(x[rows], int(rng.integers(2**31)), labels[rows]))
        x[is_due] = values[is_due[rows]]
    return x
