"""γ and its inverse, with derivatives from the implicit function theorem."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from mmgen.maxent import hessian, newton
from mmgen.maxent.hessian import Vectors, Weights, product
from mmgen.maxent.priors import activation, activation_slope, prior

_PIECE_EXAMPLES = 128  # On a CPU these stay in cache, and wait only for their own slowest.


class Solution(NamedTuple):
    """The result of `invert`, per example.

    Attributes:
        h: The root. Where there is none, a finite value whose derivatives are zero.
        converged: Whether `residual` is within the tolerance.
        residual: The largest |γ(h) - z| / (|W|ᵀ |λ|), with W's columns made orthonormal.
        steps: Newton steps taken.
    """

    h: Float[Array, "*batch features"]
    converged: Bool[Array, "*batch"]
    residual: Float[Array, "*batch"]
    steps: Int[Array, "*batch"]


def gamma(
    h: Float[ArrayLike, "*batch features"],
    weights: Float[ArrayLike, "inputs features"],
    data_range: str,
) -> Float[Array, "*batch features"]:
    """γ(h) = Wᵀ λ(W h): the features of the reconstruction that h stands for."""
    x = activation(product("...m,nm->...n", h, weights), data_range)
    return product("...n,nm->...m", x, weights)


def invert(
    z: Float[ArrayLike, "*batch features"],
    weights: Float[ArrayLike, "inputs features"],
    data_range: str,
    *,
    epsilon: Float[ArrayLike, ""] = 0.0,
    tol: float | None = None,
    max_steps: int = 100,
    init: Float[ArrayLike, "*batch features"] | None = None,
) -> Solution:
    """Solves γ(h) + ε WᵀW h = z by Newton's method.

    With ε = 0 there is a root exactly when z = x @ weights for some x strictly inside the range.
    With ε > 0 there always is. An example without one, or with NaN in it, is flagged and leaves the
    others alone. Weights that are not finite or lack full rank flag every example.

    Derivatives of any order, forward or reverse, come from the root and not from the steps.

    Args:
        z: The features to match.
        weights: Fewer columns than rows.
        data_range: One of `DATA_RANGES`.
        epsilon: May be traced.
        tol: For `Solution.residual`. By default 1e-5 in float32 and 1e-12 in float64.
        max_steps: Newton steps, after which an example is given up.
        init: A first guess at h.

    >>> weights = jnp.array([[1.0], [1.0]])
    >>> print(invert(jnp.array([[1.9], [2.5]]), weights, "unit").converged)
    [ True False]
    """
    return solve_layer(z, weights, data_range, epsilon, tol, max_steps, init)[1]


def reconstruct(
    z: Float[ArrayLike, "*batch features"],
    weights: Float[ArrayLike, "inputs features"],
    data_range: str,
    *,
    epsilon: Float[ArrayLike, ""] = 0.0,
    tol: float | None = None,
    max_steps: int = 100,
    init: Float[ArrayLike, "*batch features"] | None = None,
) -> tuple[Float[Array, "*batch inputs"], Solution]:
    """The MaxEnt x with features z, which is λ(W h), and the solution from `invert`.

    >>> x, _ = reconstruct(jnp.array([1.5]), jnp.array([[1.0], [1.0]]), "unit")
    >>> print(x.round(4))
    [0.75 0.75]
    """
    a, solution = solve_layer(z, weights, data_range, epsilon, tol, max_steps, init)
    return activation(a, data_range), solution


@partial(jax.jit, static_argnames=("data_range", "tol", "max_steps"))
def solve_layer(
    z: Any,
    weights: Any,
    data_range: str,
    epsilon: Any = 0.0,
    tol: float | None = None,
    max_steps: int = 100,
    init: Any = None,
) -> tuple[Float[Array, "*batch inputs"], Solution]:
    """W h, without the rounding that ill-conditioned weights would add to it, and the solution."""
    prior(data_range)
    dtype = jnp.promote_types(jnp.result_type(z, weights, float), jnp.float32)
    z, weights, epsilon = (jnp.asarray(array, dtype) for array in (z, weights, epsilon))
    if weights.ndim != 2 or z.shape[-1:] != weights.shape[1:] or z.shape[-1] >= len(weights):
        raise ValueError(
            f"weights must be [N, M] with M < N, and z must be [..., M], but their shapes are "
            f"{weights.shape} and {z.shape}."
        )
    tol = (1e-12 if dtype == jnp.float64 else 1e-5) if tol is None else tol
    batch_shape, z = z.shape[:-1], z.reshape(-1, z.shape[-1])

    # Any fixed change of basis leaves the root alone, so it needs no derivative of its own.
    triangle, whitener, has_full_rank = _whitening(lax.stop_gradient(weights))
    safe_weights = jnp.where(has_full_rank, weights, jnp.eye(len(weights), z.shape[1], 0, dtype))
    basis = product("nm,mk->nk", safe_weights, whitener)
    is_valid = has_full_rank & jnp.isfinite(product("bm,mk->bk", z, whitener)).all(-1)
    z = product("bm,mk->bk", jnp.where(is_valid[:, None], z, 0), whitener)
    if init is not None:
        init = jnp.broadcast_to(init, (*batch_shape, z.shape[-1])).reshape(z.shape)
        init = lax.stop_gradient(product("bm,km->bk", init.astype(dtype), triangle))

    u, residual, steps = _root(data_range, tol, max_steps, z, basis, epsilon, init, is_valid)
    converged = residual <= tol
    a, h = (product("bk,nk->bn", u, matrix) for matrix in (basis, whitener))
    a = jnp.where(converged[:, None], a, lax.stop_gradient(a))
    result = a, Solution(h, converged, residual, steps)
    return jax.tree.map(lambda array: array.reshape(*batch_shape, *array.shape[1:]), result)


def _whitening(weights: Weights) -> tuple[Array, Array, Bool[Array, ""]]:
    """R and R⁻¹ such that W R⁻¹ is orthonormal, and whether W has full rank; if not, identities."""
    identity = jnp.eye(weights.shape[1], dtype=weights.dtype)
    triangle = jnp.linalg.qr(weights, mode="r")
    whitener = jax.scipy.linalg.solve_triangular(triangle, identity)
    # R's diagonal can hide a deficient rank, but its inverse cannot. Column scales do not count.
    condition = jnp.linalg.norm(abs(triangle).max(0)[:, None] * whitener)
    has_full_rank = condition * jnp.finfo(weights.dtype).eps < 0.05
    triangle, whitener = (jnp.where(has_full_rank, m, identity) for m in (triangle, whitener))
    return triangle, whitener, has_full_rank


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _root(
    data_range: str,
    tol: float,
    max_steps: int,
    z: Vectors,
    basis: Weights,
    epsilon: Array,
    init: Vectors | None,
    is_valid: Array,
) -> tuple[Vectors, Array, Array]:
    def solve(z: Vectors, init: Vectors | None, is_valid: Array) -> tuple[Vectors, Array, Array]:
        problem = newton.Problem(z, basis, epsilon, data_range)
        start = problem.start()
        if init is not None:
            start = jnp.where(jnp.isfinite(problem.at(init).objective)[:, None], init, start)
        h, residual, steps = newton.solve(problem, start, is_valid, tol, max_steps)
        largest = jnp.finfo(z.dtype).max
        return h, jnp.where(is_valid & (residual < largest), residual, largest), steps

    return _in_pieces(solve, z, init, is_valid)


@_root.defjvp
def _root_jvp(data_range: str, tol: float, max_steps: int, primals: Any, tangents: Any) -> Any:
    """dh = J⁻¹ (dz - ∂γ). It calls `_root` itself, so that it can be differentiated again."""
    z, basis, epsilon, *_ = primals
    root, residual, steps = _root(data_range, tol, max_steps, *primals)
    converged = (residual <= tol)[:, None]
    h = jnp.where(converged, root, 0)

    def mismatch(z: Vectors, basis: Weights, epsilon: Array) -> Vectors:
        a = product("bm,nm->bn", h, basis)
        return z - product("bn,nm->bm", activation(a, data_range) + epsilon * a, basis)

    _, change = jax.jvp(mismatch, (z, basis, epsilon), tangents[:3])
    slopes = activation_slope(product("bm,nm->bn", h, basis), data_range) + epsilon

    def multiply(v: Vectors) -> Vectors:
        return product("bn,nm->bm", slopes * product("bm,nm->bn", v, basis), basis)

    def divide(_: Any, v: Vectors) -> Vectors:
        return _in_pieces(lambda slopes, v: hessian.solve(slopes, basis, v), slopes, v)

    dh = lax.custom_linear_solve(multiply, jnp.where(converged, change, 0), divide, symmetric=True)
    no_change = jnp.zeros_like(residual), jnp.zeros(steps.shape, jax.dtypes.float0)
    return (root, residual, steps), (dh, *no_change)


def _in_pieces(fn: Callable[..., Any], *arrays: Any) -> Any:
    """`fn` of a batch: whole on accelerators, and one piece after another on a CPU."""
    length = len(arrays[0])
    if length <= _PIECE_EXAMPLES:
        return fn(*arrays)
    pieces = math.ceil(length / _PIECE_EXAMPLES)

    def split(array: Array) -> Array:
        padding = [(0, -length % pieces)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, "edge").reshape(pieces, -1, *array.shape[1:])

    def piece_by_piece(*arrays: Any) -> Any:
        results = lax.map(lambda piece: fn(*piece), jax.tree.map(split, arrays))
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:length], results)

    return lax.platform_dependent(*arrays, cpu=piece_by_piece, default=fn)
