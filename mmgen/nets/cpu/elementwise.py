"""Pooling, ReLU and dropout, written to move as little memory as they can."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from mmgen.nets import noise
from mmgen.nets.cpu.conv import Images
from mmgen.protocol import Keys

Activations = Float[Array, "*image batch channels"]


@jax.custom_vjp
def max_pool(x: Images) -> Images:
    """The maximum of each 2×2 block of an image of even size. Of tied values, the first wins."""
    return _max_pool_forward(x)[0]


def _max_pool_forward(x: Images) -> tuple[Images, Array]:
    blocks = x.reshape(x.shape[0] // 2, 2, x.shape[1] // 2, 2, *x.shape[2:])
    a, b, c, d = (blocks[:, row, :, column] for row in (0, 1) for column in (0, 1))
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), _stored(winner.astype(jnp.int8))


def _max_pool_backward(winner: Array, cotangent: Images) -> tuple[Images]:
    cotangent = _stored(cotangent)
    corners = jnp.arange(4, dtype=winner.dtype).reshape(2, 1, 2, 1, 1)
    blocks = jnp.where(winner[:, None, :, None] == corners, cotangent[:, None, :, None], 0)
    return (blocks.reshape(2 * winner.shape[0], 2 * winner.shape[1], *winner.shape[2:]),)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)


@jax.custom_jvp
def relu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """ReLU whose gradient reads the output, so that the input need not be kept."""
    return _stored(jnp.maximum(x, 0))


relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))


def dropout(keys: Keys, x: Activations, rate: float) -> Activations:
    """Inverted dropout."""
    return jnp.where(_is_kept(keys, x, rate), x * (1 / (1 - rate)), 0) if rate else x


def relu_dropout(keys: Keys, x: Activations, rate: float) -> Activations:
    """`dropout` of `relu`, whose gradient reads the output alone and needs no mask."""
    return relu(x * (1 / (1 - rate)) + jnp.where(_is_kept(keys, x, rate), 0, -jnp.inf))


def _stored(x: Array) -> Array:
    """XLA's CPU backend would compute x again in every loop that reads it."""
    return lax.platform_dependent(x, cpu=lax.optimization_barrier, default=lambda x: x)


def _is_kept(keys: Keys, x: Activations, rate: float) -> Array:
    return noise.words(keys, x.shape, batch_axis=-2) >= np.uint32(rate * 2**32)
