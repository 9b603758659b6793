"""Pooling, ReLU and dropout, written to move as little memory as they can."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mmgen.nets.conv import Images
from mmgen.protocol import Keys


@jax.custom_vjp
def max_pool(x: Images) -> Images:
    """The maximum of each 2×2 block of an image of even size. Of tied values, the first wins."""
    return _max_pool_forward(x)[0]


def _max_pool_forward(x: Images) -> tuple[Images, Array]:
    blocks = x.reshape(x.shape[0] // 2, 2, x.shape[1] // 2, 2, *x.shape[2:])
    a, b, c, d = (blocks[:, row, :, column] for row in (0, 1) for column in (0, 1))
    top, bottom = jnp.maximum(a, b), jnp.maximum(c, d)
    winner = jnp.where(top >= bottom, jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    return jnp.maximum(top, bottom), winner.astype(jnp.int8)


def _max_pool_backward(winner: Array, cotangent: Images) -> tuple[Images]:
    corners = jnp.arange(4, dtype=winner.dtype).reshape(2, 1, 2, 1, 1)
    blocks = jnp.where(winner[:, None, :, None] == corners, cotangent[:, None, :, None], 0)
    return (blocks.reshape(2 * winner.shape[0], 2 * winner.shape[1], *winner.shape[2:]),)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)


@jax.custom_jvp
def relu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """ReLU whose gradient reads the output, so that the input need not be kept."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, y, _: jnp.where(y > 0, tangent, 0))


def dropout(
    keys: Keys, x: Float[Array, "*image batch channels"], rate: float
) -> Float[Array, "*image batch channels"]:
    """Inverted dropout, with `rate` rounded to 256ths and each example's mask from its own key.

    Random words are costly, so each yields 32 decisions at a rate of a half, 16 at a quarter, and
    at least 4 at any rate.
    """
    dropped = min(round(rate * 256), 255)
    if not dropped:
        return x
    bits = next(bits for bits in (1, 2, 4, 8) if dropped % 2 ** (8 - bits) == 0)
    *image, _, channels = x.shape
    shape = (*image, math.ceil(channels * bits / 32))
    words = jax.vmap(lambda key: jax.random.bits(key, shape, jnp.uint32), out_axes=-2)(keys)
    fields = (words[..., None] >> jnp.arange(0, 32, bits, dtype=jnp.uint32)) & (2**bits - 1)
    keep = fields.reshape(*x.shape[:-1], -1)[..., :channels] >= dropped >> (8 - bits)
    return jnp.where(keep, x * (256 / (256 - dropped)), 0)
