import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments import mnist_dpbn
from mmgen.models.classifier import Hyper
from mmgen.models.dpbn import Dpbn, Pbn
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


def test_the_pbn_leaves_failed_examples_out_of_its_log_likelihood(rng):
    model, x = Pbn((2,), ("unit",), 2), rng.uniform(0.2, 0.8, (4, 6))
    params = jax.jit(model.init)(KEY, x)
    x[0] = 1.5
    batch, keys = Batch(x, np.zeros(4, int), np.ones(4)), jax.random.split(KEY, 4)
    metric = model.loss(params, batch, keys, Hyper(0.0, 1, 0, 1, 0, 4))[1]["log_likelihood"]
    assert metric.where.tolist() == [False, True, True, True]
    np.testing.assert_allclose(metric.values[1:], model.log_likelihood(params, x, keys, 1)[1:])


def test_a_few_large_images_take_memory_in_proportion(rng):
    model = Dpbn((24,), ("unit",), 2)
    x = rng.uniform(0.1, 0.9, (20, 128, 128, 3)).astype(np.float32)
    init = jax.jit(model.init).lower(KEY, x).compile()
    assert init.memory_analysis().temp_size_in_bytes < 20 * x.nbytes
    assert np.linalg.cond(init(KEY, x)["encoder"]["0"]["kernel"]) < 1.01


@pytest.mark.slow
@pytest.mark.computes
def test_dpbn_reconstructs_digits_better_than_the_tied_auto_encoder(train, tmp_path):
    flags = "--dataset=mnist_5k", "--model=dpbn,aec", "--epochs=40", "--C=1"
    results = train(mnist_dpbn, tmp_path, *flags)
    mse = {result["run"].split("-")[0]: result["test_mse"] for result in results}
    assert mse["dpbn"] < 0.75 * mse["aec"]
