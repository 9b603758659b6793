"""The type in which a loss is computed."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float


def at_least_float32(values: ArrayLike) -> Float[Array, "..."]:
    """Widens whole numbers, which would wrap round, and narrow floats, which would cancel."""
    is_wide = jnp.result_type(*jax.tree.leaves(values)) in (jnp.float32, jnp.float64)
    return jnp.asarray(values, None if is_wide else jnp.float32)
