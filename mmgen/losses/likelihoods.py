"""Log-likelihoods of observations, summed over the event and blind to missing values."""

import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from mmgen.losses.promotion import at_least_float32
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
        logits: Log-odds of each value being one. They may be infinite.
        x: Binary or grey values.
        event_ndims: How many trailing axes make up one example.
        where: False at missing values, which may be NaN and reach neither value nor gradient.

    Returns:
        The log-likelihood of each example, in nats.

    Examples:
        >>> print(f"{bernoulli_log_likelihood(jnp.zeros(2), jnp.array([0.0, 1.0])):.4f}")
        -1.3863

    References:
        Kingma and Welling, "Auto-Encoding Variational Bayes", 2014.
    """
    return _sum_observed(_bernoulli_log_density, (logits, x), event_ndims, where)


def categorical_log_likelihood(
    logits: Float[ArrayLike, "... categories"],
    x: Int[ArrayLike, "..."],
    *,
    event_ndims: int = 1,
    where: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "..."]:
    """Σ log softmax(logits)[x], for values that each take one of several categories.

    Args:
        logits: Unnormalised log-probabilities along the last axis. Give -∞ to a category that
            does not exist, as when columns with different numbers of them share an array.
        x: The index of each value's category. One that is out of range gives NaN, unless masked.
        event_ndims: How many trailing axes of `x` make up one example.
        where: False at missing values, whose index and logits reach neither value nor gradient.

    Returns:
        The log-likelihood of each example, in nats.

    Examples:
        >>> logits = jnp.array([[0.0, 0.0, -jnp.inf], [0.0, 0.0, 0.0]])
        >>> print(f"{jnp.exp(categorical_log_likelihood(logits, jnp.array([1, 2]))):.4f}")
        0.1667

    References:
        Nazabal, Olmos, Ghahramani and Valera, "Handling Incomplete Heterogeneous Data using VAEs",
        2020.
    """
    logits, x = at_least_float32(logits), jnp.asarray(x)
    chex.assert_type(x, int)
    if where is not None:
        logits = jnp.where(jnp.asarray(where)[..., None], logits, 0)
    is_chosen = jnp.equal(*jnp.broadcast_arrays(x[..., None], jnp.arange(logits.shape[-1])))
    chosen = jnp.where(is_chosen, jax.nn.log_softmax(logits), 0).sum(-1)
    log_densities = jnp.where(is_chosen.any(-1), chosen, jnp.nan)
    return _sum_observed(lambda values: values, (log_densities,), event_ndims, where)


def gaussian_log_likelihood(
    mean: Float[ArrayLike, "..."],
    log_var: Float[ArrayLike, "..."],
    x: Float[ArrayLike, "..."],
    *,
    event_ndims: int = 1,
    where: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "..."]:
    """Σ log N(x | mean, exp(log_var)).

    Args:
        mean: The mean of each value.
        log_var: The logarithm of its variance.
        x: The values.
        event_ndims: How many trailing axes make up one example.
        where: False at missing values, which may be NaN and reach neither value nor gradient.

    Returns:
        The log-likelihood of each example, in nats.

    Examples:
        >>> print(f"{gaussian_log_likelihood(0.0, 0.0, jnp.zeros(2)):.4f}")
        -1.8379

    References:
        Kingma and Welling, "Auto-Encoding Variational Bayes", 2014.
    """

    def log_density(mean: Array, log_var: Array, x: Array) -> Array:
        return -0.5 * (math.log(2 * math.pi) + log_var + (x - mean) ** 2 * jnp.exp(-log_var))

    return _sum_observed(log_density, (mean, log_var, x), event_ndims, where)


@jax.custom_jvp
def _bernoulli_log_density(logits: Array, x: Array) -> Array:
    """x · logits - softplus(logits), arranged so that nothing cancels and 0 · ∞ is 0."""
    surprise, tail = x - (logits > 0), softplus(-abs(logits))
    return jnp.where(surprise == 0, -tail, surprise * logits - tail)


@_bernoulli_log_density.defjvp
def _bernoulli_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (logits, x), (d_logits, d_x) = primals, tangents
    finite_logits = jnp.where(jnp.isinf(logits), 0, logits)  # d_x is mostly 0, and 0 · ∞ is NaN.
    change = (x - jax.nn.sigmoid(logits)) * d_logits + finite_logits * d_x
    return _bernoulli_log_density(logits, x), change


def _sum_observed(
    log_density: Callable[..., Array],
    arguments: tuple[ArrayLike, ...],
    event_ndims: int,
    where: ArrayLike | None,
) -> Array:
    masks = [] if where is None else [where]
    arrays = jnp.broadcast_arrays(*map(at_least_float32, arguments), *masks)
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
