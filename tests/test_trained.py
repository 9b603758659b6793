"""The main job, from its command line to a loaded model."""

import numpy as np
import pytest
from PIL import Image

import mmgen
from experiments import mnist_cmmva
from experiments import mnist_imputation as imputation
from mmgen.errors import UserError


@pytest.fixture(scope="module")
def workdir(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("cmmva")
    train(
        mnist_cmmva,
        workdir,
        "--C=0,1000",
        "--epochs=40",
        "--dropout=0",
        "--feature_dropout=0",
        "--batch_size=12",
        "--pegasos_steps=2000",
        draws=True,
    )
    return workdir


@pytest.fixture(scope="module")
def model(workdir):
    return mmgen.load(next(workdir.glob("C1000-*")))


@pytest.fixture(scope="module")
def x(bars):
    return np.load(bars)["x"]


def test_joint_training_and_pegasos_both_classify(workdir, bars, x):
    for folder in workdir.glob("C*"):
        np.testing.assert_array_equal(mmgen.load(folder).predict(x), np.load(bars)["y"])


def test_the_figures_are_pictures(workdir):
    paths = [*workdir.glob("*.png"), *workdir.glob("C0-*/figures/*")]
    assert {"trade_off", "curves", "samples", "reconstructions"} <= {path.stem for path in paths}
    assert all(np.std(Image.open(path)) > 5 for path in paths)


def test_images_come_back_in_the_datas_units_and_shape(model, x):
    assert np.abs(model.reconstruct(x) - x).mean() < 25
    samples = model.sample(5, seed=1)
    assert samples.shape == (5, 9, 10) and 100 < samples.max() <= 255
    np.testing.assert_array_equal(model.sample(3, seed=1), samples[:3])
    assert (model.sample(5, seed=2) != samples).any()


def test_any_length_and_any_usual_layout_give_the_same_scores(model, x):
    scores = model.scores(x)
    for same in (x[..., None], x.reshape(90, -1), x.astype(float), x.tolist()):
        np.testing.assert_allclose(model.scores(same), scores, atol=1e-4)
    np.testing.assert_allclose(model.scores(np.tile(x, (9, 1, 1)))[-90:], scores, atol=1e-4)
    assert model.scores(x[:0]).shape == (0, 3) and model.features(x[:1]).shape == (1, 500)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: x[0], r"x\[None\]"),
        (lambda x: x / 255, "trained on pixels from 0 to 255"),
        (lambda x: x > 127, "trained on pixels from 0 to 255"),
        (lambda x: x - 1.0, "trained on pixels from 0 to 255"),
    ],
)
def test_the_wrong_shape_or_units_get_a_message(model, x, spoil, message):
    with pytest.raises(UserError, match=message):
        model.predict(spoil(x))


def test_impute_continues_the_bar_and_changes_nothing_else(model, x):
    damaged = x + 0.1 * (x < 255)
    damaged[::2, :, :3] = np.nan
    filled, seen = model.impute(damaged), ~np.isnan(damaged)
    np.testing.assert_array_equal(filled[seen], damaged[seen])
    assert np.abs(filled - x)[~seen].mean() < 25 and np.isnan(damaged).any()
    np.testing.assert_array_equal(model.predict(damaged), model.predict(x))


def test_data_is_likelier_than_its_transpose(model, x):
    swapped = np.pad(x[:, :, :9].transpose(0, 2, 1), [(0, 0), (0, 0), (0, 1)])
    real, fake = (model.log_likelihood(images[:8], num_samples=5) for images in (x, swapped))
    assert real.min() > fake.max()


def test_the_imputation_table(workdir, tmp_path, monkeypatch):
    monkeypatch.setattr(imputation, "_STEPS", 10)
    monkeypatch.setattr(imputation, "_PICTURED_STEPS", (1, 10))
    runs = (str(next(workdir.glob("C1000-*"))),)
    text = imputation.run(imputation.ImputationSettings(runs=runs, workdir=tmp_path))
    fit = next(line for line in text.splitlines() if "| fit " in line).split("|")
    assert 0.004 < float(fit[3]) < 0.012  # The noise alone has variance 0.0046.
    assert len(list(tmp_path.glob("*/filling_in.png"))) == 2
