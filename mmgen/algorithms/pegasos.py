"""Multiclass Pegasos (Shalev-Shwartz et al., 2011) as one compiled loop."""

import math
from functools import partial

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

_STEPS_PER_DRAW = 100  # Random rows come in blocks: one batch's worth costs as much as a step.


@partial(jax.jit, static_argnames=("num_classes", "steps", "batch_size"))
def pegasos(
    key: PRNGKeyArray,
    features: Float[Array, "examples features"],
    labels: Int[Array, " examples"],
    num_classes: int,
    *,
    regularizer: float = 1e-4,
    steps: int = 200_000,
    batch_size: int = 100,
    margin: float = 1.0,
) -> tuple[Float[Array, "features classes"], Float[Array, " classes"]]:
    """Minimises mean(hinge) + regularizer / 2 · (|weights|² + |bias|²), and returns both.

    Step t has size 1 / (regularizer · t), so the iterate is the sum of all subgradients so far
    over -regularizer · t. The loop keeps that sum, and never rescales the weights.

    >>> x, y = jnp.array([[-1.0], [1.0]]), jnp.array([0, 1])
    >>> weights, bias = pegasos(jax.random.key(0), x, y, 2, regularizer=0.1, steps=100)
    >>> print((x @ weights + bias).argmax(-1))
    [0 1]
    """
    chex.assert_rank([features, labels], [2, 1])
    chex.assert_equal_shape_prefix([features, labels], 1)
    classes = jnp.arange(num_classes)[:, None]

    def step(t: Array, sums: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
        weights, bias = sums
        x, is_true = features[rows], labels[rows] == classes
        scale = 1 / (regularizer * batch_size * jnp.maximum(t, 1))
        scores = scale * (jnp.einsum("kf,bf->kb", weights, x) + bias[:, None])
        is_worst = jnp.where(is_true, scores, scores + margin).argmax(0) == classes
        pull = is_true.astype(x.dtype) - is_worst
        return weights + pull @ x, bias + pull.sum(1)

    def block(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        shape, first = (_STEPS_PER_DRAW, batch_size), index * _STEPS_PER_DRAW
        rows = jax.random.randint(jax.random.fold_in(key, index), shape, 0, len(labels))
        count = jnp.minimum(_STEPS_PER_DRAW, steps - first)
        return lax.fori_loop(0, count, lambda i, sums: step(first + i, sums, rows[i]), sums)

    zeros = jnp.zeros((num_classes, features.shape[1]), features.dtype)
    weights, bias = lax.fori_loop(
        0, math.ceil(steps / _STEPS_PER_DRAW), block, (zeros, zeros[:, 0])
    )
    total = regularizer * batch_size * steps
    return weights.T / total, bias / total
