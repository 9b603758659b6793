"""Linear systems in J = Wᵀ diag(slopes) W, with different slopes for each example."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

Slopes = Float[Array, "batch inputs"]
Weights = Float[Array, "inputs features"]
Vectors = Float[Array, "batch features"]

# GPUs and TPUs round the operands of a product by default, by far more than the tolerance.
product = partial(jnp.einsum, precision=lax.Precision.HIGHEST)

_MAX_TABLE_ENTRIES = 2**24
_MAX_ELIMINATED_FEATURES = 64
_PIVOTS_PER_LOOP = 8


def hessians(slopes: Slopes, weights: Weights) -> Float[Array, "features features batch"]:
    inputs, features = weights.shape
    rows, columns = np.triu_indices(features)
    if len(slopes) < features / 4 or inputs * len(rows) > _MAX_TABLE_ENTRIES:
        each = lax.map(
            lambda slope: product("ni,nj->ij", slope[:, None] * weights, weights), slopes
        )
        return jnp.moveaxis(each, 0, -1)
    # One product gives every example's upper triangle, from a table that they all share.
    triangles = product("pn,bn->pb", weights.T[rows] * weights.T[columns], slopes)
    position = np.zeros((features, features), np.int32)
    position[rows, columns] = position[columns, rows] = np.arange(len(rows))
    return triangles[position]


def solve(slopes: Slopes, weights: Weights, right: Vectors) -> Vectors:
    """J⁻¹ right. Where J is singular to rounding, that example's result is not finite."""
    matrices = hessians(slopes, weights)
    if weights.shape[1] > _MAX_ELIMINATED_FEATURES:
        return _solve_each(matrices, right)
    return lax.platform_dependent(matrices, right, cpu=_solve_together, default=_solve_each)


def _solve_each(matrices: Float[Array, "features features batch"], right: Vectors) -> Vectors:
    factors = jnp.linalg.cholesky(jnp.moveaxis(matrices, -1, 0), symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factors, True), right[..., None])[..., 0]


def _solve_together(matrices: Float[Array, "features features batch"], right: Vectors) -> Vectors:
    """Gaussian elimination with the batch as the vector axis; LAPACK takes matrices one by one.

    Positive definite matrices need no pivoting.
    """
    system = jnp.concatenate([matrices, right.T[:, None]], axis=1)
    rows = []
    while len(system):
        row = system[0, 1:] / system[0, 0]
        rows.append(row)
        system = system[1:, 1:] - system[1:, :1] * row
    solution = rows[-1]
    for row in rows[-2::-1]:
        value = row[-1] - jnp.sum(row[:-1] * solution, axis=0)
        solution = jnp.concatenate([value[None], solution])
    return solution.T
