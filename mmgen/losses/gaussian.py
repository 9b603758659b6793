"""The diagonal Gaussian q(z): draws, its KL divergence, and gradients of expectations over it."""

from collections.abc import Callable
from typing import Literal, get_args

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from mmgen.losses.likelihoods import gaussian_log_likelihood
from mmgen.losses.promotion import at_least_float32

Estimator = Literal["reparameterized", "score_function"]


def gaussian_kl(
    mean: Float[ArrayLike, "*batch latents"], log_var: Float[ArrayLike, "*batch latents"]
) -> Float[Array, "*batch"]:
    """KL(N(mean, exp(log_var)) | N(0, I)) = ½ Σ mean² + exp(log_var) - 1 - log_var.

    Args:
        mean: The mean of q(z|x).
        log_var: Its log-variance.

    Returns:
        The divergence of each example, in nats.

    Examples:
        >>> print(gaussian_kl(jnp.array([1.0, 2.0]), jnp.zeros(2)))
        2.5

    References:
        Kingma and Welling, "Auto-Encoding Variational Bayes", 2014.
    """
    mean, log_var = jnp.broadcast_arrays(at_least_float32(mean), at_least_float32(log_var))
    return 0.5 * jnp.sum(jnp.square(mean) + jnp.expm1(log_var) - log_var, axis=-1)


def gaussian_sample(
    key: PRNGKeyArray,
    mean: Float[ArrayLike, "*batch latents"],
    log_var: Float[ArrayLike, "*batch latents"],
    num_samples: int = 1,
) -> Float[Array, "samples *batch latents"]:
    """Reparameterised draws from N(mean, exp(log_var)).

    Args:
        key: One random key, or one per example. With one per example, an example's draws do not
            depend on the batch that it is in.
        mean: The mean of q(z|x).
        log_var: Its log-variance.
        num_samples: Draws per example.

    Returns:
        The draws, along a new leading axis. They are differentiable in `mean` and `log_var`.

    Examples:
        >>> gaussian_sample(jax.random.key(0), jnp.zeros((4, 2)), 0.0, num_samples=3).shape
        (3, 4, 2)

    References:
        Kingma and Welling, "Auto-Encoding Variational Bayes", 2014.
    """
    if num_samples < 1:
        raise ValueError(f"num_samples must be at least 1, not {num_samples}.")
    mean, log_var = jnp.broadcast_arrays(at_least_float32(mean), at_least_float32(log_var))
    dtype = jnp.result_type(mean, log_var)
    if not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    if key.shape != mean.shape[:-1][: key.ndim]:
        raise ValueError(f"Keys of shape {key.shape} do not match a mean of shape {mean.shape}.")

    def noise(key: PRNGKeyArray) -> Array:
        if key.ndim:
            return jax.vmap(noise, out_axes=1)(key)
        return jax.random.normal(key, shape, dtype)

    shape = (num_samples, *mean.shape[key.ndim :])
    return mean[None] + jnp.exp(0.5 * log_var)[None] * noise(key)


def estimator_draws(
    key: PRNGKeyArray, mean: ArrayLike, log_var: ArrayLike, num_samples: int, estimator: Estimator
) -> tuple[Float[Array, "samples *batch latents"], Float[Array, "samples *batch"] | None]:
    """Draws of z, and for the score function a zero whose gradient is ∇ log q(z).

    The score function's draws carry no gradient. Adding `stop_gradient(f) * score` to a function
    f of the draws leaves its value alone and makes its gradient unbiased.
    """
    if estimator not in get_args(Estimator):
        raise ValueError(f"estimator must be one of {get_args(Estimator)}, not {estimator!r}.")
    z = gaussian_sample(key, mean, log_var, num_samples)
    if estimator == "reparameterized":
        return z, None
    z = lax.stop_gradient(z)
    log_q = gaussian_log_likelihood(mean, log_var, z)
    return z, log_q - lax.stop_gradient(log_q)


def per_example(
    log_likelihood_fn: Callable[[Array], Array], z: Float[Array, "*batch latents"]
) -> Float[Array, "*batch"]:
    """log p(x|z) for one draw, refusing any result that would silently broadcast."""
    result = at_least_float32(log_likelihood_fn(z))
    if result.shape != z.shape[:-1]:
        raise ValueError(
            f"log_likelihood_fn must return one value per example, of shape {z.shape[:-1]}, but "
            f"returned {result.shape}. Sum over the event, for instance with event_ndims."
        )
    return result
