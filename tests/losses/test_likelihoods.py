import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads
from scipy import integrate, special, stats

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


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn])
def test_narrow_logits_are_computed_in_float32(dtype):
    logits, x = jnp.full(784, 6, dtype), jnp.ones(784, dtype)
    value, gradient = jax.value_and_grad(losses.bernoulli_log_likelihood)(logits, x)
    assert value == pytest.approx(-784 * np.log1p(np.exp(-6)), 1e-5)
    np.testing.assert_allclose(gradient.astype(float), special.expit(-6), 0.25)


def test_bernoulli_takes_infinite_logits():
    logits, x = jnp.array([-jnp.inf, jnp.inf]), jnp.array([0.0, 1.0])
    value_and_gradient = jax.value_and_grad(losses.bernoulli_log_likelihood)
    for values, expected, expected_gradient in [(x, 0, [0, 0]), (1 - x, -np.inf, [1, -1])]:
        value, gradient = value_and_gradient(logits, values)
        assert value == expected and gradient.tolist() == expected_gradient
    np.testing.assert_array_equal(jax.jacfwd(losses.bernoulli_log_likelihood)(logits, x), 0)


def test_bernoulli_derivatives_in_both_arguments(rng, float64):
    check_grads(losses.bernoulli_log_likelihood, (rng.normal(size=3), rng.uniform(size=3)), 2)


def test_whole_numbers_do_not_wrap_round():
    value = losses.gaussian_log_likelihood(np.uint8([200]), np.uint8([2]), np.uint8([10]))
    assert value == pytest.approx(stats.norm.logpdf(10, 200, np.e))


def test_categorical_matches_scipy_and_broadcasts(rng):
    logits, x = rng.normal(size=(2, 3, 4)), rng.integers(0, 4, (5, 2, 3))
    expected = np.sum(special.log_softmax(logits, -1) * np.eye(4)[x], -1)
    for event_ndims, axes in enumerate([(), (2,), (1, 2)]):
        ours = losses.categorical_log_likelihood(logits, x, event_ndims=event_ndims)
        np.testing.assert_allclose(ours, expected.sum(axes), 1e-5)


def test_absent_categories_and_missing_values_leave_the_gradient_finite():
    logits = jnp.array([[0, 0, -jnp.inf], [jnp.nan, 0, 0], [-jnp.inf] * 3])
    value, gradient = jax.value_and_grad(losses.categorical_log_likelihood)(
        logits, jnp.array([1, -1, 0]), where=jnp.array([True, False, False])
    )
    assert value == pytest.approx(np.log(0.5))
    np.testing.assert_allclose(gradient, [[-0.5, 0.5, 0], [0, 0, 0], [0, 0, 0]])


def test_a_category_out_of_range_gives_nan_and_an_absent_one_is_impossible():
    logits, x = jnp.array([0, -jnp.inf]), jnp.array([-1, 0, 1, 2])
    values = losses.categorical_log_likelihood(logits, x, event_ndims=0)
    np.testing.assert_array_equal(values, [np.nan, 0, -np.inf, np.nan])
