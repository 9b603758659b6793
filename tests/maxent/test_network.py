import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import stats

from mmgen import maxent


def layers_of(rng, sizes, ranges, scale=0.3):
    return [
        maxent.Layer(scale * rng.normal(size=(n, m)), 0.1 * rng.normal(size=m), data_range)
        for n, m, data_range in zip(sizes, sizes[1:], ranges, strict=False)
    ]


def test_a_reconstruction_encodes_to_the_same_code(rng):
    layers = layers_of(rng, (40, 10, 6, 3), ("unit", "positive", "unit"))
    code = maxent.encode(rng.uniform(0.2, 0.8, (5, 40)), layers)
    x, converged = jax.jit(maxent.decode)(code, layers)
    assert converged.sum() >= 2  # Random weights hand some examples down outside the range.
    np.testing.assert_allclose(maxent.encode(x, layers)[converged], code[converged], atol=1e-4)


def test_a_failure_in_any_layer_is_flagged_and_has_no_gradient(rng):
    layers = layers_of(rng, (40, 10, 3), ("unit", "real"))  # The top layer itself cannot fail.
    code = jnp.full((2, 3), 1e3)
    x, converged = maxent.decode(code, layers)
    assert not converged.any() and np.isfinite(x).all()
    gradient = jax.grad(lambda layers: maxent.decode(code, layers)[0].sum())(layers)
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradient))
    assert maxent.decode(code, layers, epsilon=1e-3)[1].all()


def test_the_gaussian_pbn_is_the_closed_form_density(rng, float64):
    layers = layers_of(rng, (6, 4, 2), ("real", "real"), scale=1)
    layers = [maxent.Layer(layer.weights, 0 * layer.bias, "real") for layer in layers]
    covariance = np.eye(2)
    for layer in reversed(layers):  # x = pinv(W)ᵀ z, plus unit noise in W's null space.
        inverse = np.linalg.pinv(layer.weights)
        noise = np.eye(len(layer.weights)) - layer.weights @ inverse
        covariance = inverse.T @ covariance @ inverse + noise
    x = rng.normal(size=(3, 6))
    expected = stats.multivariate_normal(cov=covariance).logpdf(x)
    np.testing.assert_allclose(maxent.log_likelihood(x, layers)[0], expected, 1e-9)


@pytest.mark.parametrize("data_range", ["unit", "positive"])
def test_the_density_integrates_to_about_one(rng, data_range):
    prior = stats.uniform() if data_range == "unit" else stats.halfnorm()
    x = prior.rvs((5000, 200), random_state=0)
    layers = []
    for size in (4, 2):  # Outputs a little wider than the next prior wants keep the weights tame.
        below = maxent.encode(x, layers) if layers else x
        weights = 1.3 * np.linalg.qr(rng.normal(size=(below.shape[1], size)))[0] / below.std()
        layers.append(
            maxent.Layer(weights, -below.mean(0) @ weights, "real" if layers else data_range)
        )
    log_p, converged = maxent.log_likelihood(x, layers)
    assert converged.all()
    assert np.exp(log_p - prior.logpdf(x).sum(-1)).mean() == pytest.approx(1, abs=0.06)


def test_the_density_counts_the_activations_jacobian(rng, float64):
    lower, upper = layers_of(rng, (9, 4, 2), ("real", "unit"))
    x = rng.normal(size=9)
    z = x @ lower.weights
    y = maxent.activation(z + lower.bias, "unit")
    jacobian = jax.jacobian(maxent.activation)(z + lower.bias, "unit")
    log_g = maxent.log_likelihood(y, [upper])[0] + np.linalg.slogdet(jacobian)[1]
    log_p0_z = stats.multivariate_normal(cov=lower.weights.T @ lower.weights).logpdf(z)
    expected = stats.norm.logpdf(x).sum() - log_p0_z + log_g
    assert maxent.log_likelihood(x, [lower, upper])[0] == pytest.approx(float(expected), 1e-9)


def test_outside_the_range_the_density_is_zero(rng):
    log_p, converged = maxent.log_likelihood(np.full(9, 1.5), layers_of(rng, (9, 2), ("unit",)))
    assert log_p == -np.inf and not converged


@pytest.mark.parametrize("likeness", [1e-3, 1e-4, 1e-5, 1e-8])
def test_nearly_equal_columns_give_the_float64_density_or_a_flag(rng, likeness):
    x, weights = rng.uniform(0.2, 0.8, (5, 30)), rng.normal(size=(30, 3))
    weights[:, 2] = weights[:, 1] + likeness * weights[:, 2]
    x, weights = x.astype(np.float32), weights.astype(np.float32)
    log_p, converged = maxent.log_likelihood(x, [maxent.Layer(weights, np.zeros(3), "real")])
    if likeness < 1e-7:
        assert not converged.any() and (log_p == -np.inf).all()
        return
    x, weights = x.astype(float), weights.astype(float)
    basis, triangle = np.linalg.qr(weights)
    log_p0_z = stats.norm.logpdf(x @ basis).sum(1) - np.linalg.slogdet(triangle)[1]
    expected = stats.norm.logpdf(x).sum(1) - log_p0_z + stats.norm.logpdf(x @ weights).sum(1)
    assert converged.all()
    np.testing.assert_allclose(log_p, expected, atol=1e-4 + 5e-7 / likeness)


@pytest.mark.slow
@pytest.mark.parametrize("features", [3, 66])
def test_the_densitys_derivatives_match_finite_differences(rng, float64, features):
    x, weights = rng.uniform(0.3, 0.7, (2, 90)), rng.normal(size=(90, features)) / 9

    @jax.jit
    def log_p(x, weights):
        return maxent.log_likelihood(x, [maxent.Layer(weights, np.zeros(features), "unit")])[0]

    check_grads(log_p, (x, weights), order=2, modes=["rev"], eps=1e-6, atol=1e-4, rtol=1e-4)


def test_the_densitys_gradient_keeps_no_copy_of_the_weights_for_each_example():
    def log_p(weights, x):
        return maxent.log_likelihood(x, [maxent.Layer(weights, np.zeros(48), "unit")])[0].sum()

    inputs = 128 * 128 * 3
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(inputs, 48), (50, inputs)]]
    memory = jax.jit(jax.grad(log_p)).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 15 * 4 * inputs * (48 + 50)


def test_a_scaled_layer_is_a_plain_one_in_other_units(rng, float64):
    lower, upper = layers_of(rng, (30, 6, 2), ("positive", "positive"))
    x, s = rng.uniform(0.2, 1.5, (4, 30)), 0.25
    scaled = [
        maxent.Layer(lower.weights, s * lower.bias, "positive", s),
        maxent.Layer(upper.weights / s, upper.bias, "positive", s),
    ]
    code = maxent.encode(x, [lower, upper])
    np.testing.assert_allclose(maxent.encode(s * x, scaled), code, 1e-9)
    plain = maxent.decode(code, [lower, upper], epsilon=0.1)[0]
    np.testing.assert_allclose(maxent.decode(code, scaled, epsilon=0.1)[0], s * plain, 1e-7)
    log_p = maxent.log_likelihood(x, [lower, upper])[0] - 30 * np.log(s)
    np.testing.assert_allclose(maxent.log_likelihood(s * x, scaled)[0], log_p, 1e-9)
