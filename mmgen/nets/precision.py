"""bfloat16 for the operands of products, and float32 for their sums and for everything else."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

PRECISIONS = ("float32", "bfloat16")

_ALGORITHM = "BF16_BF16_F32"

_product = partial(jnp.einsum, precision="default", preferred_element_type=jnp.float32)


def products_in(precision: str) -> AbstractContextManager[Any]:
    """Applies to products traced inside it, and their gradients, unless they name their own."""
    return jax.default_matmul_precision(_ALGORITHM) if precision == "bfloat16" else nullcontext()


def operand_type(x: Array) -> Any:
    """For a convolution, which cannot follow `products_in` by itself."""
    is_reduced = jax.default_matmul_precision.value == _ALGORITHM
    return jnp.bfloat16 if is_reduced else x.dtype


def matmul(
    x: Float[Array, "batch inputs"], kernel: Float[Array, "inputs units"]
) -> Float[Array, "batch units"]:
    """For a dense layer. XLA's CPU backend ignores `products_in`, but is faster on casts."""
    return x @ kernel if operand_type(x) == x.dtype else _reduced_matmul(x, kernel)


@jax.custom_vjp
def _reduced_matmul(x: Array, kernel: Array) -> Array:
    return _forward(x, kernel)[0]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return _product("bi,io->bo", x, kernel), (x, kernel)


def _backward(operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    """Autodiff's would multiply the cotangent in float32."""
    (x, kernel), cotangent = operands, cotangent.astype(jnp.bfloat16)
    transposed = jax.lax.optimization_barrier(x.T)  # The fast kernels take no transposed left side.
    return _product("bo,io->bi", cotangent, kernel), _product("ib,bo->io", transposed, cotangent)


_reduced_matmul.defvjp(_forward, _backward)
