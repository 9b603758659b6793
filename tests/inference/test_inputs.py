"""What a trained model makes of arrays and image files that differ from its training data."""

import dataclasses
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

import mmgen
from mmgen.cli.main import main
from mmgen.data.dataset import Dataset, Split
from mmgen.data.preprocessing import Pixels
from mmgen.data.scaling import standardized, white_level
from mmgen.errors import UserError
from mmgen.inference import commands, reading
from mmgen.inference.trained import TrainedModel
from mmgen.sklearn import MaxMarginClassifier
from mmgen.store.description import Description

RUNS = Path(__file__).parent.parent / "store/format_2"
METHODS = ("predict", "scores", "features", "reconstruct", "log_likelihood", "impute")
UNITS = {
    "bytes": lambda x: x,
    "unit": lambda x: x / 255,
    "signed": lambda x: x / 127.5 - 1,
    "normalised": lambda x: (x - 33.0) / 78,
    "12 bits": lambda x: 16 * np.uint16(x),
    "16 bits": lambda x: 257 * np.uint16(x),
    "dark": lambda x: x // 5,
}


@dataclasses.dataclass(frozen=True)
class Untrained:
    """Stands in for a network, and imputes the inputs' zero."""

    cpu_batch: int = 8

    def impute(self, params, x, keys, method):
        return jax.numpy.nan_to_num(x)


def model_of(x):
    split = Split(x[..., None], np.zeros(len(x), int))
    data = Dataset(split, split, split, (0,), x.shape[1:])
    preprocessing = Pixels(white) if (white := white_level(data)) else standardized(data)
    return TrainedModel(Description(Untrained(), preprocessing, (0,), x.shape[1:]), {})


@pytest.fixture(scope="module")
def pictures(digits):
    return digits.train.x[::100, ..., 0]


@pytest.fixture(scope="module", params=["mmva_table", "dpbn_table"])
def model(request):
    return mmgen.load(RUNS / request.param)


@pytest.mark.parametrize("unit", ["bytes", "unit", "signed", "16 bits"])
@pytest.mark.parametrize("depth", ["bytes", "16 bits"])
def test_an_image_file_arrives_in_the_training_datas_units(pictures, tmp_path, unit, depth):
    x = UNITS[unit](pictures)
    Image.fromarray(UNITS[depth](pictures[0])).save(tmp_path / "a.png")
    np.testing.assert_allclose(
        reading.image(model_of(x), tmp_path / "a.png")[..., 0], x[0], 0, 1e-6
    )


@pytest.mark.parametrize("unit", ["12 bits", "dark"])
def test_a_file_of_the_training_datas_type_is_read_as_it_is(pictures, tmp_path, unit):
    x = UNITS[unit](pictures)
    Image.fromarray(x[0]).save(tmp_path / "a.png")
    np.testing.assert_array_equal(reading.image(model_of(x), tmp_path / "a.png")[..., 0], x[0])


@pytest.mark.parametrize("unit", ["12 bits", "normalised"])
def test_a_file_of_unknown_scale_gets_a_message(pictures, tmp_path, unit):
    Image.fromarray(pictures[0]).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="cannot tell what black and white are in 8-bit"):
        reading.image(model_of(UNITS[unit](pictures)), tmp_path / "a.png")


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        *((unit, "bytes") for unit in ("unit", "signed", "normalised", "12 bits", "16 bits")),
        *((unit, "unit") for unit in ("bytes", "signed", "12 bits", "16 bits", "dark")),
        *(("unit", "signed"), ("bytes", "16 bits")),
    ],
)
def test_arrays_in_other_units_get_a_message(pictures, trained, given):
    own, other = UNITS[trained](pictures), UNITS[given](pictures)
    model = model_of(own)
    for example in own:
        model.description.preprocessing.check_units(np.float32(example[None, ..., None]))
    for x in (other, other[:1], np.float32(other)):
        with pytest.raises(UserError, match="Scale them to match"):
            model.preprocess(x)


