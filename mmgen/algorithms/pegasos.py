"""Multiclass Pegasos (Shalev-Shwartz et al., 2011)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray

Sums = tuple[Float[Array, "classes features"], Float[Array, " classes"]]

_STEPS_PER_DRAW = 100  # Random rows come in blocks: one batch's worth costs as much as a step.
_PRODUCTS_PER_CALL = 2**33  # A fraction of a second.


def pegasos(
    key: PRNGKeyArray,
    features: Float[ArrayLike, "examples features"],
    labels: Int[ArrayLike, " examples"],
    num_classes: int,
    *,
    regularizer: float = 1e-4,
    steps: int = 200_000,
    batch_size: int = 100,
    margin: Any = 1.0,
    progress: Callable[[int, int], object] | None = None,
) -> tuple[Float[Array, "features classes"], Float[Array, " classes"]]:
    """Minimises mean(hinge) + regularizer / 2 · (|weights|² + |bias|²).

    Step t has size 1 / (regularizer · t), so the iterate is the sum of all subgradients so far
    over -regularizer · t. The loop keeps that sum, and never rescales the weights.

    Args:
        key: Draws the batches.
        features: One row for each example.
        labels: Each one's class, from 0.
        num_classes: How many there are.
        regularizer: The weight of the squared norm.
        steps: Of stochastic subgradient descent.
        batch_size: Examples in each.
        margin: The cost of a wrong class: a number, or a [true, predicted] matrix.
        progress: Called with the steps done and their total, about once a second. Without it, all
            steps are one compiled loop, which works under `jit` but cannot be interrupted.

    Returns:
        The weights and the bias.

    >>> x, y = jnp.array([[-1.0], [1.0]]), jnp.array([0, 1])
    >>> weights, bias = pegasos(jax.random.key(0), x, y, 2, regularizer=0.1, steps=100)
    >>> print((x @ weights + bias).argmax(-1))
    [0 1]
    """
    features, labels = jnp.asarray(features), jnp.asarray(labels)
    chex.assert_rank([features, labels], [2, 1])
    chex.assert_equal_shape_prefix([features, labels], 1)
    blocks, width = math.ceil(steps / _STEPS_PER_DRAW), features.shape[1]
    products = blocks * _STEPS_PER_DRAW * batch_size * (width + 16) * max(num_classes, 16)
    per_call = math.ceil(blocks / math.ceil(products / _PRODUCTS_PER_CALL)) if progress else blocks
    advance = partial(_advance, key, features, labels, regularizer, margin, steps)
    sums = jnp.zeros((num_classes, width), features.dtype), jnp.zeros(num_classes, features.dtype)
    for first in range(0, blocks, per_call):
        sums = advance(sums, first, blocks=per_call, batch_size=batch_size)
        if progress:
            jax.block_until_ready(sums)
            progress(min((first + per_call) * _STEPS_PER_DRAW, steps), steps)
    total = regularizer * batch_size * steps
    return sums[0].T / total, sums[1] / total


@partial(jax.jit, static_argnames=("blocks", "batch_size"))
def _advance(
    key: PRNGKeyArray,
    features: Array,
    labels: Array,
    regularizer: float,
    margin: Any,
    steps: int,
    sums: Sums,
    first_block: int,
    *,
    blocks: int,
    batch_size: int,
) -> Sums:
    """Every loop has a fixed length, or a GPU would wait for the host on each turn."""
    classes = jnp.arange(len(sums[1]))[:, None]

    def step(t: Array, sums: Sums, rows: Array) -> Sums:
        weights, bias = sums
        x, is_true = features[rows], labels[rows] == classes
        scale = 1 / (regularizer * batch_size * jnp.maximum(t, 1))
        scores = scale * (jnp.einsum("kf,bf->kb", weights, x, precision="highest") + bias[:, None])
        costs = margin[labels[rows]].T if jnp.ndim(margin) else margin
        is_worst = jnp.where(is_true, scores, scores + costs).argmax(0) == classes
        pull = jnp.where(t < steps, is_true.astype(x.dtype) - is_worst, 0)
        return weights + jnp.matmul(pull, x, precision="highest"), bias + pull.sum(1)

    def block(offset: Array, sums: Sums) -> Sums:
        index, shape = first_block + offset, (_STEPS_PER_DRAW, batch_size)
        rows = jax.random.randint(jax.random.fold_in(key, index), shape, 0, len(labels))
        first = index * _STEPS_PER_DRAW
        return lax.fori_loop(0, len(rows), lambda i, sums: step(first + i, sums, rows[i]), sums)

    return lax.fori_loop(0, blocks, block, sums)
