"""A residual encoder with BatchNorm and a decoder written in NNX, swept over C."""

import flax.linen as nn
import jax
from flax import nnx
from sklearn.datasets import load_digits

import mmgen


class Residual(nn.Module):
    channels: int = 16

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.Conv(self.channels, (3, 3))(x)
        y = nn.relu(nn.BatchNorm(use_running_average=not train)(x))
        x = nn.max_pool(nn.relu(x + nn.Conv(self.channels, (3, 3))(y)), (2, 2), (2, 2))
        return nn.Dropout(0.2, deterministic=not train)(x.reshape(x.shape[0], -1))


class Mlp(nnx.Module):
    def __init__(self, latents: int, rngs: nnx.Rngs) -> None:
        self.hidden = nnx.Linear(latents, 64, rngs=rngs)
        self.output = nnx.Linear(64, 8 * 8, rngs=rngs)

    def __call__(self, z: jax.Array) -> jax.Array:
        return self.output(nnx.silu(self.hidden(z))).reshape(-1, 8, 8, 1)


class Decoder(nn.Module):
    """An NNX module is handed in inside a Linen one."""

    @nn.compact
    def __call__(self, z: jax.Array) -> jax.Array:
        return nnx.bridge.to_linen(Mlp, z.shape[-1])(z)


if __name__ == "__main__":
    digits = load_digits()
    x, y = digits.images / 16, digits.target
    networks = {"encoder": Residual(), "decoder": Decoder(), "latents": 8}
    models = mmgen.fit_grid("cmmva", x, y, test_share=0.2, C=[1, 100], epochs=40, **networks)
    for model in models:
        error, elbo = model.metrics["test_error"], model.metrics["test_elbo"]
        print(f"C={model.settings['C']:g}: test error {error:.1%}, ELBO {elbo:.1f}")
