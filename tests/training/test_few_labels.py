"""The batches and the objective of training with few labels, against sums written out in NumPy."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import softmax

from mmgen.models import classifier
from mmgen.protocol import Batch
from mmgen.training import devices
from mmgen.training.few_labels import FewLabels, Shares
from mmgen.training.stage import Stage
from mmgen.training.trainer import Trainer

X = np.random.default_rng(0).normal(size=(43, 2)).astype(np.float32)
Y = np.r_[0, 1, 1, [-1] * 40].astype(np.int32)
HYPER = classifier.Hyper(2.0, 1.0, 1.0, 1.0, 0.0, 43, consistency=0.7, hat=0.3, balance=5.0)


class Member(NamedTuple):
    seed: int = 0


@dataclass(frozen=True)
class Linear:
    cpu_batch: int = 100

    def init(self, key, x):
        return {"classifier": {"kernel": jnp.eye(2), "bias": jnp.array([3.0, 0.0])}}

    def scores(self, params, x):
        return classifier.scores(params, x)

    def loss(self, params, batch, keys, hyper):
        loss, metrics = classifier.objective(self.scores(params, batch.x), batch.y, hyper)
        return loss, metrics | {"first": batch.x[:, 0]}

    def penalty(self, params, hyper):
        return 0.0

    def evaluate(self, params, batch, keys):
        return {}


def trainer(model, hyper=HYPER, epochs=20, devices_per_run=0):
    sgd = lambda *_: optax.sgd(0.05)  # noqa: E731
    stage = Stage("a", model, sgd, lambda *_: hyper, epochs, 12)
    stage = replace(stage, few_labels=FewLabels((1, 2), 40, least_share=0.34))
    return Trainer(stage, 0, (X, Y), lambda x: x, devices.grid(devices_per_run), report_epochs=99)


def trained(trainer, members=1):
    settings = devices.stack([Member()], members)
    *_, last = trainer.train(trainer.init(settings, {}), settings)
    return devices.unstack(last.state)[0], last.metrics[0]


def test_each_batch_has_its_share_of_labels_and_every_example_has_its_turn():
    rows = trainer(Linear()).feed.rows(np.array([0]), 0, 15)[0, :15].reshape(15, -1)
    assert ((Y[rows] >= 0).sum(1) == 4).all()
    assert np.bincount(rows.ravel()).tolist() == [20] * 3 + [3] * 40


def test_a_mean_over_the_batches_is_that_over_the_data():
    _, metrics = trained(trainer(Linear(), epochs=15))
    assert metrics["first"] == pytest.approx(X[:, 0].mean(), abs=1e-5)


def test_devices_and_micro_batches_change_nothing():
    whole, _ = trained(trainer(Linear(), devices_per_run=1), members=2)
    parted, _ = trained(trainer(Linear(cpu_batch=4)))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), whole, parted)


def test_the_balance_brings_the_guesses_towards_the_labels_shares():
    alone = HYPER._replace(consistency=3.0, hat=0.0)
    free, pulled = (
        trained(trainer(Linear(), alone._replace(balance=weight), epochs=200))[0].shares
        for weight in (0.0, 5.0)
    )
    assert free.running[1] < 0.2 and 0.45 < pulled.running[1] < 0.8


@pytest.mark.parametrize(
    ("running", "bound"), [(0.02, 0.1 / 1.25), (0.09, 0.09), (0.4, 0.4), (0.9, 0.625)]
)
def test_any_share_between_the_labels_and_the_unaided_guesses_is_left_alone(running, bound):
    shares = Shares(jnp.array([running, 1 - running]), unaided=jnp.array([0.1, 0.9]))
    model, hyper = Linear(), HYPER._replace(balance_slack=np.log(1.25))
    batch, keys = Batch(X, Y, np.ones(43)), jax.random.split(jax.random.key(0), 43)
    hyper, _ = FewLabels((5, 5), 33).guess(model, model.init(None, X), batch, keys, hyper, shares)
    assert hyper.guesses.excess[0] == pytest.approx(np.log(running / bound), abs=5e-3)


def test_the_unaided_shares_stop_following_once_guesses_count():
    shares, total = Shares(jnp.full(2, 0.5), jnp.full(2, 0.5)), jnp.array([4000.0, 0.0])
    shares = shares.updated(total, HYPER._replace(guesses_count=False)).updated(total, HYPER)
    np.testing.assert_allclose(shares, [[0.875, 0.125], [0.75, 0.25]])


def test_the_objective_is_the_hinge_with_a_label_and_three_terms_without():
    scores, excess = np.array([[0.5, 0.0, -1.0], [0.2, 0.6, 0.0]]), np.array([0.4, -0.1, 0.0])
    guesses = classifier.Guesses(jnp.array([2, 0]), None, excess, 10.0, 1.5)
    hyper = HYPER._replace(temperature=0.0, guesses=guesses)
    loss, metrics = classifier.objective(jnp.array(scores), jnp.array([0, -1]), hyper)
    imbalance = 0.25 * softmax(scores[1] / 0.25) @ excess
    expected = [2 * 10 * 0.5, 2 * 1.5 * (0.7 * 1.4 + 0.3 * 0.6 + 5 * imbalance)]
    np.testing.assert_allclose(loss, expected, 1e-5)
    assert metrics["error"].where.tolist() == [True, False]
    assert np.isnan(classifier.objective(jnp.array(scores), jnp.array([0, -1]), HYPER)[0][1])
