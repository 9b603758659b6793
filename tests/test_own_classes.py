"""A user's own networks and models: trained, swept, saved, opened and refused."""

import json
import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mmgen
from examples import new_model
from mmgen.cli.main import main
from mmgen.errors import UserError
from mmgen.nets.layers import Dense
from mmgen.nets.modules import Encoder
from mmgen.settings import settings_class

NETWORKS = """
import flax.linen as nn

class Residual(nn.Module):
    channels: int = 10
    activation: object = nn.relu

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(self.channels, (3, 3), strides=2)(x)
        y = nn.BatchNorm(use_running_average=not train)(nn.Conv(self.channels, (3, 3))(x))
        x = (x + self.activation(y)).reshape(x.shape[0], -1)
        return nn.Dropout(0.2, deterministic=not train)(x)

class Decoder(nn.Module):
    @nn.compact
    def __call__(self, z, train):
        hidden = nn.BatchNorm(use_running_average=not train)(nn.Dense(32)(z))
        return nn.Dense(90)(nn.relu(hidden)).reshape(-1, 9, 10)
"""
QUICK = {"epochs": 8, "batch_size": 16, "latents": 4, "progress": False}


@pytest.fixture(scope="module")
def data(bars):
    with np.load(bars) as arrays:
        return arrays["x"], arrays["y"]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("code") / "own_networks.py"
    path.write_text(NETWORKS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path.parent)
        yield __import__("own_networks")
    del sys.modules["own_networks"]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("own")


@pytest.fixture(scope="module")
def models(own, data, workdir):
    networks = {"encoder": own.Residual(activation=nn.gelu), "decoder": own.Decoder()}
    options = QUICK | {"pegasos_steps": 1000, "workdir": workdir}
    return mmgen.fit_grid("cmmva", *data, C=[0, 100], **networks, **options)


def folder_of(model, workdir):
    return next(workdir.glob(f"C{model.settings['C']:g}-*"))


def test_they_get_sweeps_pegasos_imputation_figures_and_export(models, data, workdir):
    x, y = data
    for model in models:
        assert (model.predict(x) == y).all() and model.settings["encoder"] == "Residual"
        assert (folder_of(model, workdir) / "figures" / "samples.png").exists()
    damaged = np.where(np.arange(10) < 3, np.nan, x[:2])
    assert np.isfinite(models[1].impute(damaged, method="chain")).all()
    exported = models[1].export("scores").call(np.float32(x[:5]))
    np.testing.assert_allclose(exported, models[1].scores(x[:5]), atol=1e-3)


def test_batch_norm_has_the_statistics_of_the_final_weights(models, data):
    params, x = models[1].params, models[1].preprocess(data[0])[..., None]
    for name, strides in {"Conv_0": 2, "Conv_1": 1}.items():
        x = nn.Conv(10, (3, 3), strides).apply({"params": params["encoder"][name]}, x)
    measured = params["statistics"]["encoder"]["BatchNorm_0"]
    np.testing.assert_allclose(measured["mean"], x.mean((0, 1, 2)), atol=0.02)
    np.testing.assert_allclose(measured["var"], x.var((0, 1, 2)), rtol=0.1)


def test_a_new_process_opens_the_run_only_once_it_has_the_classes(
    models, own, data, workdir, start, tmp_path
):
    np.save(tmp_path / "x.npy", data[0])
    words = "-m", "mmgen", "predict", folder_of(models[1], workdir), tmp_path / "x.npy"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", own.__file__.removesuffix("own_networks.py"))
        assert "needs your class Residual, from own_networks" in start(*words).communicate()[1]
    out, error = start(*words, f"--import={own.__file__}").communicate()
    assert [int(line.split(",")[0]) for line in out.split()[1:]] == data[1].tolist(), error


def test_a_report_shows_their_run(models, workdir):
    main(["mmgen", "report", str(workdir)])
    assert "Residual" in (workdir / "report.html").read_text()


