"""The gradients that train the baselines, against finite differences or a derivation by hand."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from experiments import mnist_conditional_va
from mmgen.data.sources import load_dataset
from mmgen.models.classifier import Hyper
from mmgen.models.dpbn import Pbn
from mmgen.models.rbm import Rbm
from mmgen.protocol import Batch

HYPER = Hyper(C=0.0, margin=1, temperature=0.5, prior_variance=1, weight_decay=0, num_examples=5)


def summed_loss(model, x, hyper=HYPER):
    batch = Batch(x, np.arange(len(x)) % 2, np.ones(len(x)))
    keys = jax.random.split(jax.random.key(1), len(x))
    return jax.jit(lambda params: model.loss(params, batch, keys, hyper)[0].sum())


def shaken_start(model, x, rng):
    """In float64, and away from any weight that starts at zero."""
    params = jax.jit(model.init)(jax.random.key(0), x)
    return jax.tree.map(lambda a: np.asarray(a) + 0.02 * rng.normal(size=a.shape), params)


def assert_matches_finite_differences(loss, params, gradient, parts, rng):
    for part in parts:
        values, unravel = ravel_pytree(params[part])
        direction = rng.normal(size=values.shape)
        ahead, behind = (
            loss(params | {part: unravel(values + step * direction)}) for step in (1e-6, -1e-6)
        )
        slope = ravel_pytree(gradient[part])[0] @ direction
        assert abs(slope) > 1e-3
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-6, 1e-5)


@pytest.mark.slow
def test_the_pbn(rng, float64):
    model, x = Pbn((4, 2), ("unit", "positive"), 2), rng.uniform(0.2, 0.8, (9, 7))
    params, loss = shaken_start(model, x, rng), summed_loss(model, x, HYPER._replace(C=2.0))
    assert_matches_finite_differences(loss, params, jax.grad(loss)(params), params, rng)


@pytest.mark.parametrize("index", [0, 1])
def test_the_rbms_gradient_is_contrastive_divergence(rng, float64, index):
    model, x = Rbm((4, 2), ("unit", "unit"), 2, trained_layer=index), rng.uniform(0.2, 0.8, (9, 7))
    params = shaken_start(model, x, rng)

    def ted(a):
        return -1 / np.expm1(-a) - 1 / a

    def hidden_of(visible, layer):
        a = visible @ params["encoder"][layer]["kernel"] + params["encoder"][layer]["bias"]
        return ted(a) if layer == "0" else a

    layer = f"{index}"
    visible, own = hidden_of(x, "0") if index else x, params["decoder"][layer]
    hidden = hidden_of(visible, layer)
    down = np.exp(own["log_scale"]) * hidden @ params["encoder"][layer]["kernel"].T
    echo = ted(down + own["bias"])
    expected = jax.tree.map(np.zeros_like, params)
    expected["encoder"][layer] = {
        "kernel": echo.T @ hidden_of(echo, layer) - visible.T @ hidden,
        "bias": np.sum(hidden_of(echo, layer) - hidden, 0),
    }
    expected["decoder"][layer] = {
        "log_scale": np.sum((echo - visible) * down),
        "bias": np.sum(echo - visible, 0),
    }
    gradient = jax.grad(summed_loss(model, x))(params)
    np.testing.assert_allclose(ravel_pytree(gradient)[0], ravel_pytree(expected)[0], atol=1e-8)


@pytest.fixture
def m2(bars):
    """The conditional VA, and a few inputs for it."""
    settings = replace(mnist_conditional_va.EXPERIMENT.fast, dataset=str(bars))
    data = load_dataset(settings.selection())
    (settings,) = settings.resolved(data)
    plan = settings.plan(data)
    return plan.stages[-1].model, plan.preprocessing(data.train.x[:5])


@pytest.mark.slow
def test_m2_trains_everything_but_its_base(rng, float64, m2):
    model, x = m2
    params, loss = shaken_start(model, x, rng), summed_loss(model, x, HYPER._replace(C=2.0))
    gradient = jax.grad(loss)(params)
    assert not ravel_pytree(gradient["base"])[0].any()
    assert_matches_finite_differences(loss, params, gradient, sorted(params.keys() - {"base"}), rng)
