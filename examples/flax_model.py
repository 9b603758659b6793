"""The ELBO and the hinge in a Flax model of your own."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_digits

from mmgen import losses


class Vae(nn.Module):
    @nn.compact
    def __call__(self, key: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        hidden = nn.silu(nn.Dense(128)(x))
        mean, log_var = jnp.split(nn.Dense(2 * 8)(hidden), 2, axis=-1)
        decoder = nn.Sequential([nn.Dense(128), nn.silu, nn.Dense(x.shape[-1])])
        decoder(mean)  # Makes its weights here, since `elbo` maps it over draws of z.
        elbo = losses.elbo(
            key, lambda z: losses.bernoulli_log_likelihood(decoder(z), x), mean, log_var
        )
        return elbo, nn.Dense(10)(hidden)


pixels, labels = load_digits(return_X_y=True)
x, y, x_test, y_test = pixels[:1500] / 16, labels[:1500], pixels[1500:] / 16, labels[1500:]
vae, optimizer, key = Vae(), optax.adam(1e-2), jax.random.key(0)


def objective(params: dict, key: jax.Array) -> jax.Array:
    elbo, scores = vae.apply(params, key, x)
    return jnp.mean(-elbo + 10 * losses.hinge_loss(scores, y))


def step(state: tuple, key: jax.Array) -> tuple[tuple, None]:
    params, moments = state
    updates, moments = optimizer.update(jax.grad(objective)(params, key), moments)
    return (optax.apply_updates(params, updates), moments), None


params = vae.init(key, key, x)
(params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), jax.random.split(key, 200))
elbo, scores = vae.apply(params, key, x_test)
error = jnp.mean(scores.argmax(-1) != y_test)
print(f"Test ELBO {elbo.mean():.1f}, error {error:.1%}")
