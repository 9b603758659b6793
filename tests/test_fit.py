"""Training from Python, and what the trained model offers."""

import json
import pickle

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.svm import SVC

import mmgen
from experiments import mnist_mmva
from mmgen.cli.main import main
from mmgen.errors import UserError

X, Y = load_digits(return_X_y=True)
IMAGES, NAMES = X.reshape(-1, 8, 8) / 16, np.array(list("abcdefghij"))[Y]
SMALL = {"width": 64, "latents": 8, "batch_size": 50, "progress": False}
TRAIN, HELD_OUT = (IMAGES[:1000], NAMES[:1000]), (IMAGES[1000:], NAMES[1000:])


@pytest.fixture(scope="module")
def model():
    return mmgen.fit("mmva", *TRAIN, test=HELD_OUT, epochs=40, **SMALL)


def same_weights(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first.params, second.params))


def test_a_model_knows_its_settings_metrics_and_history(model):
    assert model.settings["epochs"] == 40 and model.settings["width"] == 64
    assert [record["epoch"] for record in model.history] == [*range(1, 41)]
    error = np.mean(model.predict(HELD_OUT[0]) != HELD_OUT[1])
    assert model.metrics["test_error"] == pytest.approx(error) and error < 0.08
    assert not any(name.startswith("val_") for name in model.metrics)
    assert same_weights(pickle.loads(pickle.dumps(model)), model)


