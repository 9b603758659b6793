"""Pure maps from stored pixels to a model's inputs and back. A run saves the one that it used."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from mmgen import maxent
from mmgen.data.dataset import Dataset, Split
from mmgen.errors import UserError

Stored = Shaped[Array, "batch *shape"]
Inputs = Float[Array, "batch *shape"]

OVERSHOOT = 1.001  # Resizing in floating point leaves white a little above its level.

_WHITES = (1, 255, 65535)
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
        logits = jnp.linspace(-_LOGIT_LIMIT, _LOGIT_LIMIT, 2001)
        table = maxent.activation(logits, self.activation)
        return self.white * jax.nn.sigmoid(jnp.interp(x, table, logits))


Preprocessing = Pixels | ContrastNormalized | Ranged


def white_level(data: Dataset) -> int:
    """The value of white: 1, 255 or 65535, whichever is the first to cover the training pixels."""
    splits = [split.x for split in (data.train, data.validation, data.test) if split.x.size]
    lows, highs = [x.min() for x in splits], [x.max() for x in splits]
    whites = {
        next((white for white in _WHITES if high <= white * OVERSHOOT), None) for high in highs
    }
    white = whites.pop()
    if min(lows) < 0 or white is None:
        raise UserError(
            f"The data's values run from {min(lows):g} to {max(highs):g}, so they are not pixels. "
            "Scale them into 0 to 1."
        )
    if whites:
        raise UserError(
            f"The data's splits are on different scales, with greatest values "
            f"{' and '.join(f'{high:g}' for high in highs)}. Scale them alike."
        )
    if max(highs) < white / 4:
        raise UserError(
            f"The data's greatest value is {max(highs):g}, so it is unclear what white is. "
            "Scale the pixels so that white is 1 or 255."
        )
    return white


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


def _blur(planes: Float[Array, "... height width"]) -> Float[Array, "... height width"]:
    """A 7×7 Gaussian window with σ = 2, and zeros beyond the edges."""

    def window(size: int) -> np.ndarray:
        distance = np.subtract.outer(np.arange(size), np.arange(size))
        total = np.exp(-(np.arange(-3, 4) ** 2) / 8).sum()
        return np.where(abs(distance) <= 3, np.exp(-(distance**2) / 8) / total, 0)

    rows, columns = (jnp.asarray(window(size), planes.dtype) for size in planes.shape[-2:])
    return jnp.einsum("ih,...hw,wj->...ij", rows, planes, columns, precision="highest")
