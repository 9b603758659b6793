"""An orthonormal basis for W's columns, in which their scale and correlation do no harm."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from mmgen.maxent.batching import unbatched_on_cpu
from mmgen.maxent.hessian import Vectors, Weights, product

Triangle = Float[Array, "features features"]


class Whitened(NamedTuple):
    """A change of basis. Any fixed one leaves W h alone, so it needs no derivative of its own.

    Attributes:
        basis: `weights @ whitener`, with orthonormal columns. It is differentiable in the weights.
        whitener: An upper triangle, which counts as a constant.
        has_full_rank: False if the weights are dependent to rounding, or not finite. Then `basis`
            and `whitener` are identity matrices, which keeps everything after them finite.
    """

    basis: Weights
    whitener: Triangle
    has_full_rank: Bool[Array, ""]

    def coordinates(self, h: Vectors) -> Vectors:
        """The u with `basis @ u = weights @ h`, as a constant."""
        return unbatched_on_cpu(solve_triangular)(self.whitener, lax.stop_gradient(h).T).T


def whiten(weights: Weights) -> Whitened:
    """Repeated, shifted Cholesky QR (Fukaya et al., 2020).

    LAPACK's QR would wake BLAS threads, which go on spinning and halve the speed of what follows.
    """
    inputs, features = weights.shape
    identity, eps = jnp.eye(features, dtype=weights.dtype), jnp.finfo(weights.dtype).eps
    fixed = lax.stop_gradient(weights)
    peaks = abs(fixed).max(0, keepdims=True)  # Dividing by these keeps the squares in range.
    norms = peaks * jnp.linalg.norm(fixed / peaks, axis=0, keepdims=True)

    def refine(_: int, whitener: Triangle) -> Triangle:
        basis = product("nm,mk->nk", fixed / norms, whitener)
        gram = product("nm,nk->mk", basis, basis) + 10 * eps * features * identity
        return unbatched_on_cpu(_divided_by_root)(whitener, gram)

    # Adding zero makes the start vary over the same devices as the weights, as shard_map requires.
    whitener = lax.fori_loop(0, 4, refine, identity + 0 * norms)
    has_full_rank = jnp.linalg.norm(whitener) * eps < 0.05  # Column scales do not count.
    whitener = jnp.where(has_full_rank, whitener / norms.T, identity)
    weights = jnp.where(has_full_rank, weights, jnp.eye(inputs, features, dtype=weights.dtype))
    return Whitened(product("nm,mk->nk", weights, whitener), whitener, has_full_rank)


def _divided_by_root(whitener: Triangle, gram: Float[Array, "features features"]) -> Triangle:
    return solve_triangular(jnp.linalg.cholesky(gram), whitener.T, lower=True).T
