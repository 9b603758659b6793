"""J = Wᵀ diag(slopes) W, with different slopes for each example, and linear systems in it."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Slopes = Float[Array, "inputs batch"]
Weights = Float[Array, "inputs features"]
Vectors = Float[Array, "batch features"]
Matrices = Float[Array, "features features batch"]
Factors = Float[Array, "batch features features"]

# GPUs and TPUs round the operands of a product by default, by far more than the tolerance.
product = partial(jnp.einsum, precision=lax.Precision.HIGHEST)

_MAX_TABLE_ENTRIES = 2**24
_MAX_SWEPT_FEATURES = 64


def hessians(weights: Weights, batch: int) -> Callable[[Slopes], Matrices]:
    """Does once whatever depends on the weights alone."""
    inputs, features = weights.shape
    rows, columns = np.triu_indices(features)
    if batch < features / 4 or inputs * len(rows) > _MAX_TABLE_ENTRIES:

        def one(slopes: Array) -> Array:
            return product("ni,nj->ij", slopes[:, None] * weights, weights)

        return lambda slopes: jnp.moveaxis(lax.map(one, slopes.T), 0, -1)

    # One product gives every example's upper triangle, from a table that they all share.
    table = weights.T[rows] * weights.T[columns]
    position = np.zeros((features, features), np.int32)
    position[rows, columns] = position[columns, rows] = np.arange(len(rows))
    return lambda slopes: product("pn,nb->pb", table, slopes)[position]


def factorize(matrices: Matrices) -> Factors:
    """Inverses of small matrices, and Cholesky factors of large ones."""
    if len(matrices) <= _MAX_SWEPT_FEATURES:
        return jnp.moveaxis(_inverses(matrices), -1, 0)
    return cholesky(matrices)


def divide(factors: Factors, right: Vectors) -> Vectors:
    """J⁻¹ right. Where J is singular to rounding, the result need not be finite."""
    if factors.shape[-1] <= _MAX_SWEPT_FEATURES:
        return product("bij,bj->bi", factors, right)
    return _each(lambda factor, b: jax.scipy.linalg.cho_solve((factor, True), b), factors, right)


def cholesky(matrices: Matrices) -> Factors:
    return _each(jnp.linalg.cholesky, jnp.moveaxis(matrices, -1, 0))


def _each(fn: Callable[..., Array], *batches: Array) -> Array:
    """`vmap`, but a loop on a CPU.

    There jaxlib's batched LAPACK blocks a pool thread while others do its work, which deadlocks
    once every core is a device that does the same.
    """

    def in_turn(*batches: Array) -> Array:
        return lax.map(lambda one: fn(*one), batches)

    return lax.platform_dependent(*batches, cpu=in_turn, default=jax.vmap(fn))


def _inverses(matrices: Matrices) -> Matrices:
    """Gauss-Jordan in place, with the batch as the vector axis; LAPACK takes matrices one by one.

    Positive definite matrices need no pivoting. Each sweep is one rank-one update, which leaves 2
    too much on its own diagonal entry, and is accurate once the diagonal is scaled to one.
    """
    identity = jnp.eye(len(matrices), dtype=matrices.dtype)[..., None]
    scales = lax.rsqrt(jnp.diagonal(matrices).T)
    scales = scales[:, None] * scales

    def with_pivot(k: Array | int, matrices: Matrices) -> tuple[Matrices, Array, Array]:
        row = matrices[k] - identity[k]
        return matrices, row, row / matrices[k, k]

    # Carrying the pivot's row keeps its slicing out of the update, which then vectorises in place.
    def sweep(k: Array, state: tuple[Matrices, Array, Array]) -> tuple[Matrices, Array, Array]:
        matrices, row, scaled_row = state
        return with_pivot(k + 1, matrices - row[:, None] * scaled_row)

    swept, _, _ = lax.fori_loop(0, len(matrices), sweep, with_pivot(0, matrices * scales))
    return (2 * identity - swept) * scales