def test_a_dark_image_is_filled_in_its_own_units(pictures, tmp_path):
    x = UNITS["dark"](pictures)
    opacity = np.full_like(x[0], 255)
    opacity[:3] = 0
    Image.fromarray(np.dstack([x[0], opacity])).save(tmp_path / "a.png")
    commands.impute(model_of(x), tmp_path / "a.png", tmp_path / "b.png", 0)
    expected = np.where(opacity, x[0], round(x.mean()))
    np.testing.assert_array_equal(Image.open(tmp_path / "b.png"), expected)


@pytest.mark.parametrize("dtype", [">f4", ">f8", ">i2", ">i8", np.longdouble])
def test_any_byte_order_and_width_gives_the_same_scores(model, dtype):
    x = np.float32([[1, 6, 100, 0], [3, -9, 20, 1]])
    np.testing.assert_allclose(model.scores(x.astype(dtype)), model.scores(x), 1e-5)


@pytest.mark.parametrize("value", [1e30, 9.97e36, -1e300, np.inf])
@pytest.mark.parametrize("method", METHODS)
def test_an_absurd_value_is_named(model, method, value):
    x = np.array([[1, 6, 100, 0], [np.nan, 6, value, 0]])
    with pytest.raises(UserError, match=r"Cell \[1, 2\] .* column 'c'") as raised:
        getattr(model, method)(x)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_no_answer_is_nan_even_from_broken_weights():
    model = mmgen.load(RUNS / "mmva_table")
    broken = TrainedModel(model.description, jax.tree.map(lambda a: a * np.nan, model.params))
    for method in ("predict", "impute"):
        with pytest.raises(UserError, match=r"Cell \[0, 2\] .* no finite answer"):
            getattr(broken, method)([[np.nan, 6, 100, 0]])
    with pytest.raises(UserError, match="no finite answer"):
        model.decode([[0, np.nan]])


def test_a_masked_value_is_missing():
    model, x = mmgen.load(RUNS / "mmva_table"), np.array([[1, 6, 9.97e36, 0]])
    masked = np.ma.masked_greater(x, 1e30)
    np.testing.assert_array_equal(model.scores(masked), model.scores(masked.filled(np.nan)))


@pytest.mark.parametrize(("command", "name"), [("predict", "y.csv"), ("impute", "y.npy")])
def test_a_cell_is_named_by_its_row_in_the_file(tmp_path, monkeypatch, command, name):
    monkeypatch.setattr(reading, "piece_length", lambda model: 4)
    (folder := tmp_path / "Project [2026]").mkdir()
    x = np.ones((11, 4), ">f4")
    x[9, 1] = 1e30
    np.save(source := folder / "x.npy", x)
    with pytest.raises(SystemExit, match=r"Cell \[9, 1\]"):
        main(["mmgen", command, str(RUNS / "mmva_table"), str(source), f"--output={folder / name}"])
    assert list(folder.iterdir()) == [source]


@pytest.mark.slow
def test_the_classifier_scores_counts_above_the_training_maximum(rng):
    y = np.arange(300) % 2
    counts = rng.poisson(np.where(np.arange(120) % 2 == y[:, None], 0.6, 0.1))
    x = counts / counts[:200].max(0)
    classifier = MaxMarginClassifier(epochs=20).fit(x[:200], y[:200])
    assert x[200:].max() > 1 and classifier.score(x[200:], y[200:]) > 0.95


@pytest.mark.slow
def test_a_sensor_near_100000_hides_no_other(rng, tmp_path):
    y = np.arange(200) % 2
    x = rng.normal([0, 0, 1e5], [1, 1, 100], (200, 10, 3))
    x[..., 0] += 4 * y[:, None]
    np.savez(path := tmp_path / "sensors.npz", x=x.astype(">f4"), y=y)
    flags = f"--dataset={path}", f"--workdir={tmp_path / 'runs'}", "--model=mmva", "--epochs=20"
    main(["mmgen", "train", *flags])
    np.testing.assert_array_equal(mmgen.load(tmp_path / "runs").predict(x), y)
