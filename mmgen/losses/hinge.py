"""The multiclass hinge, on scores and on expected features, and the objective that it joins."""

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mmgen.losses.gaussian import Estimator, estimator_draws

Cost = Float[ArrayLike, ""] | Float[ArrayLike, "classes classes"]


def hinge_loss(
    scores: Float[ArrayLike, "*batch classes"],
    labels: Int[ArrayLike, "*batch"],
    *,
    cost: Cost = 1.0,
    temperature: Float[ArrayLike, ""] = 0.0,
) -> Float[Array, "*batch"]:
    """max over k of cost[y, k] + scores[k] - scores[y] (Crammer and Singer, 2001).

    Args:
        scores: One score per class.
        labels: The true classes y. One that is out of range gives NaN.
        cost: A margin, or a [true, predicted] matrix with a zero diagonal.
        temperature: Above zero, T · logsumexp(· / T) replaces the max. It may be traced.

    >>> print(hinge_loss(jnp.array([[-3.0, -5.0], [1.0, 1.5]]), jnp.array([0, 0])))
    [0.  1.5]
    """
    scores, labels, cost = jnp.asarray(scores), jnp.asarray(labels), jnp.asarray(cost)
    classes = scores.shape[-1]
    chex.assert_type(labels, int)
    chex.assert_shape(cost, (classes, classes) if cost.ndim else ())
    if labels.ndim >= scores.ndim > 1 and labels.shape[-1] != scores.shape[-2]:
        raise ValueError(
            f"Labels of shape {labels.shape} do not fit scores of shape {scores.shape}. "
            "Pass one class index per example, not a column or one-hot rows."
        )

    is_true = labels[..., None] == jnp.arange(classes)
    costs = cost[labels] if cost.ndim else jnp.where(is_true, 0, cost)
    violations = costs + (scores - jnp.where(is_true, scores, 0).sum(-1, keepdims=True))
    is_smooth = jnp.asarray(temperature) > 0
    scale = jnp.where(is_smooth, temperature, 1.0)
    worst = violations.max(-1)
    shift = lax.stop_gradient(worst)  # Taken out before dividing, so that a tiny T cannot overflow.
    smooth = shift + scale * jax.nn.logsumexp((violations - shift[..., None]) / scale, axis=-1)
    return jnp.where(is_true.any(-1), jnp.where(is_smooth, smooth, worst), jnp.nan)


def expected_hinge_loss(
    features: Float[ArrayLike, "... features"],
    weights: Float[ArrayLike, "features classes"],
    labels: Int[ArrayLike, "*batch"],
    *,
    bias: Float[ArrayLike, " classes"] | None = None,
    cost: Cost = 1.0,
    temperature: Float[ArrayLike, ""] = 0.0,
    sample_axis: int | None = None,
) -> Float[Array, "*batch"]:
    """The hinge of the scores E[features] @ weights + bias (Li et al., 2015).

    The expectation is inside the max: features are averaged over `sample_axis` first.

    >>> draws = jnp.array([[3.0, 0.0], [-1.0, 0.0]])
    >>> print(expected_hinge_loss(draws, jnp.eye(2), 0, sample_axis=0))
    0.0
    """
    chex.assert_rank(weights, 2)
    if sample_axis is not None:
        features = jnp.mean(features, axis=sample_axis)
    scores = jnp.matmul(features, weights)
    if bias is not None:
        scores = scores + bias
    return hinge_loss(scores, labels, cost=cost, temperature=temperature)


def sampled_hinge_loss(
    key: PRNGKeyArray,
    mean: Float[ArrayLike, "*batch latents"],
    log_var: Float[ArrayLike, "*batch latents"],
    weights: Float[ArrayLike, "latents classes"],
    labels: Int[ArrayLike, "*batch"],
    *,
    bias: Float[ArrayLike, " classes"] | None = None,
    cost: Cost = 1.0,
    temperature: Float[ArrayLike, ""] = 0.0,
    num_samples: int = 1,
    estimator: Estimator = "reparameterized",
) -> Float[Array, "*batch"]:
    """`expected_hinge_loss` on the mean of `num_samples` draws from N(mean, exp(log_var)).

    The score function weights Σ ∇ log q(z) by the whole hinge. Equation 7 of Li et al. leaves the
    cost out of that weight, which is biased because the maximising class depends on the draws.
    """
    z, score = estimator_draws(key, mean, log_var, num_samples, estimator)
    hinge = expected_hinge_loss(
        z, weights, labels, bias=bias, cost=cost, temperature=temperature, sample_axis=0
    )
    return hinge if score is None else hinge + lax.stop_gradient(hinge) * score.sum(0)


def classifier_penalty(
    weights: Float[ArrayLike, "features classes"],
    *,
    num_examples: Float[ArrayLike, ""],
    prior_variance: Float[ArrayLike, ""] = 1.0,
) -> Float[Array, ""]:
    """|weights|² / (2 σ² N): each example's share of the classifier's Gaussian prior."""
    return jnp.sum(jnp.square(weights)) / (2.0 * prior_variance * num_examples)


def max_margin_objective(
    elbo: Float[ArrayLike, "*batch"],
    hinge: Float[ArrayLike, "*batch"],
    weights: Float[ArrayLike, "features classes"],
    *,
    C: Float[ArrayLike, ""],
    num_examples: Float[ArrayLike, ""],
    prior_variance: Float[ArrayLike, ""] = 1.0,
) -> Float[Array, ""]:
    """mean(-ELBO + C · hinge) + |weights|² / (2 σ² N), for N training examples in all.

    >>> elbo, hinge = jnp.array([-90.0, -110.0]), jnp.array([0.0, 1.0])
    >>> print(max_margin_objective(elbo, hinge, jnp.ones((2, 2)), C=10.0, num_examples=2))
    106.0
    """
    elbo, hinge = jnp.asarray(elbo), jnp.asarray(hinge)
    chex.assert_equal_shape([elbo, hinge])
    penalty = classifier_penalty(weights, num_examples=num_examples, prior_variance=prior_variance)
    return jnp.mean(C * hinge - elbo) + penalty
