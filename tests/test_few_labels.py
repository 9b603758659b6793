"""Examples without a label, from each kind of input to the trained model."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mmgen
from experiments import mnist_few_labels
from mmgen.cli.main import main
from mmgen.data import given
from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection, select
from mmgen.errors import UserError
from mmgen.sklearn import MaxMarginClassifier
from mmgen.sweep.experiment import MODELS

X = np.arange(24.0).reshape(12, 2)
KNOWN = np.array([0, 1, 2, 5, 7, 9])


def of_arrays(y, **selection):
    chosen = Selection(given.NAME, test_share=0.0, **selection)
    return select(given.source(X, y, None, None, chosen), chosen)


def labels(names, gap, dtype=None):
    return np.array([names[row % 3] if row in KNOWN else gap for row in range(12)], dtype)


@pytest.mark.parametrize(
    ("y", "mark", "classes"),
    [
        (labels([4, 5, 6], np.nan), None, (4, 5, 6)),
        (labels([4, 5, 6], None), None, (4, 5, 6)),
        (labels([4, 5, 6], pd.NA, object), None, (4, 5, 6)),
        (np.ma.masked_equal(labels([4, 5, 6], 0), 0), None, (4, 5, 6)),
        (labels([0, 1, 2], -1), "-1", (0, 1, 2)),
        (labels([0, 2, 3], 1), "1", (0, 2, 3)),
        (labels("abc", ""), None, tuple("abc")),
        (labels("abc", None), None, tuple("abc")),
        (labels("abc", np.nan), None, tuple("abc")),
        (labels("abc", np.nan, object), None, tuple("abc")),
        (labels("abc", "todo"), "todo", tuple("abc")),
    ],
)
def test_each_way_to_leave_a_label_out_gives_the_same_examples(y, mark, classes):
    data = of_arrays(y, unlabelled=mark)
    assert data.classes == classes
    np.testing.assert_array_equal(data.train.x, X[KNOWN])
    np.testing.assert_array_equal(data.train.y, KNOWN % 3)
    np.testing.assert_array_equal(data.unlabelled.x, np.delete(X, KNOWN, 0))


def test_minus_one_is_a_class_beside_one_and_unclear_beside_three():
    assert of_arrays(np.arange(12) % 2 * 2 - 1).classes == (-1, 1)
    with pytest.raises(UserError, match="--unlabelled=-1"):
        of_arrays(labels([0, 1, 2], -1))
    assert of_arrays(labels([0, 1, 2], -1), unlabelled="").classes == (-1, 0, 1, 2)
    with pytest.raises(UserError, match="has a label"):
        of_arrays(np.full(12, np.nan))


def test_no_unlabelled_example_is_held_out(tmp_path):
    y = np.where(np.arange(100) < 20, np.arange(100) % 2, np.nan)
    np.savez(tmp_path / "data.npz", x=np.arange(100.0)[:, None], y=y)
    data = load_dataset(Selection(str(tmp_path / "data.npz"), validation_share=0.25))
    assert [len(split.y) for split in data.splits.values()] == [12, 4, 4, 80]
    assert max(data.test.x.max(), data.validation.x.max()) < 20 <= data.unlabelled.x.min()
    np.savez(tmp_path / "data.npz", x=np.arange(20.0)[:, None], y=y[:20])
    alone = load_dataset(Selection(str(tmp_path / "data.npz"), validation_share=0.25))
    assert alone.fingerprint == data.labelled.fingerprint


def test_hidden_labels_are_even_nested_and_chosen_by_the_seed():
    def kept(count, seed):
        data = load_dataset(Selection("mnist_5k", labels=count, labels_seed=seed))
        assert np.bincount(data.train.y).tolist() == [count // 10] * 10
        assert len(data.examples.y) == 4000 and set(data.unlabelled.y) == {-1}
        return {image.tobytes() for image in data.train.x}

    few = kept(20, 0)
    assert few < kept(100, 0) and len(few & kept(20, 1)) < 3
    with pytest.raises(UserError, match="--labels must be from 3"):
        of_arrays(np.arange(12) % 3, labels=2)


@pytest.mark.parametrize("pool", ["unlabelled", "train/Unlabeled"])
def test_images_without_a_label_have_a_folder_of_their_own(tmp_path, pool):
    for shade, folder in enumerate(["train/1", "train/2", "test/1", "test/2", pool]):
        (tmp_path / folder).mkdir(parents=True)
        for index in range(2):
            Image.new("L", (4, 4), 50 * shade).save(tmp_path / folder / f"{index}.png")
    data = load_dataset(Selection(str(tmp_path)))
    assert data.classes == (1, 2) and data.train.y.tolist() == data.test.y.tolist() == [0, 0, 1, 1]
    assert data.unlabelled.x.shape == (2, 4, 4, 1) and set(data.unlabelled.x.flat) == {200}


@pytest.fixture(scope="module")
def table():
    """Two clusters, of whose 400 rows the first 20 have labels, and each row's cluster."""
    rng, side = np.random.default_rng(0), np.arange(400) % 2
    frame = pd.DataFrame(rng.normal(3 * side[:, None], size=(400, 6)), columns=list("abcdef"))
    frame["label"] = np.where(np.arange(400) < 20, np.array(["no", "yes"])[side], "")
    return frame, side


