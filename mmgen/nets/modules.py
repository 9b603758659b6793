"""Our encoder and decoder: Flax modules that take and return batch-first arrays."""

from collections.abc import Callable
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mmgen.losses.softplus import softplus
from mmgen.nets.cpu.elementwise import dropout, relu, relu_dropout
from mmgen.nets.layers import Layer, Linear, flatten
from mmgen.protocol import Keys, Params, fold_keys

LOG_VAR_LIMIT = 10.0
INITIALIZERS = {"he": nn.initializers.he_uniform(), "glorot": nn.initializers.glorot_uniform()}

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "softplus": softplus,
    "silu": jax.nn.silu,
}


class Encoder(nn.Module):
    """The hidden layers of q(z|x).

    Attributes:
        layers: Each is followed by the activation, and by its dropout.
        canvas: The height and width to which images are padded, so that pooling divides them. Empty
            for a dense network.
        activation: "relu", "softplus" or "silu".
        feature_layers: How many of the last layers, side by side, are the features.
        reads_missing: Whether it takes NaN for a missing value, as a zero and a flag.
        initializer: "he" or "glorot".
    """

    layers: tuple[Layer, ...]
    canvas: tuple[int, ...] = ()
    activation: str = "relu"
    feature_layers: int = 1
    reads_missing: bool = False
    initializer: str = "he"

    is_tuned: ClassVar[bool] = True

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *shape"], keys: Keys | None = None
    ) -> tuple[Float[Array, "batch features"], Float[Array, "batch units"]]:
        """Returns the features and the last hidden layer. Dropout is on if there are `keys`."""
        if self.reads_missing:
            is_missing = jnp.isnan(x)
            x = jnp.concatenate([jnp.where(is_missing, 0, x), is_missing.astype(x.dtype)], axis=-1)
        if self.canvas:
            margins = [(0, full - own) for full, own in zip(self.canvas, x.shape[1:3], strict=True)]
            x = jnp.moveaxis(jnp.pad(x, [(0, 0), *margins, (0, 0)]), 0, 2)
        else:
            x = x.reshape(x.shape[0], -1)
        activation, hidden = _ACTIVATIONS[self.activation], []
        for index, layer in enumerate(self.layers):
            x = Linear(layer, INITIALIZERS[self.initializer], name=f"{index}")(x)
            if keys is None or not layer.dropout:
                x = activation(x)
            elif self.activation == "relu":
                x = relu_dropout(fold_keys(keys, index), x, layer.dropout)
            else:
                x = dropout(fold_keys(keys, index), activation(x), layer.dropout)
            hidden.append(x)
        features = jnp.hstack([flatten(x) for x in hidden[-self.feature_layers :]])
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
    """The parameters of p(x|z): arrays shaped like x, side by side along the last axis.

    Attributes:
        layers: The hidden layers, and then the linear output layer.
        shape: One example's shape.
        canvas: The height and width of the last layer, from which images are cropped. Empty for a
            dense network.
        activation: "relu", "softplus" or "silu".
        initializer: "he" or "glorot".
    """

    layers: tuple[Layer, ...]
    shape: tuple[int, ...]
    canvas: tuple[int, ...] = ()
    activation: str = "relu"
    initializer: str = "he"

    is_tuned: ClassVar[bool] = True

    @nn.compact
    def __call__(self, z: Float[Array, "batch latents"]) -> Float[Array, "batch ..."]:
        *hidden, output = self.layers
        activation, x = _ACTIVATIONS[self.activation], z
        for index, layer in enumerate(hidden):
            x = activation(Linear(layer, INITIALIZERS[self.initializer], name=f"{index}")(x))
        # Small output weights let training start from what the bias alone predicts.
        small = nn.initializers.variance_scaling(0.1, "fan_in", "uniform")
        x = Linear(output, small, name=f"{len(hidden)}")(x)
        if self.canvas:
            return jnp.moveaxis(x[: self.shape[0], : self.shape[1]], 2, 0)
        return x.reshape(x.shape[0], *self.shape[:-1], -1)

    @nn.nowrap
    def starting_at(
        self, params: Params, x: Float[Array, "batch *shape"], bias_for: Callable[[Array], Array]
    ) -> Params:
        """`params` with the output bias that suits `x`: per channel on images, else per value."""
        bias = bias_for(x.reshape(-1, x.shape[-1]) if self.canvas else x).ravel()
        last = f"{len(self.layers) - 1}"
        return params | {last: params[last] | {"bias": bias}}
