"""Several MaxEnt layers: the forward pass, the D-PBN decoder and the PBN's density."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from mmgen.maxent.hessian import cholesky, hessians, product
from mmgen.maxent.inversion import solve_layer
from mmgen.maxent.priors import activation, activation_slope, log_partition, prior


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layer:
    """Computes x @ weights + bias from an x in `data_range`.

    The activation between two layers is that of the second one's range. The last layer is linear.
    """

    weights: Float[Array, "inputs features"]
    bias: Float[Array, " features"]
    data_range: str = dataclasses.field(metadata={"static": True})


def encode(
    x: Float[ArrayLike, "*batch inputs"], layers: Sequence[Layer]
) -> Float[Array, "*batch features"]:
    """The code: z₁ = x W₁ + b₁, z₂ = λ(z₁) W₂ + b₂, and so on."""
    z = product("...n,nm->...m", x, layers[0].weights) + layers[0].bias
    return encode(activation(z, layers[1].data_range), layers[1:]) if layers[1:] else z


def decode(
    code: Float[ArrayLike, "*batch features"],
    layers: Sequence[Layer],
    *,
    epsilon: Float[ArrayLike, ""] = 0.0,
) -> tuple[Float[Array, "*batch inputs"], Bool[Array, "*batch"]]:
    """The reconstruction, by one solve per layer, and whether every solve converged.

    Each layer hands W h down as the output of the one below, so no activation is inverted. A failed
    example is finite and has zero gradient. With `epsilon` above zero, every solve has a root.

    >>> layers = [Layer(jnp.array([[1.0], [1.0]]), jnp.zeros(1), "unit")]
    >>> x, converged = decode(encode(jnp.array([0.6, 0.9]), layers), layers)
    >>> print(x.round(4), converged)
    [0.75 0.75] True
    """
    a = jnp.asarray(code)
    converged = jnp.ones(a.shape[:-1], bool)
    for layer in reversed(layers):
        # NaN keeps an example that has failed out of the solves below, where it could take long.
        z = jnp.where(converged[..., None], a - layer.bias, jnp.nan)
        a, solution = solve_layer(z, layer.weights, layer.data_range, epsilon)
        converged = solution.converged
    return activation(a, layers[0].data_range), converged


def log_likelihood(
    x: Float[ArrayLike, "*batch inputs"], layers: Sequence[Layer]
) -> tuple[Float[Array, "*batch"], Bool[Array, "*batch"]]:
    """log p(x) under the projected belief network, and whether every solve converged.

    Layer by layer, log p(x) = log p₀(x) - log p₀(z) + log g(z). Here p₀ is the prior, p₀(z) is its
    saddle-point approximation, and g is the density of the next layer, or at the top a standard
    normal for the code. It integrates to less than one where g has mass on z that no x can give.
    Outside the range, or where a solve fails, the result is -∞ and has zero gradient.
    """
    layer, x = layers[0], jnp.asarray(x)
    p0 = prior(layer.data_range)
    is_inside = ((p0.lower <= x) & (x <= p0.upper)).all(-1)
    x = jnp.where(is_inside[..., None], x, 0.5)
    z = product("...n,nm->...m", x, layer.weights)
    a, solution = solve_layer(z, layer.weights, layer.data_range)
    converged = is_inside & solution.converged

    slopes = activation_slope(a, layer.data_range).reshape(-1, x.shape[-1])
    factors = cholesky(hessians(layer.weights, len(slopes))(slopes.T))
    half_log_det = jnp.log(jnp.linalg.diagonal(factors) * math.sqrt(2 * math.pi)).sum(-1)
    log_p0_z = (
        log_partition(a, layer.data_range).sum(-1)
        - jnp.sum(solution.h * z, -1)
        - half_log_det.reshape(x.shape[:-1])
    )

    out = z + layer.bias
    if layers[1:]:
        log_g, above = log_likelihood(activation(out, layers[1].data_range), layers[1:])
        log_g += jnp.log(activation_slope(out, layers[1].data_range)).sum(-1)
        converged &= above
    else:
        log_g = prior("real").log_density(out).sum(-1)
    return jnp.where(converged, p0.log_density(x).sum(-1) - log_p0_z + log_g, -jnp.inf), converged
