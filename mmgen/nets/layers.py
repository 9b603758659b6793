"""The layers of our networks, as data that is saved with a run, and the module that applies one."""

import math
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from mmgen.nets.cpu.conv import Padding, conv, unpool_conv
from mmgen.nets.cpu.elementwise import max_pool
from mmgen.nets.precision import matmul


@dataclass(frozen=True)
class Dense:
    """A fully connected layer."""

    units: int
    dropout: float = 0.0


@dataclass(frozen=True)
class Grid:
    """A dense layer whose units are laid out as an image."""

    height: int
    width: int
    channels: int
    dropout: float = 0.0


@dataclass(frozen=True)
class Conv:
    """A convolution, with 2×2 unpooling before it or max-pooling after it if asked."""

    channels: int
    size: int = 3
    padding: Padding = "same"
    unpool: bool = False
    pool: bool = False
    dropout: float = 0.0


Layer = Dense | Grid | Conv


class Linear(nn.Module):
    """One layer without its activation, on [batch, units] or [height, width, batch, channels]."""

    layer: Layer
    kernel_init: nn.initializers.Initializer
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: Array) -> Array:
        match self.layer:
            case Dense(units):
                return self.dense(flatten(x), units)
            case Grid(height, width, channels):
                y = self.dense(flatten(x), height * width * channels)
                return jnp.moveaxis(y.reshape(-1, height, width, channels), 0, 2)
            case Conv(channels, size, padding, unpool, pool):
                kernel = self.param("kernel", self.kernel_init, (size, size, x.shape[-1], channels))
                y = (unpool_conv if unpool else conv)(x, kernel, padding)
                # Pooling commutes with the bias and the activation, and quarters their work.
                return (max_pool(y) if pool else y) + self.bias(channels)

    def dense(self, x: Array, units: int) -> Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], units))
        return matmul(x, kernel) + self.bias(units)

    def bias(self, size: int) -> Array:
        return self.param("bias", self.bias_init, (size,))


def flatten(x: Array) -> Float[Array, "batch units"]:
    """Rows in height, width, channel order, as batch-first code would flatten them."""
    x = jnp.moveaxis(x, -2, 0)
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))
