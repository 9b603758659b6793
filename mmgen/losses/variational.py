"""Bounds on log p(x) under a diagonal Gaussian q(z|x) and a standard normal prior."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from mmgen.losses.gaussian import (
    Estimator,
    estimator_draws,
    gaussian_kl,
    gaussian_sample,
    per_example,
)
from mmgen.losses.likelihoods import gaussian_log_likelihood
from mmgen.losses.promotion import at_least_float32

LogLikelihoodFn = Callable[[Float[Array, "*batch latents"]], Float[Array, "*batch"]]


class ElboTerms(NamedTuple):
    """The ELBO is `log_likelihood - kl`.

    Attributes:
        log_likelihood: An estimate of E_q[log p(x|z)] for each example.
        kl: KL(q(z|x) | p(z)) for each example.
    """

    log_likelihood: Float[Array, "*batch"]
    kl: Float[Array, "*batch"]


def elbo_terms(
    key: PRNGKeyArray,
    log_likelihood_fn: LogLikelihoodFn,
    mean: Float[ArrayLike, "*batch latents"],
    log_var: Float[ArrayLike, "*batch latents"],
    *,
    num_samples: int = 1,
    estimator: Estimator = "reparameterized",
    analytic_kl: bool = True,
) -> ElboTerms:
    """E_q[log p(x|z)] and KL(q | p) apart, to log or to weight them separately.

    Args:
        key: One random key, or one per example.
        log_likelihood_fn: Maps one draw of z, shaped like `mean`, to log p(x|z) per example.
        mean: The mean of q(z|x).
        log_var: Its log-variance.
        num_samples: Draws of z per example.
        estimator: How gradients reach `mean` and `log_var`, as in `elbo`.
        analytic_kl: False estimates the KL from the same draws.

    Returns:
        The two terms for each example.

    Examples:
        >>> terms = elbo_terms(jax.random.key(0), lambda z: -1.0, jnp.ones(2), jnp.zeros(2))
        >>> print(terms.log_likelihood, terms.kl)
        -1.0 1.0

    References:
        Kingma and Welling, "Auto-Encoding Variational Bayes", 2014.
    """
    z, score = estimator_draws(key, mean, log_var, num_samples, estimator)
    log_likelihood_of = partial(per_example, log_likelihood_fn)
    if num_samples == 1:  # Spares the decoder a mapped axis, which slows its matrix products.
        log_likelihood = log_likelihood_of(z[0])[None]
    else:
        log_likelihood = jax.vmap(log_likelihood_of)(z)
    kl = (
        gaussian_kl(mean, log_var)
        if analytic_kl
        else _expectation(_log_ratio(mean, log_var, z), score)
    )
    return ElboTerms(_expectation(log_likelihood, score), kl)


def elbo(
    key: PRNGKeyArray,
    log_likelihood_fn: LogLikelihoodFn,
    mean: Float[ArrayLike, "*batch latents"],
    log_var: Float[ArrayLike, "*batch latents"],
    *,
    num_samples: int = 1,
    estimator: Estimator = "reparameterized",
    analytic_kl: bool = True,
    kl_weight: Float[ArrayLike, ""] = 1.0,
) -> Float[Array, "*batch"]:
    """E_q[log p(x|z)] - kl_weight · KL(q(z|x) | p(z)), the evidence lower bound.

    Args:
        key: One random key, or one per example.
        log_likelihood_fn: Maps one draw of z, shaped like `mean`, to log p(x|z) per example.
        mean: The mean of q(z|x).
        log_var: Its log-variance.
        num_samples: Draws of z per example.
        estimator: How gradients reach `mean` and `log_var`. Both are unbiased and give the same
            value. With several draws, the score function uses the others as each one's baseline.
        analytic_kl: False estimates the KL from the same draws.
        kl_weight: The β of a β-VAE.

    Returns:
        An estimate of each example's bound, in nats.

    Examples:
        >>> zero = jnp.zeros((3, 2))
        >>> print(elbo(jax.random.key(0), lambda z: jnp.full(3, -1.0), zero + 1, zero))
        [-2. -2. -2.]

    References:
        Kingma and Welling, "Auto-Encoding Variational Bayes", 2014.
    """
    terms = elbo_terms(
        key,
        log_likelihood_fn,
        mean,
        log_var,
        num_samples=num_samples,
        estimator=estimator,
        analytic_kl=analytic_kl,
    )
    return terms.log_likelihood - at_least_float32(kl_weight) * terms.kl


def importance_log_likelihood(
    key: PRNGKeyArray,
    log_likelihood_fn: LogLikelihoodFn,
    mean: Float[ArrayLike, "*batch latents"],
    log_var: Float[ArrayLike, "*batch latents"],
    *,
    num_samples: int,
) -> Float[Array, "*batch"]:
    """log mean(p(x|z) p(z) / q(z|x)) over draws from q.

    A lower bound in expectation, which rises from the ELBO to log p(x) with `num_samples`. The
    draws are decoded one after another, so the decoder's memory is that of a single draw.

    Args:
        key: One random key, or one per example.
        log_likelihood_fn: Maps one draw of z, shaped like `mean`, to log p(x|z) per example.
        mean: The mean of q(z|x).
        log_var: Its log-variance.
        num_samples: Draws of z per example.

    Returns:
        An estimate of each example's log p(x), in nats.

    Examples:
        >>> key, zero = jax.random.key(0), jnp.zeros(2)
        >>> log_p = importance_log_likelihood(key, lambda z: -1.0, zero, zero, num_samples=5)
        >>> print(f"{log_p:.2f}")
        -1.00

    References:
        Burda, Grosse and Salakhutdinov, "Importance Weighted Autoencoders", 2016.
    """
    z = gaussian_sample(key, mean, log_var, num_samples)
    log_weights = lax.map(partial(per_example, log_likelihood_fn), z) - _log_ratio(mean, log_var, z)
    return jax.nn.logsumexp(log_weights, axis=0) - math.log(num_samples)


def _log_ratio(mean: ArrayLike, log_var: ArrayLike, z: Array) -> Array:
    """log q(z) - log p(z)."""
    return gaussian_log_likelihood(mean, log_var, z) - gaussian_log_likelihood(0.0, 0.0, z)


def _expectation(
    values: Float[Array, "samples *batch"], score: Float[Array, "samples *batch"] | None
) -> Float[Array, "*batch"]:
    if score is not None:
        mean_of_others = (values.sum(0, keepdims=True) - values) / max(len(values) - 1, 1)
        values = values + lax.stop_gradient(values - mean_of_others) * score
    return jnp.mean(values, axis=0)