@pytest.fixture(scope="module")
def clusters(table, tmp_path_factory):
    folder, (frame, side) = tmp_path_factory.mktemp("clusters"), table
    frame.to_csv(folder / "data.csv", index=False)
    flags = f"--dataset={folder}/data.csv", f"--workdir={folder}/run", "--epochs=30"
    main(["mmgen", "train", *flags])
    return folder, frame, side


def test_a_table_with_empty_labels_trains_with_no_flag(clusters):
    folder, frame, side = clusters
    model = mmgen.load(folder / "run")
    assert model.classes == ("no", "yes") and model.metrics["test_error"] == 0
    assert np.mean((model.predict(frame) == "yes") != side) < 0.02
    assert model.history[-1]["step"] == 30 * -(-396 // model.settings["batch_size"])
    main(["mmgen", "report", str(folder / "run")])
    assert "Test" in (folder / "run" / "report.html").read_text()


def test_uncertain_lists_the_closest_calls_that_have_no_label(clusters, tmp_path):
    folder, frame, _ = clusters
    frame = frame.copy()
    frame.loc[[3, 100, 399], list("abcdef")] = 1.5
    frame.to_csv(source := tmp_path / "pool.csv", index=False)
    for name in ("next.csv", "next.npy"):
        flags = "--uncertain=5", f"--output={tmp_path / name}"
        main(["mmgen", "predict", str(folder / "run"), str(source), *flags])
    with (tmp_path / "next.csv").open() as file:
        listed = [int(row["index"]) for row in csv.DictReader(file)]
    margins = abs(np.diff(mmgen.load(folder / "run").scores(frame))).ravel()
    assert listed == (20 + np.argsort(margins[20:], kind="stable")[:5]).tolist()
    assert listed == np.load(tmp_path / "next.npy").tolist() and {100, 399} <= set(listed)


@pytest.mark.slow
def test_the_classifier_takes_any_mark(table):
    frame, side = table
    x, is_known = frame[list("abcdef")].to_numpy(), np.arange(400) < 20
    models = [
        MaxMarginClassifier(epochs=30, unlabelled=mark).fit(x, np.where(is_known, side, gap))
        for gap, mark in [(np.nan, None), (None, None), (-1, -1)]
    ]
    for model in models:
        assert model.classes_.tolist() == [0, 1] and model.score(x, side) > 0.98
        np.testing.assert_array_equal(model.decision_function(x), models[0].decision_function(x))
    with pytest.raises(ValueError, match="unlabelled=-1"):
        MaxMarginClassifier().fit(x, np.arange(400) % 4 - 1)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "settings"), [("mmva", {"C": 0}), ("dpbn", {"layers": 3})])
def test_pegasos_sees_the_labelled_examples_alone(table, model, settings):
    frame, side = table
    trained = mmgen.fit(model, frame, epochs=30, pegasos_steps=2000, progress=False, **settings)
    assert np.mean((trained.predict(frame) == "yes") != side) < 0.05


@pytest.mark.parametrize(("levels", "kind"), [(2, "strokes"), (256, "photo")])
def test_only_two_tone_images_are_warped_by_default(rng, levels, kind):
    x = (rng.integers(0, levels, (60, 12, 12)) * (255 // (levels - 1))).astype(np.uint8)
    chosen = Selection(given.NAME, test_share=0.0)
    y = np.where(np.arange(60) < 10, np.arange(60) % 2, np.nan)
    data = select(given.source(x, y, None, None, chosen), chosen)
    (settings,) = MODELS["cmmva"].settings({}, data)
    assert settings.augment and settings.augmentation == kind


@pytest.mark.slow
@pytest.mark.computes
def test_unlabelled_digits_lower_the_error_and_each_class_can_be_drawn(train, digits, tmp_path):
    flags = "--dataset=mnist_5k", "--labels=30", "--epochs=25", "--width=12"
    (whole,) = train(mnist_few_labels, tmp_path, *flags, draws=True)
    assert whole["test_error"] < 0.07  # With --consistency=0 it is 11.5%.
    model = mmgen.load(tmp_path / whole["run"])
    assert (tmp_path / whole["run"] / "figures" / "styles.png").exists()
    code = np.hstack([np.random.default_rng(0).normal(size=(50, 16)), np.eye(10).repeat(5, 0)])
    assert np.mean(model.predict(model.decode(code)) == np.arange(50) // 5) > 0.7
    assert set(model.predict(model.sample(8, label=7))) == {7}
    x = digits.test.x[:20].astype(float)
    holed = np.where(np.random.default_rng(0).random(x.shape) < 0.3, np.nan, x)
    assert np.mean((model.impute(holed) - x) ** 2) < np.mean((np.nan_to_num(holed) - x) ** 2) / 2
    assert np.isfinite(model.log_likelihood(holed, num_samples=4)).all()


@pytest.mark.slow
def test_the_papers_recipe_raises_its_elbo(train, tmp_path):
    flags = "--recipe=paper", "--labels=6", "--epochs=3", "--batch_size=14", "--width=4"
    train(mnist_few_labels, tmp_path, *flags)
    first, _, last = mmgen.load(tmp_path).history
    assert last["train_elbo"] > first["train_elbo"]


def test_a_model_that_cannot_use_them_says_so_and_does_without(clusters, capsys):
    from examples import new_model

    experiment = replace(new_model.EXPERIMENT, figures=())
    model = mmgen.fit(experiment, clusters[1], epochs=20, learning_rate=0.1)
    assert "380 have none, which this model leaves out" in capsys.readouterr().out
    assert model.metrics["train_error"] == 0
