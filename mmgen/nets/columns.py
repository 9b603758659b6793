"""The two ends of a table's networks: what the encoder reads of a cell, and each cell's logits.

`levels` has each column's number of categories, or 0 for a column of numbers, which has `bins`.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mmgen.nets.modules import Decoder, Encoder
from mmgen.protocol import Keys, Params

WIDE_TABLE = 256  # With more columns, each gets a smaller share of the networks.

Cells = Float[Array, "batch columns 3"]  # Each cell's bin, rank and z-score, or NaNs.


class Guesses(NamedTuple):
    """What the decoder says of each cell.

    Attributes:
        bins: Logits or probabilities, in one array of [batch, columns, bins] for each of `blocks`.
        z_scores: A number's expected z-score.
    """

    bins: tuple[Float[Array, "batch columns bins"], ...]
    z_scores: Float[Array, "batch columns"]


def blocks(levels: Sequence[int], bins: int) -> list[Int[np.ndarray, " columns"]]:
    """The columns that share an array of logits. Those with many categories are kept apart."""
    is_wide = np.array(levels) > bins
    return [np.flatnonzero(own) for own in (~is_wide, is_wide) if own.any()]


def in_column_order(parts: Sequence[Array], levels: Sequence[int], bins: int) -> Array:
    """Joins an array of [batch, columns] for each of `blocks`."""
    if len(parts) == 1:
        return parts[0]
    return jnp.concatenate(parts, axis=1)[:, np.argsort(np.concatenate(blocks(levels, bins)))]


class ColumnEncoder(nn.Module):
    """Reads a category as one-hot, and a number as its z-score and a piecewise-linear code.

    A missing value is all zeros, beside a flag. The code is that of Gorishniy et al. (2022).

    Attributes:
        network: Takes all that as one flat row.
        levels: See the module.
        segments: Of the code, over equal ranges of rank.
    """

    network: Encoder
    levels: tuple[int, ...]
    segments: int

    is_tuned: ClassVar[bool] = True
    reads_missing: ClassVar[bool] = True
    canvas: ClassVar[tuple[int, ...]] = ()

    @nn.compact
    def __call__(self, x: Cells, keys: Keys | None = None) -> Any:
        levels, segment = np.array(self.levels), np.arange(self.segments)
        owners = np.repeat(np.arange(len(levels)), levels)
        one_hot = x[:, owners, 0] == np.arange(len(owners)) - np.searchsorted(owners, owners)
        rank, z = x[:, levels == 0, 1], x[:, levels == 0, 2]
        # Centred, so that a missing value's zeros are the average.
        steps = [
            jnp.clip(rank * self.segments - s, 0, 1) - 1 + (s + 0.5) / self.segments
            for s in segment
        ]
        is_least = x[:, levels == 0, 0] == 0  # A spike at zero is unlike the values next to it.
        numbers = jnp.concatenate([z, *steps, is_least], axis=1)
        parts = [jnp.where(jnp.isnan(numbers), 0, numbers), one_hot, jnp.isnan(x[..., 0])]
        return self.network(jnp.concatenate(parts, axis=1, dtype=x.dtype), keys)


class ColumnDecoder(nn.Module):
    """A column's logits are a bias, plus a few learned vectors over its bins in proportions.

    Attributes:
        network: Gives each column a z-score, and those proportions.
        levels: See the module.
        bins: See the module.
    """

    network: Decoder
    levels: tuple[int, ...]
    bins: int

    is_tuned: ClassVar[bool] = True
    canvas: ClassVar[tuple[int, ...]] = ()

    @nn.compact
    def __call__(self, z: Float[Array, "batch latents"]) -> Guesses:
        outputs, logits, start = self.network(z), [], 0
        proportions, z_scores = outputs[..., 1:], outputs[..., 0]
        for index, columns in enumerate(blocks(self.levels, self.bins)):
            width = max(self.levels[column] or self.bins for column in columns)
            shape = len(columns), proportions.shape[-1], width
            vectors = self.param(f"vectors{index}", nn.initializers.zeros, shape)
            bias = self.param(f"bias{index}", nn.initializers.zeros, (len(columns) * width,))
            own = proportions[:, start : (start := start + len(columns))]
            logits.append(jnp.einsum("bcr,crk->bck", own, vectors) + bias.reshape(1, -1, width))
        return Guesses(tuple(logits), z_scores)

    @nn.nowrap
    def starting_at(self, params: Params, x: Cells, _: Callable[[Array], Array]) -> Params:
        """Biases at the log frequencies in `x`, and vectors at cosines over each column's bins."""
        params = dict(params)
        for index, columns in enumerate(blocks(self.levels, self.bins)):
            _, rank, width = params[f"vectors{index}"].shape
            counts = jnp.sum(x[:, columns, :1] == np.arange(width), axis=0)
            used = jnp.max(jnp.where(counts > 0, np.arange(1, width + 1), 1), axis=1)
            where = ((np.arange(width) + 0.5) / used[:, None]).clip(max=1)
            frequencies = np.arange(1, rank + 1)[:, None]
            params[f"vectors{index}"] = jnp.cos(np.pi * frequencies * where[:, None])
            params[f"bias{index}"] = jnp.log(counts + 0.03).ravel()
        return params
