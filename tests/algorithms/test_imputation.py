"""On a linear Gaussian VAE, the best imputation is the conditional mean, in closed form."""

import jax
import jax.numpy as jnp
import numpy as np

from mmgen import losses
from mmgen.algorithms.imputation import Vae, impute_by_chain, impute_by_fitting

LOADINGS = np.random.default_rng(0).normal(size=(1, 6)).astype(np.float32)
PRECISION = 1 + (LOADINGS**2).sum()
VAE = Vae(
    encode=lambda x: (x @ LOADINGS.T / PRECISION, jnp.full((len(x), 1), -np.log(PRECISION))),
    decode=lambda z: z @ LOADINGS,
    log_likelihood=lambda z, x, seen: losses.gaussian_log_likelihood(
        z @ LOADINGS, 0, x, where=seen
    ),
)
X = np.tile(np.float32([np.nan, 1.0, np.nan, -2.0, 3.0, np.nan]), (2000, 1))
SEEN = ~np.isnan(X)
KEYS = jax.random.split(jax.random.key(0), len(X))


def conditional_mean():
    covariance, seen = LOADINGS.T @ LOADINGS + np.eye(6), SEEN[0]
    return covariance[~seen][:, seen] @ np.linalg.solve(covariance[seen][:, seen], X[0, seen])


def test_fitting_finds_the_conditional_mean_and_keeps_what_was_seen():
    filled = np.asarray(impute_by_fitting(KEYS, VAE, X, SEEN))
    np.testing.assert_array_equal(filled[SEEN], X[SEEN])
    np.testing.assert_allclose(filled.mean(0)[~SEEN[0]], conditional_mean(), 0.03)


def test_the_chain_is_right_on_average_but_noisier():
    chain = np.asarray(impute_by_chain(KEYS, VAE, np.nan_to_num(X), SEEN))
    np.testing.assert_array_equal(chain[SEEN], X[SEEN])
    np.testing.assert_allclose(chain.mean(0)[~SEEN[0]], conditional_mean(), 0.06)
    assert chain[:, 0].std() > 2 * impute_by_fitting(KEYS, VAE, X, SEEN)[:, 0].std()
