import jax
import jax.numpy as jnp
import numpy as np

from mmgen.nets.precision import matmul, products_in


def test_a_reduced_product_rounds_its_operands_and_nothing_else(rng):
    x, kernel, cotangent = (np.float32(rng.normal(size=s)) for s in [(5, 70), (70, 9), (5, 9)])
    with products_in("bfloat16"):
        y, backward = jax.vjp(matmul, x, kernel)
    a, b, c = (array.astype(jnp.bfloat16).astype(float) for array in (x, kernel, cotangent))
    for ours, exact in zip((y, *backward(cotangent)), (a @ b, c @ b.T, a.T @ c), strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-5)
    np.testing.assert_allclose(matmul(x, kernel), x @ kernel, atol=1e-5)
