"""bfloat16 for the operands of products, and float32 for their sums and for everything else."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

PRECISIONS = ("float32", "bfloat16")

_ALGORITHM = "BF16_BF16_F32"


def products_in(precision: str) -> AbstractContextManager[Any]:
    """Applies to products traced inside it, and their gradients, unless they name their own."""
    return jax.default_matmul_precision(_ALGORITHM) if precision == "bfloat16" else nullcontext()


def operand_type(x: Array) -> Any:
    """For a convolution, which cannot follow `products_in` by itself."""
    is_reduced = jax.default_matmul_precision.value == _ALGORITHM
    return jnp.bfloat16 if is_reduced else x.dtype
