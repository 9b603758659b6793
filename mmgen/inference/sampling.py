"""New examples from a trained model, and random values for a table's gaps."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mmgen.algorithms.mixture import Mixtures
from mmgen.data.dataset import ClassName
from mmgen.data.tables.encoding import Values
from mmgen.errors import UserError
from mmgen.store.description import Description

# Applies one of `methods.apply`'s methods: from its name, the examples and a seed, to its answers.
Run = Callable[..., np.ndarray]
Labels = Int[np.ndarray, " n"]

_MOST_ROUNDS = 24
_REDRAWS = 8


def sample(
    run: Run,
    description: Description,
    fitted: Mapping[str, np.ndarray],
    n: int,
    seed: int,
    label: ClassName | None,
) -> tuple[Float[np.ndarray, "n *shape"], Labels | None]:
    """`n` examples, with categories as indices, and the index of each one's class in a table."""
    if n < 0:
        raise UserError(f"The number of samples cannot be {n}.")
    rng = np.random.default_rng(seed)
    index = None if label is None else _index_of(label, description.classes)
    labels = None if index is None else np.full(n, index)
    if (counts := fitted.get("class_counts")) is not None:
        labels = rng.choice(len(counts), n, p=counts / counts.sum()) if labels is None else labels
        x = draw_gaps(
            run, description, np.full((n, *description.example_shape), np.nan), labels, rng
        )
    elif index is None:
        x = run("sample", np.zeros(n), seed)
    else:
        x = run("generate", _codes_of(run, fitted, index, n, rng))
    if not np.isfinite(x).all():
        raise UserError("This model's samples are not finite. Train it again.")
    x = x.reshape(n, *description.example_shape)
    if not description.label_name:
        return x, None
    return x, run("scores", x).argmax(-1) if labels is None else labels


def draw_gaps(
    run: Run, description: Description, x: Values, labels: Labels, rng: np.random.Generator
) -> Values:
    """Fills each row's NaNs a few at a time, in a random order.

    Each round draws z from q(z) of the cells so far, and the next cells from p(x|z). A single round
    would lose whatever ties two columns together beyond what z holds.

    Args:
        run: Applies the model.
        description: Its preprocessing turns bins into values.
        x: Rows, with NaN for a gap.
        labels: Each row's class, or -1 if it is not known.
        rng: For the order and the draws.
    """
    binned: Any = description.preprocessing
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
        bins = run("draw_bins", x[rows], int(rng.integers(2**31)), None, labels[rows])
        x[is_due] = binned.draw_values(rng, bins)[is_due[rows]]
    return x


def _index_of(label: ClassName, classes: tuple[ClassName, ...]) -> int:
    names = [str(name) for name in classes]
    if label not in classes and str(label) not in names:
        raise UserError(f"The label {label!r} is not one of {', '.join(names[:50])}.")
    return classes.index(label) if label in classes else names.index(str(label))


def _codes_of(
    run: Run, fitted: Mapping[str, np.ndarray], index: int, n: int, rng: np.random.Generator
) -> Float[np.ndarray, "n code"]:
    if index not in fitted.get("labels", ()):
        raise UserError(
            "This run cannot sample that class. Its model needs encode and generate, and a run of "
            "an earlier mmgen must be trained again, with a new tag."
        )
    mixtures = Mixtures(*(fitted[name] for name in Mixtures._fields))
    codes, astray = mixtures.draw(rng, index, n), np.arange(n)
    for _ in range(_REDRAWS if "temperature" in fitted else 0):  # Only a classifier has one.
        astray = astray[run("classify_code", codes[astray]) != index]
        if not len(astray):
            break
        codes[astray] = mixtures.draw(rng, index, len(astray))
    return codes
