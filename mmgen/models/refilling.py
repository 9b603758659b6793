"""Imputation with any auto-encoder: put its reconstruction into the gaps, again and again.

By itself that finds structure where there is none, because a narrow code reconstructs noise as
readily as signal. So the reconstruction is shrunk towards each value's mean, by amounts that are
measured on the training data.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from mmgen.models.likelihoods import observed_mean

Rows = Float[Array, "batch inputs"]
Reconstruct = Callable[[Rows], Rows]

_ROUNDS = 15
_FOLDS = 4
_MAX_TRIAL_ROWS = 256


class Shrinkage(NamedTuple):
    """How far to believe the auto-encoder. The defaults believe it wholly.

    Attributes:
        means: Each value's mean, which is also the first guess.
        gain: The share of a reconstruction's variance that is signal. It scales every round, which
            for a linear auto-encoder approximates the conditional mean of probabilistic PCA.
        trust: For each value, the share of the last round's departure from the mean to keep.
    """

    means: Float[Array, " inputs"]
    gain: Float[Array, ""] | float = 1.0
    trust: Float[Array, " inputs"] | float = 1.0


def refill(reconstruct: Reconstruct, x: Rows, shrinkage: Shrinkage) -> Rows:
    """`x` with its NaNs filled, and every other value as it was."""
    means, gain, trust = shrinkage
    is_missing = jnp.isnan(x)

    def refine(_: int, guess: Rows) -> Rows:
        return jnp.where(is_missing, means + gain * (reconstruct(guess) - means), x)

    guess = lax.fori_loop(0, _ROUNDS, refine, jnp.where(is_missing, means, x))
    return jnp.where(is_missing, means + trust * (guess - means), x)


def fit_shrinkage(
    reconstruct: Reconstruct, latents: int, x: Rows, means: Float[Array, " inputs"]
) -> Shrinkage:
    """Hides known values, fills them in, and regresses the truth on what was filled in.

    Args:
        reconstruct: The trained auto-encoder.
        latents: The size of its code.
        x: Its training examples, with NaN where a value is missing.
        means: What to fill in where the auto-encoder has nothing to add.

    Returns:
        A shrinkage with no trust in any value that is predicted no better than by chance.
    """
    examples, inputs = x.shape
    row_key, fold_key = jax.random.split(jax.random.key(0))
    x = x[jax.random.permutation(row_key, examples)[:_MAX_TRIAL_ROWS]]
    gain = _signal_share(x, reconstruct(jnp.where(jnp.isnan(x), means, x)), latents)
    folds = jax.random.randint(fold_key, x.shape, 0, _FOLDS)

    def fill_fold(fold: int, guesses: Rows) -> Rows:
        filled = refill(reconstruct, jnp.where(folds == fold, jnp.nan, x), Shrinkage(means, gain))
        return jnp.where(folds == fold, filled, guesses)

    guesses = jnp.where(jnp.isnan(x), jnp.nan, lax.fori_loop(0, _FOLDS, fill_fold, x))
    covariance = observed_mean((x - observed_mean(x)) * (guesses - observed_mean(guesses)))
    correlation = covariance / jnp.sqrt(_variance(x) * _variance(guesses))
    standard_error = lax.rsqrt(jnp.sum(~jnp.isnan(x), 0, dtype=x.dtype))
    beats_chance = correlation > _chance_correlation(examples, inputs, latents) + 2 * standard_error
    slope = jnp.minimum(covariance / _variance(guesses), 1)
    return Shrinkage(means, gain, jnp.where(beats_chance & jnp.isfinite(correlation), slope, 0))


def _signal_share(x: Rows, reconstruction: Rows, latents: int) -> Float[Array, ""]:
    """1 - σ² / λ, for the variance σ² of a direction that is lost and λ of one that is kept."""
    lost = _variance(x - reconstruction).sum()
    kept = _variance(x).sum() - lost
    share = 1 - lost / (x.shape[1] - latents) / (kept / latents)
    return jnp.where(kept > 0, share.clip(0), 0)


def _chance_correlation(examples: int, inputs: int, latents: int) -> float:
    """How well the principal components of pure noise predict a value of that same noise.

    Their variance is at most (1 + q)², the edge of the Marchenko-Pastur law.
    """
    q = math.sqrt(inputs / examples)
    return min(math.sqrt(latents / examples) * (2 + q) / (1 + q), q)


def _variance(x: Rows) -> Float[Array, " inputs"]:
    return observed_mean((x - observed_mean(x)) ** 2)
