"""Distributions p(x|z), as functions of a decoder's output."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Key

from mmgen import losses
from mmgen.nets.modules import LOG_VAR_LIMIT

Inputs = Float[Array, "batch *shape"]
Outputs = Float[Array, "batch ..."]


class Likelihood(Protocol):
    """What a VAE asks of p(x|z)."""

    outputs: ClassVar[str]  # What the decoder must return, in words.

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the decoder's output for one example of this shape."""

    def log_likelihood(
        self, outputs: Outputs, x: Inputs, where: Bool[Array, "batch *shape"] | None = None
    ) -> Float[Array, " batch"]:
        """log p(x|z), over the values at which `where` is true."""

    def mean(self, outputs: Outputs) -> Inputs:
        """The mean of p(x|z)."""

    def noise(self, key: Key[Array, ""], shape: tuple[int, ...]) -> Float[Array, "*shape"]:
        """A random first guess at an example."""

    def fitting_kl_weight(self, observed: Bool[Array, "batch *shape"]) -> Float[Array, " batch"]:
        """The weight of the KL when q(z) is fitted to each example's observed values."""

    def initial_bias(self, x: Inputs) -> Float[Array, "..."]:
        """The constant output that fits these examples best."""


@dataclass(frozen=True)
class Bernoulli:
    """The output is logits."""

    outputs: ClassVar[str] = "logits"

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def log_likelihood(
        self, outputs: Outputs, x: Inputs, where: Bool[Array, "batch *shape"] | None = None
    ) -> Float[Array, " batch"]:
        return losses.bernoulli_log_likelihood(outputs, x, event_ndims=x.ndim - 1, where=where)

    def mean(self, outputs: Outputs) -> Inputs:
        return jax.nn.sigmoid(outputs)

    def noise(self, key: Key[Array, ""], shape: tuple[int, ...]) -> Float[Array, "*shape"]:
        return jax.random.uniform(key, shape)

    def fitting_kl_weight(self, observed: Bool[Array, "batch *shape"]) -> Float[Array, " batch"]:
        """A grey pixel is less noisy than a coin, so scattered gaps trust their neighbours more.

        Inside a large hole there are none, and the prior keeps its full weight.
        """
        if observed.ndim != 4:
            return jnp.ones(len(observed))
        is_near = lax.reduce_window(observed, False, lax.bitwise_or, (1, 5, 5, 1), (1,) * 4, "SAME")
        far, missing = (jnp.sum(~mask, (1, 2, 3)) for mask in (is_near, observed))
        return jnp.minimum(0.25 + 2 * far / jnp.maximum(missing, 1), 1)

    def initial_bias(self, x: Inputs) -> Float[Array, "..."]:
        return jax.scipy.special.logit(jnp.clip(observed_mean(x), 1e-3, 1 - 1e-3))


@dataclass(frozen=True)
class Gaussian:
    """The output is means, then log-variances. `least_variance` is added to each variance."""

    least_variance: float = 0.0

    outputs: ClassVar[str] = "means and then log-variances, along the last axis of one array"

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[:-1], 2 * shape[-1]

    def log_likelihood(
        self, outputs: Outputs, x: Inputs, where: Bool[Array, "batch *shape"] | None = None
    ) -> Float[Array, " batch"]:
        mean, log_var = jnp.split(outputs, 2, axis=-1)
        log_var = jnp.clip(log_var, -LOG_VAR_LIMIT, LOG_VAR_LIMIT)
        if self.least_variance:
            log_var = jnp.log(jnp.exp(log_var) + self.least_variance)
        return losses.gaussian_log_likelihood(mean, log_var, x, event_ndims=x.ndim - 1, where=where)

    def mean(self, outputs: Outputs) -> Inputs:
        return jnp.split(outputs, 2, axis=-1)[0]

    def noise(self, key: Key[Array, ""], shape: tuple[int, ...]) -> Float[Array, "*shape"]:
        return jax.random.normal(key, shape)

    def fitting_kl_weight(self, observed: Bool[Array, "batch *shape"]) -> Float[Array, " batch"]:
        return jnp.ones(len(observed))

    def initial_bias(self, x: Inputs) -> Float[Array, "..."]:
        mean = observed_mean(x)
        return jnp.concatenate([mean, jnp.log(observed_mean((x - mean) ** 2) + 1e-3)], axis=-1)


def observed_mean(x: Inputs, axis: int = 0) -> Float[Array, "..."]:
    """Of the values that are not NaN, and zero if there are none."""
    is_observed = ~jnp.isnan(x)
    return jnp.where(is_observed, x, 0).sum(axis) / jnp.maximum(is_observed.sum(axis), 1)
