"""The Flax modules that an `Architecture` describes. They take and return batch-first arrays."""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mmgen.losses.softplus import softplus
from mmgen.nets import noise
from mmgen.nets.architecture import Architecture, Conv, Dense, Grid, Layer
from mmgen.nets.cpu.conv import conv, unpool_conv
from mmgen.nets.cpu.elementwise import dropout, max_pool, relu, relu_dropout
from mmgen.nets.precision import matmul
from mmgen.protocol import Keys, Params, fold_keys

LOG_VAR_LIMIT = 10.0
INITIALIZERS = {"he": nn.initializers.he_uniform(), "glorot": nn.initializers.glorot_uniform()}

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "softplus": softplus,
    "silu": jax.nn.silu,
}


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


class Encoder(nn.Module):
    """The hidden layers of q(z|x). Dropout and noise are on when each example comes with a key."""

    architecture: Architecture
    kernel_init: nn.initializers.Initializer = INITIALIZERS["he"]

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *shape"], keys: Keys | None = None
    ) -> tuple[Float[Array, "batch features"], Float[Array, "batch units"]]:
        """Returns the features, and the last hidden layer."""
        net = self.architecture
        if keys is not None and (net.input_noise or net.masking):
            x = _corrupted(net, fold_keys(keys, len(net.encoder)), x)
        is_missing = jnp.isnan(x)
        x = jnp.where(is_missing, 0, x)
        if net.reads_missing:
            x = jnp.concatenate([x, is_missing.astype(x.dtype)], axis=-1)
        if net.canvas:
            margins = [(0, full - size) for full, size in zip(net.canvas, net.shape, strict=False)]
            x = jnp.moveaxis(jnp.pad(x, [(0, 0), *margins, (0, 0)]), 0, 2)
        else:
            x = x.reshape(len(x), -1)
        hidden = []
        for index, layer in enumerate(net.encoder):
            x = Linear(layer, self.kernel_init, name=f"{index}")(x)
            if keys is None or not layer.dropout:
                x = _ACTIVATIONS[net.activation](x)
            elif net.activation == "relu":
                x = relu_dropout(fold_keys(keys, index), x, layer.dropout)
            else:
                x = dropout(fold_keys(keys, index), _ACTIVATIONS[net.activation](x), layer.dropout)
            hidden.append(x)
        features = jnp.hstack([flatten(x) for x in hidden[-net.feature_layers :]])
        return features, flatten(x)


class Posterior(nn.Module):
    """The mean and log-variance of q(z|x), from the encoder's last hidden layer."""

    latents: int

    @nn.compact
    def __call__(
        self, hidden: Float[Array, "batch units"]
    ) -> tuple[Float[Array, "batch latents"], Float[Array, "batch latents"]]:
        mean = nn.Dense(self.latents, kernel_init=INITIALIZERS["glorot"], name="mean")
        log_var = nn.Dense(self.latents, kernel_init=nn.initializers.zeros, name="log_var")
        return mean(hidden), jnp.clip(log_var(hidden), -LOG_VAR_LIMIT, LOG_VAR_LIMIT)


class Decoder(nn.Module):
    """The parameters of p(x|z): arrays shaped like x, side by side along the last axis."""

    architecture: Architecture
    kernel_init: nn.initializers.Initializer = INITIALIZERS["he"]
    output_bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, z: Float[Array, "batch latents"]) -> Float[Array, "batch ..."]:
        net, x = self.architecture, z
        *hidden, output = net.decoder
        for index, layer in enumerate(hidden):
            x = _ACTIVATIONS[net.activation](Linear(layer, self.kernel_init, name=f"{index}")(x))
        # Small output weights let training start from what the bias alone predicts.
        small = nn.initializers.variance_scaling(0.1, "fan_in", "uniform")
        x = Linear(output, small, self.output_bias_init, name=f"{len(hidden)}")(x)
        if net.canvas:
            return jnp.moveaxis(x[: net.shape[0], : net.shape[1]], 2, 0)
        return x.reshape(len(x), *net.shape[:-1], -1)


def _corrupted(net: Architecture, keys: Keys, x: Float[Array, "batch *shape"]) -> Array:
    """Each example has its own share of hidden values, from none to twice `masking`."""
    if net.input_noise:
        x += net.input_noise * noise.normal(keys, x.shape)
    if net.masking:
        shares = 2 * net.masking * noise.uniform(fold_keys(keys, 0), (len(x), *[1] * (x.ndim - 1)))
        x = jnp.where(noise.uniform(fold_keys(keys, 1), x.shape) < shares, jnp.nan, x)
    return x


def apply(module: nn.Module, params: Params, *inputs: Any) -> Any:
    return module.apply({"params": params}, *inputs)


def flatten(x: Array) -> Float[Array, "batch units"]:
    """Rows in height, width, channel order, as batch-first code would flatten them."""
    x = jnp.moveaxis(x, -2, 0)
    return x.reshape(len(x), math.prod(x.shape[1:]))
