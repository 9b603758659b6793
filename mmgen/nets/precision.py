"""The precision of products. Their sums, and everything else, are always in float32."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_ALGORITHM = "BF16_BF16_F32"
# Left to itself, JAX rounds float32 operands to 11 bits on a GPU and to 8 on a TPU.
PRECISIONS = {"float32": "highest", "tensorfloat32": "high", "bfloat16": _ALGORITHM}

_product = partial(jnp.einsum, precision="default", preferred_element_type=jnp.float32)


def products_in(precision: str) -> AbstractContextManager[Any]:
    """Applies to products traced inside it, and their gradients, unless they name their own."""
    return jax.default_matmul_precision(PRECISIONS[precision])


def in_operand_type(conv: Callable[[Array, Array], Array], x: Array, kernel: Array) -> Array:
    """`conv(x, kernel)`. A convolution cannot follow `products_in` to bfloat16 by itself."""
    if not _is_reduced():
        return conv(x, kernel)
    with jax.default_matmul_precision("default"):
        return conv(x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)).astype(x.dtype)


def matmul(
    x: Float[Array, "batch inputs"], kernel: Float[Array, "inputs units"]
) -> Float[Array, "batch units"]:
    """For a dense layer. XLA's CPU backend ignores `products_in`, but is faster on casts."""
    product = _reduced_matmul if _is_reduced() else jnp.matmul
    # On a CPU, XLA takes twice as long over one row as over two, and an export may be given one.
    if x.shape[0] == 1 or jax.export.is_symbolic_dim(x.shape[0]):
        return product(jnp.pad(x, [(0, 1), (0, 0)]), kernel)[:-1]
    return product(x, kernel)


def _is_reduced() -> bool:
    return jax.default_matmul_precision.value == _ALGORITHM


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
