"""Fills in missing values with any VAE. Each function leaves the observed values as they were."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float

from mmgen import losses
from mmgen.protocol import Keys, fold_keys, split_keys

Inputs = Float[Array, "batch *shape"]
Mask = Bool[Array, "batch *shape"]
Latents = Float[Array, "batch latents"]

_START_STEPS = 5
_AVERAGED_DRAWS = 20


class Vae(NamedTuple):
    """A trained VAE as functions of arrays.

    Attributes:
        encode: The mean and log-variance of q(z|x).
        decode: The mean of p(x|z).
        log_likelihood: log p(x|z) over the observed values, from z, x and where x is observed.
    """

    encode: Callable[[Inputs], tuple[Latents, Latents]]
    decode: Callable[[Latents], Inputs]
    log_likelihood: Callable[[Latents, Inputs, Mask], Float[Array, " batch"]]


def impute_by_chain(keys: Keys, vae: Vae, x: Inputs, observed: Mask, *, steps: int = 100) -> Inputs:
    """The chain of Li et al.: draw z from q(z|x), and decode its mean into the missing values.

    The missing values of `x` hold the first guess. The chain reads its guesses as if they were
    data, which is why `impute_by_fitting` does better.
    """

    def step(index: Array, x: Inputs) -> Inputs:
        z = losses.gaussian_sample(fold_keys(keys, index), *vae.encode(x))[0]
        return jnp.where(observed, x, vae.decode(z))

    return lax.fori_loop(0, steps, step, x)


def impute_by_fitting(
    keys: Keys,
    vae: Vae,
    x: Inputs,
    observed: Mask,
    *,
    steps: int = 100,
    learning_rate: float = 0.2,
    kl_weight: Float[Array, " batch"] | float = 1.0,
) -> Inputs:
    """Fits each example's q(z) to its observed values alone, and averages the decoder over it.

    The missing values of `x` are ignored, and may be NaN. A `kl_weight` below one trusts the
    observed values more than the likelihood does.
    """
    fit_keys, draw_keys = split_keys(keys, 2)

    def refine(_: Array, q: tuple[Latents, Latents]) -> tuple[Latents, Latents]:
        return vae.encode(jnp.where(observed, x, vae.decode(q[0])))

    def negative_elbo(q: tuple[Latents, Latents], keys: Keys) -> Float[Array, ""]:
        return -losses.elbo(
            keys, lambda z: vae.log_likelihood(z, x, observed), *q, kl_weight=kl_weight
        ).sum()

    # Adam works value by value, so summing the ELBOs does not couple the examples.
    optimizer = optax.adam(optax.linear_schedule(learning_rate, 0.0, steps), b2=0.9)

    def fit(index: Array, state: tuple) -> tuple:
        q, optimizer_state = state
        grads = jax.grad(negative_elbo)(q, fold_keys(fit_keys, index))
        updates, optimizer_state = optimizer.update(grads, optimizer_state)
        return optax.apply_updates(q, updates), optimizer_state

    prior = optax.tree.zeros_like(jax.eval_shape(vae.encode, x))
    q = lax.fori_loop(0, _START_STEPS, refine, prior)
    q, _ = lax.fori_loop(0, steps, fit, (q, optimizer.init(q)))
    draws = losses.gaussian_sample(draw_keys, q[0], q[1], _AVERAGED_DRAWS)
    total, _ = lax.scan(lambda total, z: (total + vae.decode(z), None), jnp.zeros_like(x), draws)
    return jnp.where(observed, x, total / _AVERAGED_DRAWS)
