"""The four priors tilted by exp(a x): their log-partition K, mean λ = K' and variance λ'.

The textbook formulas cancel, for the truncated Gaussian below a = -3 and for the uniform prior near
zero. These hold to a few units in the last place everywhere, in float32 and in float64.
"""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import Chebyshev, Polynomial

Values = Float[Array, "*shape"]

_MILLS_CENTRE = 3.0


class Moments(NamedTuple):
    """A tilted prior's K(a) and its first two derivatives, for each a.

    Attributes:
        log_partition: K(a) = log E[exp(a x)] under the prior itself.
        mean: λ(a), the activation.
        variance: λ'(a), its slope.
    """

    log_partition: Values
    mean: Values
    variance: Values


def gaussian(a: Values) -> Moments:
    """A tilt moves the standard normal, and leaves its shape alone."""
    return Moments(a * a / 2, a, jnp.ones_like(a))


def exponential(a: Values) -> Moments:
    """Every moment is infinite from a = 1 up."""
    mean = jnp.where(a >= 1, jnp.inf, 1 / jnp.where(a >= 1, 1, 1 - a))
    return Moments(-jnp.log1p(-jnp.minimum(a, 1)), mean, mean * mean)


def uniform(a: Values) -> Moments:
    """A power series for |a| < 1, and elsewhere closed forms in exp(-|a|)."""
    is_near = jnp.abs(a) < 1
    near, t = jnp.where(is_near, a, 0), jnp.where(is_near, 1, jnp.abs(a))
    series = _uniform_series(12 if a.dtype == jnp.float64 else 5)
    powers = 2 * np.arange(1, len(series) + 1)

    # Each moment has a division of its own: XLA would write a shared one out to memory.
    decay = jnp.exp(-t)
    rest = 1 - decay
    lower_mean = (rest - t * decay) / (t * rest)
    variance = (rest**2 - t * (t * decay)) / (t * rest) ** 2
    return Moments(
        jnp.where(
            is_near,
            near / 2 + near**2 * _horner(series / powers, near**2),
            jnp.maximum(a, 0) + jnp.log(rest / t),
        ),
        jnp.where(
            is_near,
            0.5 + near * _horner(series, near**2),
            jnp.where(a < 0, lower_mean, 1 - lower_mean),
        ),
        jnp.where(is_near, _horner(series * (powers - 1), near**2), variance),
    )


def truncated_gaussian(a: Values) -> Moments:
    """Everything follows from Laplace's continued fraction for Mills' ratio at t = |a|.

    Φ(-t) / φ(t) = 1 / (t + λ(-t)), where λ(-t) = 1 / (t + tail) and tail = 2 / (t + 3 / (t + …)).
    """
    is_negative = a < 0
    t = jnp.where(is_negative, -a, a)
    shrink = 1 / (t + _MILLS_CENTRE)
    fit = _tail_polynomial(26 if a.dtype == jnp.float64 else 10)
    tail = shrink * _horner(fit, 1 - 2 * _MILLS_CENTRE * shrink)
    lower_mean = 1 / (t + tail)
    mills = 1 / (t + lower_mean)

    density = jnp.exp(-t * t / 2) / math.sqrt(2 * math.pi)
    mass = 1 - density * mills
    hazard = density / mass
    return Moments(
        jnp.where(is_negative, 0, t * t / 2)
        + jnp.log(jnp.where(is_negative, mills * math.sqrt(2 / math.pi), 2 * mass)),
        jnp.where(is_negative, lower_mean, t + hazard),
        jnp.where(is_negative, lower_mean * (tail - lower_mean), 1 - hazard * (t + hazard)),
    )


@cache
def _uniform_series(terms: int) -> np.ndarray:
    """B₂ₖ / (2k)! for k from 1: λ(a) is 1/2 plus these times the odd powers of a."""
    scaled = [Fraction(1)]
    for n in range(1, 2 * terms + 1):
        terms_before = (b / math.factorial(n + 1 - k) for k, b in enumerate(scaled))
        scaled.append(-sum(terms_before, Fraction(0)))
    return np.array(scaled[2::2], float)


@cache
def _tail_polynomial(degree: int) -> np.ndarray:
    """(t + 3) · tail(t) as a polynomial in (t - 3) / (t + 3), which is smooth for all t ≥ 0."""

    def scaled_tail(u: float) -> float:
        t = _MILLS_CENTRE * (1 + u) / (1 - u)
        if t < 1:  # The fraction converges slowly here, and the closed form does not yet cancel.
            mills = math.sqrt(math.pi / 2) * math.exp(t * t / 2) * math.erfc(t / math.sqrt(2))
            return (t + _MILLS_CENTRE) * (1 / (1 / mills - t) - t)
        tail = 0.0
        for numerator in range(500, 1, -1):
            tail = numerator / (t + tail)
        return (t + _MILLS_CENTRE) * tail

    return Chebyshev.interpolate(np.vectorize(scaled_tail), degree).convert(kind=Polynomial).coef


def _horner(coefficients: np.ndarray, x: Values) -> Values:
    *lower, total = coefficients.tolist()
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total
