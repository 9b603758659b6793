"""Distributions p(x|z), as functions of a decoder's output."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key

from mmgen import losses
from mmgen.nets.modules import LOG_VAR_LIMIT

Inputs = Float[Array, "batch *shape"]
Outputs = Float[Array, "batch ..."]


@dataclass(frozen=True)
class Bernoulli:
    """The output is logits."""

    heads: ClassVar[int] = 1
    # A grey pixel is far less noisy than the coin that this likelihood takes it for.
    imputation_kl_weight: ClassVar[float] = 0.25

    def log_likelihood(
        self, outputs: Outputs, x: Inputs, where: Bool[Array, "batch *shape"] | None = None
    ) -> Float[Array, " batch"]:
        return losses.bernoulli_log_likelihood(outputs, x, event_ndims=x.ndim - 1, where=where)

    def mean(self, outputs: Outputs) -> Inputs:
        return jax.nn.sigmoid(outputs)

    def noise(self, key: Key[Array, ""], shape: tuple[int, ...]) -> Float[Array, "*shape"]:
        return jax.random.uniform(key, shape)

    def initial_bias(self, x: Inputs) -> Float[Array, "..."]:
        return jax.scipy.special.logit(jnp.clip(observed_mean(x), 1e-3, 1 - 1e-3))


@dataclass(frozen=True)
class Gaussian:
    """The output is means, then log-variances. `least_variance` is added to each variance."""

    least_variance: float = 0.0

    heads: ClassVar[int] = 2
    imputation_kl_weight: ClassVar[float] = 1.0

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

    def initial_bias(self, x: Inputs) -> Float[Array, "..."]:
        mean = observed_mean(x)
        return jnp.concatenate([mean, jnp.log(observed_mean((x - mean) ** 2) + 1e-3)], axis=-1)


Likelihood = Bernoulli | Gaussian


def observed_mean(x: Inputs, axis: int = 0) -> Float[Array, "..."]:
    """Of the values that are not NaN, and zero if there are none."""
    is_observed = ~jnp.isnan(x)
    return jnp.where(is_observed, x, 0).sum(axis) / jnp.maximum(is_observed.sum(axis), 1)
