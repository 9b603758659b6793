import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mmgen.models.classifier import Hyper
from mmgen.models.dpbn import Dpbn
from mmgen.protocol import Batch

KEY = jax.random.key(0)


@pytest.mark.parametrize("inputs", [8, 5000])
def test_on_real_data_one_layer_starts_as_least_squares(rng, inputs):
    x = (rng.normal(size=(50, inputs)) * 0.9 ** np.arange(50)[:, None] + 2).astype(np.float32)
    model = Dpbn((3,), ("real",), 2)
    left, values, right = np.linalg.svd(x, full_matrices=False)
    expected = left[:, :3] * values[:3] @ right[:3]
    np.testing.assert_allclose(model.reconstruct(model.init(KEY, x), x), expected, atol=0.01)


def test_when_every_example_fails_the_error_is_not_zero_but_the_efficiency_is(rng):
    model, x = Dpbn((4, 2), ("positive", "positive"), 2), rng.uniform(1, 2, (6, 10))
    params = jax.jit(model.init)(KEY, x)
    # Positive x and weights give positive z₁, and the top layer hands down z₁ of mixed sign.
    params["encoder"]["0"] = {
        "kernel": jnp.abs(params["encoder"]["0"]["kernel"]),
        "bias": jnp.zeros(4),
    }
    params["encoder"]["1"]["kernel"] = jnp.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    batch, keys = Batch(x, jnp.zeros(6, int), jnp.ones(6)), jax.random.split(KEY, 6)

    @jax.jit
    def train(epsilon):
        def loss(params):
            values, metrics = model.loss(params, batch, keys, Hyper(0.0, 1, 0, 1, 0, 6, epsilon))
            return values.sum(), metrics

        return jax.grad(loss, has_aux=True)(params)

    gradient, trained = train(0.0)
    evaluated = jax.jit(model.evaluate)(params, batch, keys)
    for metrics in (trained, evaluated):
        assert not metrics["sampling_efficiency"].any()
        assert (metrics["mse"] > 0.01).all() and np.isfinite(metrics["mse"]).all()
    assert not gradient["encoder"]["0"]["kernel"].any()
    gradient, relaxed = train(1e-3)
    assert relaxed["sampling_efficiency"].all() and gradient["encoder"]["0"]["kernel"].any()
    np.testing.assert_allclose(evaluated["mse"], relaxed["mse"], 1e-3)
