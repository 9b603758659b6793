from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from experiments import mnist_cmmva, svhn_cmmva
from mmgen.recipes import optimizers


@pytest.mark.parametrize("recipe", [mnist_cmmva.EXPERIMENT.fast, mnist_cmmva.EXPERIMENT.paper])
def test_training_starts_smooth_and_ends_on_the_papers_objective(recipe):
    first, late = (recipe.hyper(jnp.array(done), 60_000) for done in (0.0, 0.81))
    assert first.temperature == 1
    assert (late.temperature, late.C) == (0, 1000)


@pytest.mark.parametrize(
    ("recipe", "thirds"),
    [
        (mnist_cmmva.EXPERIMENT.paper, {0: 0, 499: 0, 500: 1, 509: 1, 510: 2, 599: 10}),
        (svhn_cmmva.EXPERIMENT.paper, {29: 0, 30: 1, 50: 2, 69: 2, 70: 3}),
    ],
)
def test_the_papers_rate_falls_by_thirds(recipe, thirds):
    rate = optimizers.schedule(recipe.schedule, 1.0, steps=recipe.epochs)
    np.testing.assert_allclose([rate(e) for e in thirds], [3.0**-n for n in thirds.values()], 1e-5)


def test_the_paper_ties_weight_decay_to_c(digits):
    (resolved,) = replace(mnist_cmmva.EXPERIMENT.paper, C=200.0).resolved(digits)
    assert (resolved.weight_decay, resolved.prior_variance) == (200 / 4000, 1 / 200)


def test_muon_takes_optaxs_direction(rng):
    gradient = jnp.asarray(rng.normal(size=(3, 3, 16, 12)) * np.logspace(0, -2, 12), float)
    ours, theirs = optimizers.muon(lambda _: 1.0, 0.0), optax.contrib.muon(1.0, consistent_rms=0.6)
    matrix = gradient.reshape(-1, 12)
    update = ours.update(gradient, ours.init(gradient), gradient)[0].reshape(-1, 12)
    np.testing.assert_allclose(
        update, theirs.update(matrix, theirs.init(matrix), matrix)[0], atol=0.02
    )
