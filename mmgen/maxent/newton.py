"""Damped Newton steps on the convex F(h) = Σ K(Wh) + ε |Wh|² / 2 - h·z.

Its gradient is γ(h) + ε WᵀW h - z. Examples share the loop and nothing else.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mmgen.maxent import hessian
from mmgen.maxent.hessian import Matrices, Slopes, Vectors, Weights, product
from mmgen.maxent.priors import prior

Scalars = Float[Array, " batch"]

_SHORTEST_STEP = 2.0**-30
_SUFFICIENT_SHRINKAGE = 0.8


class Problem(NamedTuple):
    """All that does not depend on the example. W's columns are orthonormal, up to rounding."""

    weights: Weights
    epsilon: Float[Array, ""]
    data_range: str
    hessians: Callable[[Slopes], Matrices]

    def at(self, h: Vectors, z: Vectors) -> tuple[Vectors, Scalars, Slopes]:
        """F's gradient, the residual, and the slopes that give its Hessian."""
        weights = self.weights
        _, x, slopes = prior(self.data_range).moments(product("nm,mb->nb", weights, h.T))
        if self.data_range in ("unit", "positive"):  # x is its own magnitude: one product will do.
            both = product("nm,nb->mb", jnp.hstack([weights, abs(weights)]), x)
            gamma, scale = jnp.split(both.T, 2, axis=1)
        else:
            # Under the exponential prior 1 - a cancels, so a large x is known less precisely.
            magnitude = abs(x) if self.data_range == "real" else x * jnp.clip(x / 20, 1, 100)
            gamma, scale = product("nb,nm->bm", x, weights), product("nb,nm->bm", magnitude, abs(weights))
        linear = self.epsilon * product("bm,mk->bk", h, product("nm,nk->mk", weights, weights))
        scale += jnp.linalg.norm(linear, axis=1, keepdims=True) + jnp.finfo(h.dtype).tiny
        gradient = gamma + linear - z
        return gradient, jnp.max(abs(gradient) / scale, axis=1), slopes + self.epsilon

    def start(self, z: Vectors) -> Vectors:
        """The root of the problem linearised at h = 0, where the Hessian is a multiple of I."""
        if self.data_range == "positive_exponential":  # That root may be outside a < 1.
            return jnp.zeros_like(z)
        _, mean, variance = prior(self.data_range).moments(jnp.zeros((), z.dtype))
        return (z - mean * self.weights.sum(0)) / (variance + self.epsilon)


class _State(NamedTuple):
    """Each example is about to try `h + length * direction`, unless `length` is zero."""

    h: Vectors
    direction: Vectors
    length: Scalars
    residual: Scalars
    least_gradient: Scalars
    steps: Int[Array, " batch"]


def solve(
    problem: Problem,
    z: Vectors,
    start: Vectors,
    is_wanted: Bool[Array, " batch"],
    tol: float,
    max_steps: int,
) -> tuple[Vectors, Scalars, Int[Array, " batch"]]:
    """Each example's last iterate, its residual, and the Newton steps that it took.

    A step is halved until F is still falling at its end, which by convexity means that F fell, or
    until the gradient is clearly the smallest yet. Either way the loop converges, and F itself,
    whose rounding stalls the usual Armijo test, is never computed.
    """

    def attempt(state: _State) -> _State:
        trial = state.h + state.length[:, None] * state.direction
        gradient, residual, slopes = problem.at(trial, z)
        size = jnp.sum(gradient**2, axis=1)
        is_falling = jnp.sum(gradient * state.direction, axis=1) <= 0
        is_smallest = size < _SUFFICIENT_SHRINKAGE * state.least_gradient
        accepted = (state.length > 0) & jnp.isfinite(residual) & (is_falling | is_smallest)
        steps = state.steps + accepted
        goes_on = accepted & (residual > tol) & (steps < max_steps)

        def newton_step() -> Vectors:
            return -hessian.divider(problem.hessians(slopes))(gradient)

        direction = lax.cond(goes_on.any(), newton_step, lambda: gradient)
        descent = jnp.sum(gradient * direction, axis=1)
        goes_on &= (descent < 0) & jnp.isfinite(descent)  # Or J is singular: h is running away.
        halved = jnp.where(state.length > _SHORTEST_STEP, state.length / 2, 0)
        return _State(
            h=jnp.where(accepted[:, None], trial, state.h),
            direction=jnp.where(goes_on[:, None], direction, state.direction),
            length=jnp.where(accepted, goes_on, halved),
            residual=jnp.where(accepted, residual, state.residual),
            least_gradient=jnp.fmin(state.least_gradient, jnp.where(accepted, size, jnp.inf)),
            steps=steps,
        )

    # The start is tried as a step from zero, so one outside the domain is drawn back into it.
    unknown = jnp.full_like(z[:, 0], jnp.inf)
    length, steps = is_wanted.astype(z.dtype), jnp.full_like(is_wanted, -1, int)
    state = _State(jnp.zeros_like(z), start, length, unknown, unknown, steps)
    state = lax.while_loop(lambda state: state.length.any(), attempt, state)
    return state.h, state.residual, jnp.maximum(state.steps, 0)
