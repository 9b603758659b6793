"""The trainer on a linear model, whose steps NumPy can follow."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mmgen import local, machine
from mmgen.protocol import Masked
from mmgen.training import devices, feed
from mmgen.training.evaluation import evaluator
from mmgen.training.stage import Stage
from mmgen.training.trainer import Trainer

X = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
Y = np.repeat([0, 1], 5).astype(np.int32)


class Member(NamedTuple):
    seed: int = 0
    rate: float = 0.1


@dataclass(frozen=True)
class Linear:
    cpu_batch: int = 100
    noise: float = 0.0
    traces: list = field(default_factory=list)
    token: object = field(default_factory=object)

    def init(self, key, x):
        return {"w": jnp.ones(x.shape[1])}

    def loss(self, params, batch, keys, hyper):
        self.traces.append(None)
        target = batch.y + self.noise * jax.vmap(jax.random.normal)(keys)
        return (batch.x @ params["w"] - target) ** 2 / 2, {
            "label": 1.0 * batch.y,
            "of_ones": Masked(batch.x[:, 0] / batch.y, batch.y == 1),
        }

    def penalty(self, params, hyper):
        return hyper * jnp.sum(params["w"] ** 2) / 2

    def evaluate(self, params, batch, keys):
        return {"power": 2.0 ** batch.x[:, 0]}


def make(model, batch_size, epochs=3, devices_per_run=0, mesh=None, held_back=None):
    sgd = lambda member, steps: optax.sgd(member.rate)  # noqa: E731
    return Trainer(
        Stage(
            "a",
            model,
            sgd,
            lambda _, done: done,
            epochs,
            batch_size,
            held_back_epochs=2 * (held_back is not None),
        ),
        0,
        (X, Y),
        lambda x: x,
        mesh or devices.grid(devices_per_run),
        held_back=held_back,
    )


def run(trainer, *members):
    settings = devices.stack(list(members))
    return list(trainer.train(trainer.init(settings, {}), settings))


def weights(trainer, *members):
    return np.asarray(run(trainer, *members)[-1].state.params["w"])


def test_full_batch_steps_match_numpy():
    w = np.ones(3)
    for step in range(3):
        w -= 0.1 * (X.T @ (X @ w - Y) / 10 + step / 3 * w)
    np.testing.assert_allclose(weights(make(Linear(), 64), Member())[0], w, 1e-5)


def test_each_epoch_counts_every_example_once():
    reports = [each.metrics[0] for each in run(make(Linear(), 3), Member()) if each.metrics]
    assert [report["label"] for report in reports] == [0.5] * 3


def test_batches_of_sorted_data_are_mixed():
    indices = make(Linear(), 5, epochs=20).feed.rows(np.array([0]), 0, 40)
    labels = Y[indices[0, :40].reshape(40, -1)[:, :5]]
    assert (labels.std(1) > 0).mean() > 0.9


def test_micro_batches_and_streaming_change_nothing(monkeypatch):
    expected = weights(make(Linear(noise=1.0), 7), Member())
    np.testing.assert_allclose(weights(make(Linear(1, noise=1.0), 7), Member()), expected, 1e-5)
    monkeypatch.setattr(feed, "_RESIDENT_BYTES", 0)
    np.testing.assert_array_equal(weights(make(Linear(noise=1.0), 7), Member()), expected)


def test_members_train_together_as_they_do_alone_and_compile_once():
    members, model = [Member(0, 0.1), Member(1, 0.1), Member(0, 0.2)], Linear(noise=1.0)
    shared = make(model, 3)
    alone = [weights(shared, members[0])]
    traces = len(model.traces)
    alone += [weights(shared, member) for member in members[1:]]
    assert len(model.traces) == traces
    assert len({each.tobytes() for each in alone}) == 3
    np.testing.assert_allclose(weights(shared, *members), np.vstack(alone), 1e-5)


@pytest.mark.parametrize("resident_bytes", [0, 1000])
def test_members_on_their_own_devices_train_as_they_do_on_all(monkeypatch, resident_bytes):
    members = [Member(seed, rate) for seed in (0, 1) for rate in (0.1, 0.2)]
    expected = weights(make(Linear(noise=1.0), 7), *members)
    monkeypatch.setattr(feed, "_RESIDENT_BYTES", resident_bytes)
    apart = make(Linear(noise=1.0), 7, devices_per_run=1)
    np.testing.assert_allclose(weights(apart, *members), expected, 1e-5)


def test_only_the_member_that_diverges_is_flagged():
    assert run(make(Linear(), 3), Member(), Member(0, 1e20))[-1].is_finite.tolist() == [True, False]


@pytest.mark.parametrize("cpu_batch", [2, 3, 100])
def test_evaluation_counts_each_example_exactly_once(cpu_batch):
    metrics = evaluator(Linear(cpu_batch), lambda x: x)({"w": X[0]}, 0, np.arange(10.0)[:, None], Y)
    assert metrics["power"] == pytest.approx(102.3, 1e-6)


@pytest.mark.parametrize("resident_bytes", [0, 1000])
@pytest.mark.parametrize("devices_per_run", [0, 1])
def test_an_accelerators_way_of_stepping_changes_nothing(
    monkeypatch, resident_bytes, devices_per_run
):
    members = [Member(seed, rate) for seed in (0, 1) for rate in (0.1, 1e20)]
    expected = weights(make(Linear(noise=1.0), 3), *members)
    monkeypatch.setattr(feed, "_RESIDENT_BYTES", resident_bytes)
    monkeypatch.setattr(local, "on_cpu", lambda: False)
    last = run(make(Linear(noise=1.0), 3, devices_per_run=devices_per_run), *members)[-1]
    np.testing.assert_allclose(np.asarray(last.state.params["w"])[::2], expected[::2], 1e-5)
    assert last.is_finite.tolist() == [True, False] * 2


@pytest.mark.parametrize("resident_bytes", [0, 1000])
def test_threads_on_one_device_change_nothing(monkeypatch, resident_bytes):
    expected = weights(make(Linear(noise=1.0), 7), Member(), Member(1))
    monkeypatch.setattr(feed, "_RESIDENT_BYTES", resident_bytes)
    monkeypatch.setattr(machine, "cpu_devices", lambda: 3)
    grid = devices.grid()
    trainer = make(
        Linear(2, noise=1.0), 7, mesh=jax.sharding.Mesh(grid.devices[:, :1], grid.axis_names)
    )
    assert trainer.feed.layout == (6, 2)
    np.testing.assert_allclose(weights(trainer, Member(), Member(1)), expected, 1e-5)


def test_a_masked_metric_is_the_mean_of_the_examples_that_have_it():
    metrics = run(make(Linear(), 3), Member())[-1].metrics[0]
    assert metrics["of_ones"] == pytest.approx(X[Y == 1, 0].mean(), 1e-5)
    assert metrics.keys() == {"loss", "label", "of_ones"}


def test_examples_that_are_held_back_join_when_their_time_comes():
    reports = [
        each.metrics[0]
        for each in run(make(Linear(), 3, held_back=Y == 1), Member())
        if each.metrics
    ]
    assert [report["label"] for report in reports] == [0, 0, 0.5]
