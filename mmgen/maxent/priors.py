"""The MaxEnt prior of each data range, and its activation function."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from mmgen.maxent import tilted


class Prior(NamedTuple):
    """A density for each value of x, between `lower` and `upper`.

    Attributes:
        moments: K, λ and λ' of the density tilted by exp(a x), as a function of a.
        log_density: log p₀(x), for an x in the range.
        lower: The least x.
        upper: The greatest x.
        magnitude: The size against which the rounding of x is judged, unless that is x itself.
        has_wall: Whether the moments turn infinite at a finite tilt, which a solver must not near.
    """

    moments: Callable[[Array], tilted.Moments]
    log_density: Callable[[Array], Array]
    lower: float
    upper: float
    magnitude: Callable[[Array], Array] | None = None
    has_wall: bool = False


def _standard_normal(x: Array) -> Array:
    return -0.5 * (x * x + math.log(2 * math.pi))


def _cancelled(x: Array) -> Array:
    """Under the exponential prior 1 - a cancels, so a large x is known less precisely."""
    return x * jnp.clip(x / 20, 1, 100)


_PRIORS = {
    "real": Prior(tilted.gaussian, _standard_normal, -math.inf, math.inf, jnp.abs),
    "positive": Prior(
        tilted.truncated_gaussian, lambda x: _standard_normal(x) + math.log(2), 0, math.inf
    ),
    "unit": Prior(tilted.uniform, jnp.zeros_like, 0, 1),
    "positive_exponential": Prior(
        tilted.exponential, jnp.negative, 0, math.inf, _cancelled, has_wall=True
    ),
}
DATA_RANGES = tuple(_PRIORS)


def prior(data_range: str) -> Prior:
    """The prior that one of `DATA_RANGES` names. Any other name is a ValueError."""
    if data_range not in _PRIORS:
        raise ValueError(f"data_range must be one of {', '.join(_PRIORS)}, not {data_range!r}.")
    return _PRIORS[data_range]


def activation(
    a: Float[ArrayLike, "*shape"], data_range: str, *, scale: Float[ArrayLike, "..."] = 1.0
) -> Float[Array, "*shape"]:
    """λ(a), the mean of the range's prior tilted by exp(a x).

    | `data_range`           | x in   | λ(a)                          |
    |------------------------|--------|-------------------------------|
    | "real"                 | ℝ      | a                             |
    | "positive"             | (0, ∞) | a + φ(a) / Φ(a)               |
    | "unit"                 | (0, 1) | 1 / (1 - exp(-a)) - 1 / a     |
    | "positive_exponential" | (0, ∞) | 1 / (1 - a), and ∞ from a = 1 |

    Args:
        a: The tilts.
        data_range: One of `DATA_RANGES`.
        scale: An s that gives s λ(a / s), which on "positive" tends to ReLU as s shrinks.

    Returns:
        A value inside the range for each tilt.

    Examples:
        >>> print(activation(jnp.array([0.0, 20.0]), "unit").round(4))
        [0.5  0.95]

    References:
        Baggenstoss, "Maximum Entropy Auto-Encoding", 2021. https://arxiv.org/abs/2104.07448
    """
    a, scale = jnp.broadcast_arrays(*floating(a, scale))
    return _mean(a / scale, data_range) * scale


def activation_slope(
    a: Float[ArrayLike, "*shape"], data_range: str, *, scale: Float[ArrayLike, "..."] = 1.0
) -> Float[Array, "*shape"]:
    """λ'(a), the derivative of `activation`.

    Args:
        a: The tilts.
        data_range: One of `DATA_RANGES`.
        scale: As in `activation`.

    Returns:
        The variance of the prior under each tilt a / scale.

    Examples:
        >>> print(f"{activation_slope(0.0, 'unit'):.4f}")
        0.0833

    References:
        Baggenstoss, "Maximum Entropy Auto-Encoding", 2021. https://arxiv.org/abs/2104.07448
    """
    a, scale = jnp.broadcast_arrays(*floating(a, scale))
    return prior(data_range).moments(a / scale).variance


def log_partition(a: Float[ArrayLike, "*shape"], data_range: str) -> Float[Array, "*shape"]:
    """K(a) = log E[exp(a x)] under the range's prior. Its derivative is `activation`.

    Args:
        a: The tilts.
        data_range: One of `DATA_RANGES`.

    Returns:
        K for each tilt, not summed.

    Examples:
        >>> print(log_partition(2.0, "real"))
        2.0

    References:
        Baggenstoss, "Maximum Entropy Auto-Encoding", 2021. https://arxiv.org/abs/2104.07448
    """
    return _log_partition(*floating(a), data_range)


def floating(*arrays: ArrayLike) -> tuple[Array, ...]:
    """The arrays in one type: float64 if any of them is, and otherwise float32."""
    # Python numbers follow the arrays beside them, and decide only where there is none.
    deciding = [array for array in arrays if not jax.typeof(array).weak_type] or arrays
    is_double = any(jnp.result_type(array) == jnp.float64 for array in deciding)
    return tuple(jnp.asarray(array, jnp.float64 if is_double else jnp.float32) for array in arrays)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _mean(a: Array, data_range: str) -> Array:
    return prior(data_range).moments(a).mean


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _log_partition(a: Array, data_range: str) -> Array:
    value = prior(data_range).moments(a).log_partition
    if data_range != "positive":
        return value
    # The solver needs only absolute accuracy near K(0) = 0. Callers get relative accuracy too.
    return jnp.where(abs(a) < 1, a * a / 2 + jnp.log1p(jax.lax.erf(a / math.sqrt(2))), value)


_mean.defjvp(lambda r, a, da: (_mean(a[0], r), activation_slope(a[0], r) * da[0]))
_log_partition.defjvp(lambda r, a, da: (_log_partition(a[0], r), _mean(a[0], r) * da[0]))
