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
from mmgen.maxent.priors import activation, prior

_VECTOR_LANES = 16


class Solution(NamedTuple):
    """The result of `invert`, per example.

    Attributes:
        h: The root. Where none was found it is zero, and so are its derivatives.
        converged: Whether `residual` is within the tolerance.
        residual: The largest |γ(h) - z| / (|W|ᵀ |λ|), with W's columns made orthonormal. Under the
            exponential prior, where 1 - a cancels, an x above 20 counts x / 20 times, up to 100.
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
    whitener, has_full_rank = _whitener(lax.stop_gradient(weights))
    safe_weights = jnp.where(has_full_rank, weights, jnp.eye(len(weights), z.shape[1], 0, dtype))
    basis = product("nm,mk->nk", safe_weights, whitener)
    is_valid = has_full_rank & jnp.isfinite(product("bm,mk->bk", z, whitener)).all(-1)
    z = product("bm,mk->bk", jnp.where(is_valid[:, None], z, 0), whitener)
    if init is not None:
        init = jnp.broadcast_to(init, (*batch_shape, z.shape[-1])).reshape(z.shape)
        init = jax.scipy.linalg.solve_triangular(whitener, lax.stop_gradient(init).T).T.astype(
            dtype
        )

    u, residual, steps = _root(data_range, tol, max_steps, z, basis, epsilon, init, is_valid)
    a, h = (product("bk,nk->bn", u, matrix) for matrix in (basis, whitener))
    result = a, Solution(h, residual <= tol, residual, steps.astype(int))
    return jax.tree.map(lambda array: array.reshape(*batch_shape, *array.shape[1:]), result)


def _whitener(weights: Weights) -> tuple[Float[Array, "features features"], Bool[Array, ""]]:
    """A triangle that makes the columns orthonormal, and whether there is one. If not, I.

    Repeated, shifted Cholesky QR (Fukaya et al., 2020). LAPACK's QR would wake BLAS threads, which
    go on spinning and halve the speed of all that follows.
    """
    identity = jnp.eye(weights.shape[1], dtype=weights.dtype)
    eps = jnp.finfo(weights.dtype).eps
    peaks = abs(weights).max(0)
    norms = peaks * jnp.linalg.norm(weights / peaks, axis=0)

    def refine(_: int, whitener: Array) -> Array:
        basis = product("nm,mk->nk", weights / norms, whitener)
        gram = product("nm,nk->mk", basis, basis) + 10 * eps * len(identity) * identity
        factor = jnp.linalg.cholesky(gram)
        return jax.scipy.linalg.solve_triangular(factor, whitener.T, lower=True).T

    whitener = lax.fori_loop(0, 4, refine, identity + 0 * norms)
    has_full_rank = jnp.linalg.norm(whitener) * eps < 0.05  # Column scales do not count.
    return jnp.where(has_full_rank, whitener / norms[:, None], identity), has_full_rank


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
    problem = newton.Problem(basis, epsilon, data_range, hessian.hessians(basis, len(z)))
    start = problem.start(z)
    if init is not None:
        start = jnp.where(jnp.isfinite(init), init, start)
    solve = partial(newton.solve, problem, tol=tol, max_steps=max_steps)
    h, residual, steps = _in_pieces(solve, z, start, is_valid)
    return (
        jnp.where((residual <= tol)[:, None], h, 0),
        jnp.minimum(residual, jnp.finfo(z.dtype).max),
        steps.astype(z.dtype),  # An integer's tangent fails under shard_map.
    )


@_root.defjvp
def _root_jvp(data_range: str, tol: float, max_steps: int, primals: Any, tangents: Any) -> Any:
    """dh = J⁻¹ (dz - ∂γ). It calls `_root` itself, so that it can be differentiated again."""
    z, basis, epsilon, *_ = primals
    h, residual, steps = _root(data_range, tol, max_steps, *primals)

    def mismatch(z: Vectors, basis: Weights, epsilon: Array) -> Vectors:
        gram = product("nm,nk->mk", basis, basis)
        return z - gamma(h, basis, data_range) - epsilon * product("bm,mk->bk", h, gram)

    _, change = jax.jvp(mismatch, (z, basis, epsilon), tangents[:3])
    problem = newton.Problem(basis, epsilon, data_range, hessian.hessians(basis, len(z)))

    def divide(h: Vectors, change: Vectors) -> Vectors:
        *_, slopes = problem.at(h, h)
        return hessian.divide(hessian.factorize(problem.hessians(slopes)), change)

    dh = _in_pieces(divide, h, jnp.where((residual <= tol)[:, None], change, 0))
    return (h, residual, steps), (dh, jnp.zeros_like(residual), jnp.zeros_like(steps))


def _in_pieces(fn: Callable[..., Any], *arrays: Any) -> Any:
    """`fn` of a batch: whole on accelerators, and one piece after another on a CPU."""
    length, features = arrays[0].shape
    # A piece's Hessians stay in cache, and it waits only for its own slowest example.
    pieces = math.ceil(length / (128 if features <= 32 else 64))
    if pieces <= 1:
        return fn(*arrays)
    size = _VECTOR_LANES * math.ceil(length / pieces / _VECTOR_LANES)

    def split(array: Array) -> Array:
        padding = [(0, pieces * size - length)] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding, "edge").reshape(pieces, -1, *array.shape[1:])

    def piece_by_piece(*arrays: Any) -> Any:
        results = lax.map(lambda piece: fn(*piece), jax.tree.map(split, arrays))
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:length], results)

    return lax.platform_dependent(*arrays, cpu=piece_by_piece, default=fn)
