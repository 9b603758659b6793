"""log(1 + exp(x)), several times faster on a CPU than through XLA's log1p."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_jvp
def softplus(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """In float32, log(1 + t) is the series of 2 artanh(s) for s = t / (2 + t), at most a third."""
    if x.dtype != jnp.float32:
        return jax.nn.softplus(x)
    t = jnp.exp(-abs(x))
    s = t / (2 + t)
    series = jnp.full_like(s, 2 / 13)
    for odd in range(11, 0, -2):
        series = series * (s * s) + 2 / odd
    # Ending in a select keeps XLA from handing all this to its library of sums, an op at a time.
    return jnp.where(x > 0, x + s * series, s * series)


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))
