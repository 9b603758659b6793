"""Pure maps from stored values to a model's inputs and back. A run saves the one that it used."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from mmgen import maxent
from mmgen.data.dataset import Dataset, Split

Stored = Shaped[Array, "batch *shape"]
Inputs = Float[Array, "batch *shape"]

OVERSHOOT = 1.001  # Resizing in floating point leaves white a little above its level.

_DITHER = 0.01
_LOGIT_LIMIT = 10.0


@dataclass(frozen=True)
class Pixels:
    """Scales white to 255/256, as the papers do by dividing bytes by 256."""

    white: int

    def __call__(self, x: Stored) -> Inputs:
        return x.astype(float) * (255 / 256 / self.white)

    def invert(self, x: Inputs) -> Inputs:
        return jnp.clip(x * (256 / 255 * self.white), 0, self.white)


@dataclass(frozen=True)
class ContrastNormalized:
    """Global, then local contrast normalisation (Sermanet et al., 2012). It cannot be undone."""

    white: int

    def __call__(self, x: Stored) -> Inputs:
        # Channels first, so that each blur is two plain matrix products.
        planes = jnp.moveaxis(x, -1, 1).astype(float)
        planes -= planes[:, :1, :1, :1]  # Or the mean's rounding would give a flat image contrast.
        planes -= planes.mean((1, 2, 3), keepdims=True)
        planes /= jnp.maximum(jnp.sqrt(jnp.sum(planes**2, (1, 2, 3), keepdims=True)), 1e-4)
        centred = planes - _blur(planes)
        contrast = jnp.sqrt(_blur(centred**2))
        floor = jnp.maximum(contrast.mean((2, 3), keepdims=True), 1e-4)
        return jnp.moveaxis(centred / jnp.maximum(contrast, floor), 1, -1)

    def invert(self, x: Inputs) -> Inputs:
        return x


@dataclass(frozen=True)
class Ranged:
    """Baggenstoss's map of pixels into a range: their logit, then that range's `activation`.

    Attributes:
        activation: "real", "positive" or "unit" for that MaxEnt activation, or "sigmoid".
    """

    white: int
    activation: str

    def __call__(self, x: Stored) -> Inputs:
        p = x.astype(float) / self.white
        # No MaxEnt solve reaches black or white, so they move inside by the mean dither.
        p = jnp.where(p <= 0, _DITHER, jnp.where(p >= 1, 1 - _DITHER, p))
        p = jnp.clip(p, jax.nn.sigmoid(-_LOGIT_LIMIT), jax.nn.sigmoid(_LOGIT_LIMIT))
        if self.activation == "sigmoid":
            return p
        return maxent.activation(jax.scipy.special.logit(p), self.activation)

    def invert(self, x: Inputs) -> Inputs:
        if self.activation == "sigmoid":
            return self.white * jnp.clip(x, 0, 1)
        return self.white * jax.nn.sigmoid(_deactivated(x, self.activation))


@dataclass(frozen=True)
class Standardized:
    """Centres and scales along the last axis, and then maps into a `data_range`.

    What comes back is held between `low` and `high`, the extremes of the training data.
    """

    mean: tuple[float, ...]
    scale: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    data_range: str = "real"

    def __call__(self, x: Stored) -> Inputs:
        x = (x.astype(float) - np.array(self.mean)) / np.array(self.scale)
        return maxent.activation(x, self.data_range)

    def invert(self, x: Inputs) -> Inputs:
        x = _deactivated(x, self.data_range) * np.array(self.scale) + np.array(self.mean)
        return jnp.clip(x, np.array(self.low), np.array(self.high))


Preprocessing = Pixels | ContrastNormalized | Ranged | Standardized


def dithered(data: Dataset, white: int) -> Dataset:
    """Moves each pixel towards grey by a small exponential amount, the same for every run."""

    def dither(split: Split, seed: int) -> Split:
        noise = np.random.default_rng(seed).standard_exponential(split.x.shape, np.float32)
        noise *= np.where(split.x > white / 2, np.float32(-_DITHER), np.float32(_DITHER)) * white
        return Split(split.x.astype(np.float32) + noise, split.y)

    return dataclasses.replace(
        data,
        train=dither(data.train, 0),
        validation=dither(data.validation, 1),
        test=dither(data.test, 2),
    )


def _deactivated(x: Inputs, data_range: str) -> Inputs:
    a = jnp.linspace(-_LOGIT_LIMIT, _LOGIT_LIMIT, 2001)
    return x if data_range == "real" else jnp.interp(x, maxent.activation(a, data_range), a)


def _blur(planes: Float[Array, "... height width"]) -> Float[Array, "... height width"]:
    """A 7×7 Gaussian window with σ = 2, and zeros beyond the edges."""

    def window(size: int) -> np.ndarray:
        distance = np.subtract.outer(np.arange(size), np.arange(size))
        total = np.exp(-(np.arange(-3, 4) ** 2) / 8).sum()
        return np.where(abs(distance) <= 3, np.exp(-(distance**2) / 8) / total, 0)

    rows, columns = (jnp.asarray(window(size), planes.dtype) for size in planes.shape[-2:])
    return jnp.einsum("ih,...hw,wj->...ij", rows, planes, columns, precision="highest")
