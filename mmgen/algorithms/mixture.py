"""A small mixture of Gaussians for each class's codes, from which examples of a class are drawn."""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_MAX_COMPONENTS = 10
_CODES_PER_COMPONENT = 100  # So that a component is a summary, and never a training example.
_MAX_RANK = 64
_MAX_VALUES = 2**22


class Mixtures(NamedTuple):
    """The components of all classes together.

    Attributes:
        labels: The class of each component.
        counts: How many codes it was fitted to.
        means: Its mean.
        factors: Its principal axes, each scaled by the standard deviation along it.
    """

    labels: Int[np.ndarray, " components"]
    counts: Int[np.ndarray, " components"]
    means: Float[np.ndarray, "components code"]
    factors: Float[np.ndarray, "components rank code"]

    def draw(self, rng: np.random.Generator, label: int, n: int) -> Float[np.ndarray, "n code"]:
        """`n` codes of one class."""
        shares = np.where(self.labels == label, self.counts, 0)
        chosen = rng.choice(len(shares), n, p=shares / shares.sum())
        noise = rng.standard_normal((n, self.factors.shape[1]), np.float32)
        codes = self.means[chosen]
        for component in np.unique(chosen):
            codes[chosen == component] += noise[chosen == component] @ self.factors[component]
        return codes


def fit_mixtures(
    codes: Float[np.ndarray, "examples code"], labels: Int[np.ndarray, " examples"]
) -> Mixtures:
    """Fits a Gaussian to each k-means cluster of each class's codes."""
    parts = [
        (label, part) for label in np.unique(labels) for part in _clusters(codes[labels == label])
    ]
    width = codes.shape[1]
    rank = max(min(width, _MAX_RANK, _MAX_VALUES // (len(parts) * width)), 1)
    factors = np.zeros((len(parts), rank, width), np.float32)
    for factor, (_, part) in zip(factors, parts, strict=True):
        _, lengths, axes = np.linalg.svd(part - part.mean(0), full_matrices=False)
        factor[: len(axes)] = (lengths[:, None] * axes)[:rank] / len(part) ** 0.5
    return Mixtures(
        np.array([label for label, _ in parts]),
        np.array([len(part) for _, part in parts]),
        np.array([part.mean(0) for _, part in parts], np.float32),
        factors,
    )


def _clusters(codes: np.ndarray) -> list[np.ndarray]:
    from scipy.cluster.vq import kmeans2  # Slow to import.

    count = min(len(codes) // _CODES_PER_COMPONENT, _MAX_COMPONENTS)
    if count < 2:
        return [codes]
    with warnings.catch_warnings(action="ignore"):  # Of an empty cluster, which is dropped.
        _, nearest = kmeans2(codes, codes[:: len(codes) // count][:count], minit="matrix")
    clusters = (codes[nearest == index] for index in range(count))
    return [cluster for cluster in clusters if len(cluster) >= _CODES_PER_COMPONENT / 10]
