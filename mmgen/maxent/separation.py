"""Proofs that no x in the range has the features z, by a hyperplane between them.

If h·z exceeds (W h)·x for every x in the range, then z is not x @ W for any of them.
"""

import math

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from mmgen.maxent.batching import any_across_vmaps
from mmgen.maxent.hessian import Vectors, Weights, product
from mmgen.maxent.priors import prior
from mmgen.maxent.whitening import Whitened

Flags = Bool[Array, " batch"]

_MAX_CORRECTIONS = 200
_MARGIN = 1e-3


def proves_no_root(
    z: Vectors,
    weights: Weights,
    data_range: str,
    whitened: Whitened,
    last_iterate: Vectors,
    is_wanted: Flags,
) -> Flags:
    """Whether a separating hyperplane was found, for each example that `is_wanted`.

    Without a root, Newton's iterates run away almost along such a hyperplane's normal. The
    relaxation method (Motzkin and Schoenberg, 1954) corrects what is left.
    """
    p0 = prior(data_range)
    if p0.lower == -math.inf:
        return jnp.zeros_like(is_wanted)
    basis, whitener, _ = whitened
    target = product("bm,mk->bk", z, whitener)
    correction = _cone_correction if p0.upper == math.inf else _box_correction

    def correct(state: tuple[Int[Array, ""], Vectors, Flags]) -> tuple[Array, Vectors, Flags]:
        count, normal, is_open = state
        is_open &= ~_separates(product("bk,mk->bm", normal, whitener), z, weights, p0.upper)
        return count + 1, _unit(normal + correction(normal, target, basis)), is_open

    start = _unit(jnp.where(last_iterate.any(1, keepdims=True), last_iterate, target))
    *_, is_open = lax.while_loop(
        lambda state: (state[0] < _MAX_CORRECTIONS) & any_across_vmaps(state[2]),
        correct,
        (jnp.array(0), start, is_wanted),
    )
    return is_wanted & ~is_open


def _separates(h: Vectors, z: Vectors, weights: Weights, upper: float) -> Flags:
    """The test, on the caller's own z and weights, with every rounding counted against it."""
    rounding = (z.shape[1] + math.log2(len(weights))) * jnp.finfo(z.dtype).eps
    a = product("bm,nm->bn", h, weights) + rounding * product("bm,nm->bn", abs(h), abs(weights))
    reach = jnp.where(a <= 0, 0, upper * a).sum(1)
    return reach < jnp.sum(h * z - rounding * abs(h * z), 1)


def _box_correction(normal: Vectors, z: Vectors, basis: Weights) -> Vectors:
    """Turns the normal until z is beyond the corner of the unit box that now reaches furthest."""
    corner = (product("bm,nm->bn", normal, basis) > 0).astype(z.dtype)
    towards = _unit(z - product("bn,nm->bm", corner, basis))
    return (_MARGIN - jnp.sum(normal * towards, 1, keepdims=True)) * towards


def _cone_correction(normal: Vectors, z: Vectors, basis: Weights) -> Vectors:
    """Turns the normal away from the rows of W that it still points along, and towards z."""
    rows, z = _unit(basis), _unit(z)
    excess = jnp.maximum(product("bm,nm->bn", normal, rows) + _MARGIN * rows.any(1)[None], 0)
    shortfall = jnp.maximum(_MARGIN - jnp.sum(normal * z, 1, keepdims=True), 0)
    direction = shortfall * z - product("bn,nm->bm", excess, rows)
    violation = jnp.sum(excess**2, 1, keepdims=True) + shortfall**2
    size = jnp.sum(direction**2, 1, keepdims=True) + jnp.finfo(z.dtype).tiny
    return 1.9 * violation / size * direction  # Overshooting by less than 2 converges soonest.


def _unit(rows: Array) -> Array:
    """Rows of length one, or zero, without overflow in their squares."""
    rows = rows / (abs(rows).max(1, keepdims=True) + jnp.finfo(rows.dtype).tiny)
    return rows / jnp.maximum(jnp.linalg.norm(rows, axis=1, keepdims=True), 0.5)
