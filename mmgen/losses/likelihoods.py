"""Log-likelihoods of observations, summed over the event and blind to missing values."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from mmgen.losses.softplus import softplus


def bernoulli_log_likelihood(
    logits: Float[ArrayLike, "..."],
    x: Float[ArrayLike, "..."],
    *,
    event_ndims: int = 1,
    where: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "..."]:
    """Σ x log sigmoid(logits) + (1 - x) log sigmoid(-logits), for x in [0, 1].

    Args:
        logits: Log-odds of each value being one.
        x: Binary or grey values.
        event_ndims: How many trailing axes make up one example.
        where: False at missing values, which may be NaN and reach neither value nor gradient.

    >>> print(f"{bernoulli_log_likelihood(jnp.zeros(2), jnp.array([0.0, 1.0])):.4f}")
    -1.3863
    """

    def log_density(logits: Array, x: Array) -> Array:
        return x * logits - softplus(logits)

    return _sum_observed(log_density, (logits, x), event_ndims, where)


def gaussian_log_likelihood(
    mean: Float[ArrayLike, "..."],
    log_var: Float[ArrayLike, "..."],
    x: Float[ArrayLike, "..."],
    *,
    event_ndims: int = 1,
    where: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "..."]:
    """Σ log N(x | mean, exp(log_var)), with the options of `bernoulli_log_likelihood`.

    >>> print(f"{gaussian_log_likelihood(0.0, 0.0, jnp.zeros(2)):.4f}")
    -1.8379
    """

    def log_density(mean: Array, log_var: Array, x: Array) -> Array:
        return -0.5 * (math.log(2 * math.pi) + log_var + (x - mean) ** 2 * jnp.exp(-log_var))

    return _sum_observed(log_density, (mean, log_var, x), event_ndims, where)


def _sum_observed(
    log_density: Callable[..., Array],
    arguments: tuple[ArrayLike, ...],
    event_ndims: int,
    where: ArrayLike | None,
) -> Array:
    arrays = jnp.broadcast_arrays(*arguments, *([] if where is None else [where]))
    shape, leading = arrays[0].shape, arrays[0].ndim - event_ndims
    if not 0 <= leading <= len(shape):
        raise ValueError(f"event_ndims={event_ndims} does not fit values of shape {shape}.")
    # One long axis vectorises, where an image's last axis of one or three channels does not.
    flat = [array.reshape(*shape[:leading], math.prod(shape[leading:])) for array in arrays]
    if where is None:
        return log_density(*flat).sum(-1)
    *flat, observed = flat
    # Masking the result alone would leave 0 * NaN in the gradient.
    return jnp.where(observed, log_density(*(jnp.where(observed, a, 0) for a in flat)), 0).sum(-1)