def test_with_no_workdir_nothing_is_written(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mmgen.fit("mmva", *TRAIN, epochs=3, **SMALL | {"progress": True})
    assert not list(tmp_path.iterdir()) and "epoch 3.0/3" in capsys.readouterr().out


def test_probabilities_hold_on_new_examples_when_labels_were_learned_by_heart(rng):
    x = rng.normal(size=(6000, 8, 8)).astype(np.float32)
    y = x[:, 0, 0] + 0.7 * rng.normal(size=6000) > 0
    plain = {"input_noise": 0, "masking": 0, "classifier_dropout": 0, "C": 100}
    model = mmgen.fit("mmva", x[:2000], y[:2000], epochs=30, **SMALL, **plain)
    probabilities, is_right = model.probabilities(x[2000:]), model.predict(x[2000:]) == y[2000:]
    assert model.metrics["train_error"] < 0.06 and is_right.mean() < 0.8
    assert probabilities.max(1).mean() == pytest.approx(is_right.mean(), abs=0.06)
    np.testing.assert_allclose(probabilities.sum(1), 1)


def test_another_classifier_agrees_with_the_labels_of_samples(model):
    judge = SVC().fit(X / 16, NAMES)
    for label in "aej":
        samples = model.sample(100, label=label)
        assert np.mean(judge.predict(samples.reshape(100, -1)) == label) >= 0.9
        assert samples.std(0).mean() > 0.01
    with pytest.raises(UserError, match="'z' is not one of a, b"):
        model.sample(1, label="z")


def test_decode_undoes_encode(model):
    codes = model.encode(IMAGES[:5])
    assert codes.shape == (5, 8)
    np.testing.assert_allclose(model.decode(codes), model.reconstruct(IMAGES[:5]), atol=1e-5)


@pytest.mark.parametrize("method", ["scores", "probabilities", "reconstruct", "decode"])
def test_an_exported_method_takes_any_number_of_examples(model, method):
    exported = model.export(method)
    for count in (1, 7):
        x = np.float32(model.encode(IMAGES[:count]) if method == "decode" else IMAGES[:count])
        np.testing.assert_allclose(exported.call(x), getattr(model, method)(x), atol=1e-4)


def test_a_saved_model_serves_load_and_the_commands(model, tmp_path, capsys):
    model.save(tmp_path / "saved")
    loaded = mmgen.load(tmp_path / "saved")
    assert (loaded.settings, loaded.metrics) == (model.settings, model.metrics)
    assert loaded.history == model.history
    np.testing.assert_array_equal(loaded.sample(3, label="b"), model.sample(3, label="b"))
    with pytest.raises(UserError, match="is not empty"):
        model.save(tmp_path / "saved")

    np.save(tmp_path / "x.npy", np.vstack([IMAGES[:3], 1 - IMAGES[:1]]))
    main(["mmgen", "score", str(tmp_path / "saved"), str(tmp_path / "x.npy")])
    header, *scores = capsys.readouterr().out.split()
    assert header == "log_likelihood" and float(scores[3]) < min(map(float, scores[:3])) - 20
    main(["mmgen", "predict", str(tmp_path / "saved"), str(tmp_path / "x.npy")])
    header, first, *_ = (line.split(",") for line in capsys.readouterr().out.split())
    assert float(first[header.index("probability_a")]) > 0.5 and first[0] == "a"


@pytest.mark.parametrize("how", ["returning True", "raising"])
def test_a_callback_stops_training_and_the_same_call_resumes_exactly(tmp_path, how):
    seen, options = [], SMALL | {"epochs": 3, "validation": HELD_OUT}

    def stop_after_two(record):
        if record["epoch"] == 2 and how == "raising":
            raise KeyboardInterrupt
        return record["epoch"] == 2

    try:
        stopped = mmgen.fit("mmva", *TRAIN, callback=stop_after_two, workdir=tmp_path, **options)
        assert len(stopped.history) == 2 and same_weights(mmgen.load(tmp_path), stopped)
        assert stopped.metrics["val_error"] == stopped.history[-1]["val_error"]
    except KeyboardInterrupt:
        assert how == "raising"
    resumed = mmgen.fit("mmva", *TRAIN, callback=seen.append, workdir=tmp_path, **options)
    whole = mmgen.fit("mmva", *TRAIN, **options)
    assert same_weights(resumed, whole) and resumed.history == whole.history
    assert seen == whole.history[2:]


@pytest.mark.slow
def test_stopping_during_pretraining_still_gives_a_classifier():
    options = SMALL | {"pretrain_epochs": 5, "epochs": 3, "callback": lambda record: True}
    options |= {"pegasos_steps": 3000}
    model = mmgen.fit(mnist_mmva.EXPERIMENT, *TRAIN, validation_share=0, **options)
    assert [record["stage"] for record in model.history] == ["vae"]
    assert model.metrics["train_error"] < 0.5


def test_only_true_stops_training_and_boolean_labels_stay_boolean():
    model = mmgen.fit("mmva", IMAGES[:200], Y[:200] > 4, epochs=2, callback=len, **SMALL)
    assert len(model.history) == 2 and model.predict(IMAGES[:3]).dtype == bool


def test_patience_stops_when_validation_stops_improving():
    model = mmgen.fit("mmva", *TRAIN, validation=HELD_OUT, epochs=40, patience=2, **SMALL)
    errors = [record["val_error"] for record in model.history]
    assert len(errors) < 40 and np.argmin(errors) == len(errors) - 3


def test_a_grid_is_the_same_fits_one_by_one():
    records = []
    grid = {"C": [1, 10], "seed": range(2), "classes": ["a", "b", "c"], "epochs": 3}
    models = mmgen.fit_grid("mmva", *TRAIN, callback=records.append, **grid, **SMALL)
    expected = [(C, seed) for C in (1, 10) for seed in (0, 1)]
    assert [(model.settings["C"], model.settings["seed"]) for model in models] == expected
    assert [(record["C"], record["seed"]) for record in records[::3]] == expected
    assert same_weights(
        models[2], mmgen.fit("mmva", *TRAIN, **grid | {"C": 10, "seed": 0}, **SMALL)
    )


@pytest.mark.slow
def test_a_cost_matrix_shifts_the_mistakes_and_a_kl_weight_the_kl(rng):
    x = rng.normal(size=(1000, 2, 2))
    y = x[:, 0, 0] + rng.normal(size=1000) > 0
    costs = [[[0, 1], [10, 0]], [[0, 10], [1, 0]]]
    models = mmgen.fit_grid("mmva", x, y, cost=costs, kl_weight=[0.1, 3], epochs=8, **SMALL)
    assert models[0].predict(x).mean() > 0.6 and models[2].predict(x).mean() < 0.4
    assert models[0].metrics["train_kl"] > 3 * models[1].metrics["train_kl"]


@pytest.mark.slow
def test_the_command_and_fit_make_the_same_run(bars, tmp_path, capsys):
    flags = "--model=dpbn", "--layers=4", "--epochs=1", "--C=1"
    main(["mmgen", "train", f"--dataset={bars}", f"--workdir={tmp_path}", *flags])
    model = mmgen.fit("dpbn", bars, layers=(4,), epochs=1, C=1, workdir=tmp_path)
    (result,) = json.loads((tmp_path / "results.json").read_text())
    assert "A new tag trains" in capsys.readouterr().out
    assert model.metrics["test_mse"] == result["test_mse"]
    x = np.float32(np.load(bars)["x"][:3])
    np.testing.assert_allclose(model.export("reconstruct").call(x), model.reconstruct(x), atol=0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, "no setting called epoch. Did you mean epochs"),
        ({"epochs": 1.5}, "^epochs takes a whole number"),
        ({"C": [1, 2]}, "use fit_grid"),
        ({"C": None}, "^C takes a number"),
        ({"optimizer": "sgd"}, "^optimizer must be one of"),
        ({"patience": 2}, "with validation_share"),
        ({"validation": IMAGES}, "must be a pair"),
        ({"validation": (X, Y)}, "must agree after the first axis"),
        ({"validation": HELD_OUT, "validation_size": 5}, "not both"),
        ({"ignore_columns": ["a"]}, "have no names"),
        ({"y": NAMES[:5]}, "but their labels"),
        ({"learning_rate": 1e9, "epochs": 3}, "try a lower learning_rate"),
    ],
)
def test_a_mistake_is_named_by_its_keyword(changes, message):
    with pytest.raises(UserError, match=message) as error:
        mmgen.fit("mmva", **{"x": TRAIN[0], "y": TRAIN[1], **SMALL, **changes})
    assert "--" not in str(error.value)


@pytest.mark.slow
@pytest.mark.computes
def test_cmmva_does_not_collapse_to_the_prior_on_tiny_images():
    digits = load_digits()
    model = mmgen.fit("cmmva", digits.images / 16, digits.target, width=12, progress=False)
    assert model.metrics["train_kl"] > 2
