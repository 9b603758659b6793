"""γ⁻¹ as a layer: a decoder with no weights of its own, trained through the solve."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits

from mmgen import maxent


class Bottleneck(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weights = self.param("weights", nn.initializers.orthogonal(), (x.shape[-1], self.features))
        rebuilt, _ = maxent.reconstruct(x @ weights, weights, "unit")
        return rebuilt


x = 0.02 + 0.96 * load_digits().data[:256] / 16  # Strictly inside the range.
layer, optimizer = Bottleneck(8), optax.adam(2e-2)


def step(state: tuple, _: None) -> tuple[tuple, jax.Array]:
    params, moments = state
    mse, grads = jax.value_and_grad(lambda p: jnp.mean((layer.apply(p, x) - x) ** 2))(params)
    updates, moments = optimizer.update(grads, moments)
    return (optax.apply_updates(params, updates), moments), mse


params = jax.jit(layer.init)(jax.random.key(0), x)
_, errors = jax.lax.scan(step, (params, optimizer.init(params)), length=100)
print(f"MSE {errors[0]:.4f} at first, and {errors[-1]:.4f} at last")