@pytest.mark.parametrize(
    "entry",
    [
        {"class": "Popen", "module": "subprocess", "fields": {"args": "true"}},
        {"class": "RunOptions", "module": "mmgen.sweep.options", "fields": {}},
        {"class": "Zen", "module": "this", "fields": {}},
        {"constant": "eval"},
    ],
)
def test_a_run_folder_imports_nothing_and_calls_only_networks(models, tmp_path, entry):
    models[1].save(tmp_path / "run")
    config = json.loads((tmp_path / "run/config.json").read_text())
    config["trained"]["model"]["encoder"] = entry
    (tmp_path / "run/config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="needs your class"):
        mmgen.load(tmp_path / "run")
    assert "this" not in sys.modules


@pytest.mark.slow
def test_edited_code_is_a_new_run_and_cannot_open_the_old_one(data, tmp_path, capsys):
    def defined(activation):
        class Edited(nn.Module):
            @nn.compact
            def __call__(self, x):
                return activation(nn.Dense(8)(x.reshape(x.shape[0], -1)))

        return Edited()

    options = QUICK | {"epochs": 1, "width": 8, "workdir": tmp_path, "progress": True}
    experiment = replace(mmgen.sweep.experiment.MODELS["mmva"], figures=())
    mmgen.fit(experiment, *data, encoder=defined(nn.relu), **options)
    (first,) = tmp_path.glob("C*")
    mmgen.fit(experiment, *data, encoder=defined(nn.relu), **options)
    assert "Reusing" in capsys.readouterr().out
    edited = defined(nn.silu)
    mmgen.fit(experiment, *data, encoder=edited, **options)
    assert (
        "The model has changed" in capsys.readouterr().out and len(list(tmp_path.glob("C*"))) == 2
    )
    with pytest.raises(UserError, match="Your classes have changed"):
        mmgen.load(first)


class Counter(nn.Module):
    @nn.compact
    def __call__(self, x):
        self.variable("counts", "calls", jnp.zeros, ())
        return x.reshape(len(x), -1)


@pytest.mark.parametrize(
    ("networks", "message"),
    [
        (
            {"encoder": nn.Conv(4, (3, 3))},
            r"\(batch, features\), but it returned \(batch, 9, 10, 4",
        ),
        ({"decoder": nn.Dense(90)}, r"logits of shape \(batch, 9, 10, 1\), but .*\(batch, 90\)"),
        ({"encoder": nn.Sequential([lambda x: x])}, "Sequential.layers holds <lambda>"),
        ({"encoder": Counter()}, "counts/calls, which mmgen would not update"),
        ({"encoder": Counter}, r"as Counter\(\), not its class"),
        ({"decoder": jnp.tanh}, "must be a flax.linen.Module"),
    ],
)
def test_a_network_that_cannot_work_is_refused_before_training(data, tmp_path, networks, message):
    with pytest.raises(UserError, match=message):
        mmgen.fit("cmmva", *data, workdir=tmp_path, **networks)
    assert not list(tmp_path.iterdir())


def test_our_networks_and_flaxs_are_handed_in_the_same_way(data, tmp_path):
    x, y = data[0].reshape(90, -1)[:, 25:65], data[1]
    decoder = nn.Sequential([nn.Dense(16), nn.relu, nn.Dense(80)])
    model = mmgen.fit("mmva", x, y, encoder=Encoder((Dense(12),)), decoder=decoder, **QUICK)
    model.save(tmp_path)
    assert model.features(x).shape == (90, 12)
    np.testing.assert_array_equal(mmgen.load(tmp_path).reconstruct(x), model.reconstruct(x))


class Layer(NamedTuple):
    kernel: Any
    extras: Any


@dataclass(frozen=True)
class OddSvm(new_model.Svm):
    def init(self, key, x):
        extras = {3: jnp.ones(2, jnp.bfloat16), 4: None, 5: {}}
        return [Layer(super().init(key, x)["kernel"], extras), ()]

    def scores(self, params, x):
        return super().scores({"kernel": params[0].kernel}, x)

    def penalty(self, params, hyper):
        return super().penalty({"kernel": params[0].kernel}, hyper)


@settings_class
class OddSettings(new_model.SvmSettings):
    def plan(self, data):
        plan = new_model.SvmSettings.plan(self, data)
        return replace(plan, stages=(replace(plan.stages[0], model=OddSvm(len(data.classes))),))


def test_a_model_class_with_any_pytree_trains_resumes_loads_and_reports(train, data, tmp_path):
    module = SimpleNamespace(EXPERIMENT=replace(new_model.EXPERIMENT, fast=OddSettings(epochs=10)))
    (result,) = train(module, tmp_path, "--batch_size=10")
    (tmp_path / result["run"] / "result.json").unlink()
    assert train(module, tmp_path, "--batch_size=10") == [result]
    model = mmgen.load(tmp_path)
    assert model.params[0].extras[3].dtype == jnp.bfloat16 and model.params[1] == ()
    assert (model.predict(data[0]) == data[1]).all()
    assert model.probabilities(data[0]).max(1).mean() > 0.9
    np.testing.assert_allclose(
        jax.device_get(model.export().call(np.float32(data[0]))).argmax(1),
        model.scores(data[0]).argmax(1),
    )
    main(["mmgen", "report", str(tmp_path)])
    assert "Confusion matrix" in (tmp_path / "report.html").read_text()
