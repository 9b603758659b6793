import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import integrate, stats

from mmgen import losses
from mmgen.losses.softplus import softplus


def test_bernoulli_matches_optax(rng):
    logits, x = 5 * rng.normal(size=(2, 3, 4)), rng.uniform(size=(2, 3, 4))
    expected = -optax.sigmoid_binary_cross_entropy(jnp.asarray(logits), x)
    np.testing.assert_allclose(losses.bernoulli_log_likelihood(logits, x), expected.sum(-1), 1e-5)
    both_axes = losses.bernoulli_log_likelihood(logits, x, event_ndims=2)
    np.testing.assert_allclose(both_axes, expected.sum((1, 2)), 1e-5)


def test_bernoulli_is_finite_at_extreme_logits():
    logits, x = jnp.array([100.0, -100.0, 100.0, -100.0]), jnp.array([0.0, 1.0, 1.0, 0.0])
    value, gradient = jax.value_and_grad(losses.bernoulli_log_likelihood)(logits, x)
    assert value == pytest.approx(-200)
    np.testing.assert_allclose(gradient, [-1, 1, 0, 0], atol=1e-6)


def test_bernoulli_gradient_at_zero_logits():
    gradient = jax.grad(losses.bernoulli_log_likelihood)(jnp.zeros(2), jnp.array([0.0, 1.0]))
    np.testing.assert_allclose(gradient, [-0.5, 0.5])


def test_gaussian_matches_scipy_and_broadcasts(rng, float64):
    mean, log_var, x = rng.normal(size=(5, 1, 4)), rng.normal(size=4), rng.normal(size=(3, 4))
    expected = stats.norm.logpdf(x, mean, np.exp(log_var / 2)).sum(-1)
    np.testing.assert_allclose(losses.gaussian_log_likelihood(mean, log_var, x), expected, 1e-12)


@pytest.mark.parametrize(
    "log_likelihood",
    [
        losses.bernoulli_log_likelihood,
        lambda a, x, **options: losses.gaussian_log_likelihood(a, a, x, **options),
    ],
)
def test_missing_values_reach_neither_value_nor_gradient(log_likelihood):
    a, x = jnp.array([0.3, -1.0, 2.0]), jnp.array([0.5, jnp.nan, 1.0])
    seen = ~jnp.isnan(x)
    value, gradient = jax.value_and_grad(log_likelihood)(a, x, where=seen)
    expected, expected_gradient = jax.value_and_grad(log_likelihood)(a[seen], x[seen])
    assert value == pytest.approx(float(expected))
    np.testing.assert_allclose(gradient, np.insert(expected_gradient, 1, 0), 1e-6)


def test_kl_matches_quadrature(float64):
    q = stats.norm(0.7, np.exp(-0.6))
    expected, _ = integrate.quad(lambda z: q.pdf(z) * (q.logpdf(z) - stats.norm.logpdf(z)), -9, 9)
    assert losses.gaussian_kl(np.array([0.7]), np.array([-1.2])) == pytest.approx(expected, 1e-9)


def test_softplus_and_its_derivatives_hold_in_float32():
    x = np.float32([0, *np.linspace(-80, 80, 4001)])
    exact, slope = np.logaddexp(0, x.astype(float)), 1 / (1 + np.exp(-x.astype(float)))
    np.testing.assert_allclose(softplus(x), exact, 1e-6)
    np.testing.assert_allclose(jax.vmap(jax.grad(softplus))(x), slope, 1e-6)
    assert jax.grad(jax.grad(softplus))(0.0) == 0.25
