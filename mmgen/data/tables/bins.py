"""How one column of numbers is cut into bins, so that a categorical can model it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

_FENCE = 3  # A value this many central ranges beyond the central range is an outlier.
_ROWS_PER_BIN = 8
_MOST_KNOTS = 8
_MOST_DECIMALS = 12
_SOFT_LIMIT = 5.0  # Of a z-score.


@dataclass(frozen=True)
class Bins:
    """A summary of a column's distribution. It holds quantiles, and no rows.

    Attributes:
        cuts: The values that part the bins.
        means: Of each bin.
        knots: For each bin, evenly spaced quantiles from its least value to its greatest.
        mean: Of the column, less its outliers.
        scale: Its standard deviation, likewise, or 1 if it is constant.
        decimals: How many its values have, or -1 if they are not rounded.
    """

    cuts: tuple[float, ...]
    means: tuple[float, ...]
    knots: tuple[tuple[float, ...], ...]
    mean: float
    scale: float
    decimals: int

    @property
    def low(self) -> float:
        """The least value that is not an outlier."""
        return self.knots[0][0]

    @property
    def high(self) -> float:
        """The greatest."""
        return self.knots[-1][-1]

    def encode(self, values: Any) -> tuple[Any, Any, Any]:
        """Each value's bin, its rank from 0 to 1, and its softly clipped z-score.

        It computes with the library that `values` are from, so NumPy keeps float64's precision.
        """
        xp, z = values.__array_namespace__(), (values - self.mean) / self.scale
        edges = (np.array([self.low, *self.cuts, self.high]) - self.mean) / self.scale
        z = xp.clip(z, -1e6, 1e6)
        index = xp.where(xp.isnan(z), xp.nan, xp.searchsorted(xp.asarray(edges[1:-1]), z))
        rank = xp.interp(z, edges, np.linspace(0, 1, len(edges))) if self.cuts else 0 * z
        return index, rank, z / xp.sqrt(1 + (z / _SOFT_LIMIT) ** 2)

    def draw(
        self, bins: Int[np.ndarray, " rows"], uniform: Float[np.ndarray, " rows"]
    ) -> Float[np.ndarray, " rows"]:
        """A value within each of these bins, with the column's own number of decimals."""
        knots = np.array(self.knots)
        piece, within = np.divmod(uniform * (knots.shape[1] - 1), 1)
        left, right = (knots[bins, piece.astype(int) + side] for side in (0, 1))
        values = left + within * (right - left)
        return values.round(self.decimals) if self.decimals >= 0 else values

    def log_density_within(self, values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        """What a value adds to the log-probability of its bin. It is zero for a missing one.

        That is a uniform over the bin's values, with exponential tails beyond them.
        """
        knots, bins = np.array(self.knots), np.searchsorted(self.cuts, values)
        low, high = knots[bins, 0], knots[bins, -1]
        step = 10.0**-self.decimals if self.decimals >= 0 else 1e-6 * self.scale
        beyond = abs(values - values.clip(low, high)) / self.scale
        return np.where(np.isnan(values), 0, -np.log1p((high - low) / step) - beyond)


def fit(values: Float[np.ndarray, " rows"], most: int) -> Bins:
    """One bin for each value if there are at most `most`, and else bins of about equal counts.

    A value that fills a bin alone, such as a spike at zero, gets its own. Outliers shape no bin.
    """
    values = _without_outliers(np.sort(values[~np.isnan(values)]))
    if not len(values):
        values = np.zeros(1)
    decimals = _decimals(values)
    values = values.round(decimals) if decimals >= 0 else values
    firsts = np.flatnonzero(np.diff(values, prepend=-np.inf))
    if len(firsts) > most:
        wanted = int(np.clip(len(values) // _ROWS_PER_BIN, 2, most))
        firsts = firsts[_first_levels(np.diff(firsts, append=len(values)), wanted)]
    counts = np.diff(firsts, append=len(values))
    pieces = int(np.clip(len(values) // len(firsts) // _ROWS_PER_BIN, 1, _MOST_KNOTS))
    at = firsts[:, None] + np.linspace(0, 1, pieces + 1) * (counts[:, None] - 1)
    centre = values[len(values) // 2]  # Taken out first, so that a constant stays exact.
    return Bins(
        cuts=tuple((values[firsts[1:] - 1] / 2 + values[firsts[1:]] / 2).tolist()),
        means=tuple((centre + np.add.reduceat(values - centre, firsts) / counts).tolist()),
        knots=tuple(map(tuple, np.interp(at, np.arange(len(values)), values).tolist())),
        mean=float(centre + np.mean(values - centre)),
        scale=float(np.std(values - centre)) or 1.0,
        decimals=decimals,
    )


def _without_outliers(ordered: np.ndarray) -> np.ndarray:
    """A rare value among few distinct ones, as in a column of flags, is no outlier."""
    margin = len(ordered) // 200 + 2
    if len(ordered) < 10 * margin or (low := ordered[margin]) == (high := ordered[-1 - margin]):
        return ordered
    room = _FENCE * (high - low)
    return ordered[(low - room <= ordered) & (ordered <= high + room)]


def _decimals(ordered: np.ndarray) -> int:
    """Data that has been through float32 is rounded only up to that type's precision."""
    some = ordered[:: max(len(ordered) // 2000, 1)]
    is_narrow = np.array_equal(some.astype(np.float32), some) and abs(some).max() < 2**23
    for decimals in range(_MOST_DECIMALS + 1):
        if np.allclose(some.round(decimals), some, rtol=2e-7 if is_narrow else 1e-15, atol=0):
            is_all = np.allclose(ordered.round(decimals), ordered, 2e-7 if is_narrow else 1e-15, 0)
            if is_all:
                return decimals
    return -1


def _first_levels(counts: Int[np.ndarray, " levels"], most: int) -> Int[np.ndarray, " bins"]:
    """The first of the distinct values in each of at most `most` bins."""
    for bins in range(most, 0, -1):
        cap = counts.sum() / bins
        for _ in range(8):  # A spike counts for one bin at most, which leaves more for the rest.
            cap = np.minimum(counts, cap).sum() / bins
        weights, is_spike = np.minimum(counts, cap), counts >= cap
        index = (np.cumsum(weights) - weights / 2) * bins // weights.sum()
        starts = (np.diff(index, prepend=-1) > 0) | is_spike | np.roll(is_spike, 1)
        if starts.sum() <= most:
            return np.flatnonzero(starts)
    return np.zeros(1, int)
