"""Noise for every value of a batch, with each example's from its own key.

Threefry would cost a CPU more than the layers that the noise goes into. Here a value's draw is a
short hash of its position and the key, which fuses into the loop that uses it.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from mmgen.protocol import Keys

# The golden ratio, then Wellons's multipliers for a 32-bit mixer of low bias.
_STRIDE, _FIRST, _SECOND = map(np.uint32, [0x9E3779B9, 0x21F0AAAD, 0x735A2D97])


def words(keys: Keys, shape: tuple[int, ...], batch_axis: int = 0) -> UInt32[Array, "*shape"]:
    own = list(shape)
    own[batch_axis] = 1
    along = [1] * len(shape)
    along[batch_axis] = keys.shape[0]
    seeds = jax.random.key_data(keys)
    x = lax.iota(np.uint32, math.prod(own)).reshape(own) * _STRIDE + seeds[:, 0].reshape(along)
    x = (x ^ (x >> 16)) * _FIRST ^ seeds[:, -1].reshape(along)
    x = (x ^ (x >> 15)) * _SECOND
    return x ^ (x >> 15)


def uniform(keys: Keys, shape: tuple[int, ...]) -> Float[Array, "batch ..."]:
    """Strictly between 0 and 1."""
    return ((words(keys, shape) >> 9).astype(jnp.int32) + 0.5) * 2.0**-23


def normal(keys: Keys, shape: tuple[int, ...]) -> Float[Array, "batch ..."]:
    return math.sqrt(2) * lax.erf_inv(2 * uniform(keys, shape) - 1)
