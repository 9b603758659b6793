"""Damped Newton steps on the convex F(h) = Σ K(Wh) + ε |Wh|² / 2 - h·z, whose gradient is γ(h) - z.

W has orthonormal columns here. Examples share the loop and nothing else.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from mmgen.maxent import hessian
from mmgen.maxent.hessian import Vectors, Weights, product
from mmgen.maxent.priors import prior

_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 2.0**-30
_ROUNDING_ULPS = 4


class Point(NamedTuple):
    """F and its derivatives at h. `rounding` bounds the error of `objective`."""

    h: Vectors
    objective: Float[Array, " batch"]
    rounding: Float[Array, " batch"]
    gradient: Vectors
    slopes: Float[Array, "batch inputs"]
    residual: Float[Array, " batch"]


class Problem(NamedTuple):
    z: Vectors
    weights: Weights
    epsilon: Float[Array, ""]
    data_range: str

    def at(self, h: Vectors) -> Point:
        a = product("bm,nm->bn", h, self.weights)
        log_partition, mean, variance = prior(self.data_range).moments(a)
        x = mean + self.epsilon * a
        gradient = product("bn,nm->bm", x, self.weights) - self.z
        terms = jnp.sum(log_partition, -1), self.epsilon / 2 * jnp.sum(h * h, -1)
        # K is computed to an absolute accuracy near zero, and to a relative one elsewhere.
        size = jnp.sum(1 + abs(log_partition), -1) + terms[1] + jnp.sum(abs(h * self.z), -1)

        magnitude = abs(mean) + self.epsilon * abs(a)
        if self.data_range == "positive_exponential":
            # 1 - a cancels as x grows, so x itself is known only this much less precisely.
            magnitude *= jnp.clip(mean / 20, 1, 100)
        scale = product("bn,nm->bm", magnitude, abs(self.weights))
        return Point(
            h=h,
            objective=sum(terms) - jnp.sum(h * self.z, -1),
            rounding=_ROUNDING_ULPS * jnp.finfo(h.dtype).eps * size,
            gradient=gradient,
            slopes=variance + self.epsilon,
            residual=jnp.max(abs(gradient) / jnp.maximum(scale, jnp.finfo(h.dtype).tiny), -1),
        )

    def start(self) -> Vectors:
        """The root of the problem linearised at h = 0, where the Hessian is a multiple of I."""
        if self.data_range == "positive_exponential":  # That root may be outside a < 1.
            return jnp.zeros_like(self.z)
        _, mean, variance = prior(self.data_range).moments(jnp.zeros((), self.z.dtype))
        return (self.z - mean * self.weights.sum(0)) / (variance + self.epsilon)


class _State(NamedTuple):
    point: Point
    is_active: Bool[Array, " batch"]
    steps: Int[Array, " batch"]


def solve(
    problem: Problem, start: Vectors, is_wanted: Bool[Array, " batch"], tol: float, max_steps: int
) -> tuple[Vectors, Float[Array, " batch"], Int[Array, " batch"]]:
    """Each example's last iterate, its residual, and the steps that it took."""

    def newton_step(state: _State) -> _State:
        point = state.point
        direction = -hessian.solve(point.slopes, problem.weights, point.gradient)
        descent = jnp.sum(point.gradient * direction, -1)
        is_active = state.is_active & (descent < 0) & jnp.isfinite(descent)
        point, moved = _line_search(problem, point, direction, descent, is_active)
        steps = state.steps + moved
        return _State(point, moved & (point.residual > tol) & (steps < max_steps), steps)

    point = problem.at(start)
    is_active = is_wanted & (point.residual > tol) & (max_steps > 0)
    state = _State(point, is_active, jnp.zeros_like(is_active, int))
    state = lax.while_loop(lambda state: state.is_active.any(), newton_step, state)
    return state.point.h, state.point.residual, state.steps


def _line_search(
    problem: Problem,
    point: Point,
    direction: Vectors,
    descent: Float[Array, " batch"],
    is_active: Bool[Array, " batch"],
) -> tuple[Point, Bool[Array, " batch"]]:
    """Halves each example's step until F falls. Returns the new point, and who moved."""
    direction = jnp.where(is_active[:, None], direction, 0)

    def is_rejected(length: Array, trial: Point) -> Array:
        allowed = point.objective + _SUFFICIENT_DECREASE * length * descent + point.rounding
        is_good = (trial.objective <= allowed) & jnp.isfinite(trial.objective + trial.residual)
        return (length > 0) & ~is_good

    def attempt(state: tuple[Array, Array, Point]) -> tuple[Array, Array, Point]:
        length, rejected, _ = state
        length = jnp.where(rejected, jnp.where(length > _SHORTEST_STEP, length / 2, 0), length)
        trial = problem.at(point.h + length[:, None] * direction)
        return length, is_rejected(length, trial), trial

    # Entering as if a double step had been rejected keeps a single copy of `at` in the loop.
    state = (2 * is_active.astype(descent.dtype), is_active, point)
    length, _, trial = lax.while_loop(lambda state: state[1].any(), attempt, state)
    return trial, length > 0
