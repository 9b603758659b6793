"""With p(x|z) = N(x | z, 1), the ELBO, its gradient and log p(x) have closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec
from scipy import stats

from mmgen import losses

KEY = jax.random.key(0)
X = jnp.array([1.0, -0.5])
MEAN, LOG_VAR = jnp.array([0.2, 0.4]), jnp.array([-0.5, -0.2])


def log_likelihood(z):
    return losses.gaussian_log_likelihood(z, 0.0, X)


def exact_elbo(mean, log_var, kl_weight):
    fit = -0.5 * jnp.sum(jnp.log(2 * jnp.pi) + (X - mean) ** 2 + jnp.exp(log_var))
    return fit - kl_weight * 0.5 * jnp.sum(mean**2 + jnp.exp(log_var) - 1 - log_var)


@pytest.mark.parametrize("estimator", ["reparameterized", "score_function"])
@pytest.mark.parametrize("analytic_kl", [True, False])
@pytest.mark.parametrize("num_samples", [1, 3])
def test_value_and_gradient_are_unbiased(estimator, analytic_kl, num_samples):
    def estimate(mean, log_var):
        copies = jnp.broadcast_to(mean, (300_000, 2))
        options = {"estimator": estimator, "analytic_kl": analytic_kl, "num_samples": num_samples}
        return losses.elbo(KEY, log_likelihood, copies, log_var, kl_weight=2.0, **options).mean()

    value, gradient = jax.jit(jax.value_and_grad(estimate, (0, 1)))(MEAN, LOG_VAR)
    expected, expected_gradient = jax.value_and_grad(exact_elbo, (0, 1))(MEAN, LOG_VAR, 2.0)
    assert value == pytest.approx(float(expected), abs=0.01)
    np.testing.assert_allclose(gradient, expected_gradient, atol=0.04)


def test_importance_sampling_reaches_the_evidence():
    estimate = losses.importance_log_likelihood(
        KEY, log_likelihood, MEAN, LOG_VAR, num_samples=50_000
    )
    assert estimate == pytest.approx(stats.norm.logpdf(X, 0, np.sqrt(2)).sum(), abs=0.02)


def test_an_unsummed_likelihood_is_an_error():
    with pytest.raises(ValueError, match="one value per example"):
        losses.elbo(KEY, lambda z: jnp.zeros((4, 4, 4)), jnp.zeros((4, 2)), jnp.zeros((4, 2)))


def test_an_unknown_estimator_is_an_error():
    with pytest.raises(ValueError, match="reinforce"):
        losses.elbo(KEY, log_likelihood, MEAN, LOG_VAR, estimator="reinforce")


def test_both_kinds_of_key_give_the_same_draws():
    values = [
        losses.elbo(key, log_likelihood, MEAN, LOG_VAR) for key in (KEY, jax.random.PRNGKey(0))
    ]
    assert values[0] == values[1]


def test_with_a_key_per_example_the_result_ignores_how_the_batch_is_divided(rng):
    keys, mean = jax.random.split(KEY, 4), jnp.asarray(rng.normal(size=(4, 2)))

    def elbo(keys, mean):
        return losses.elbo(keys, log_likelihood, mean, LOG_VAR, num_samples=2)

    mesh, rows = jax.sharding.Mesh(jax.devices(), "d"), PartitionSpec("d")
    for divided in (
        jax.vmap(elbo)(keys, mean),
        jax.pmap(elbo)(keys.reshape(2, 2), mean.reshape(2, 2, 2)),
        jax.shard_map(elbo, mesh=mesh, in_specs=rows, out_specs=rows)(keys, mean),
    ):
        np.testing.assert_allclose(np.ravel(divided), elbo(keys, mean), 1e-5)
