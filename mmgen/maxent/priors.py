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

    With a `scale` s this is s λ(a / s), which on "positive" tends to ReLU as s shrinks.

    >>> print(activation(jnp.array([0.0, 20.0]), "unit").round(4))
    [0.5  0.95]
    """
    return _mean(_floating(a) / scale, data_range) * scale


def activation_slope(
    a: Float[ArrayLike, "*shape"], data_range: str, *, scale: Float[ArrayLike, "..."] = 1.0
) -> Float[Array, "*shape"]:
    """The derivative of `activation`: the variance of the tilted prior."""
    return prior(data_range).moments(_floating(a) / scale).variance


def log_partition(a: Float[ArrayLike, "*shape"], data_range: str) -> Float[Array, "*shape"]:
    """K(a) = log E[exp(a x)] under the range's prior. Its derivative is `activation`.

    >>> print(log_partition(2.0, "real"))
    2.0
    """
    return _log_partition(_floating(a), data_range)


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


def _floating(a: ArrayLike) -> Array:
    return jnp.asarray(a, jnp.promote_types(jnp.result_type(a, float), jnp.float32))
