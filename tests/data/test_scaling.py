"""Which scaling data gets, and which later examples that scaling takes."""

import jax
import numpy as np
import pytest
from sklearn.preprocessing import MinMaxScaler

from mmgen.data.dataset import Dataset, Split
from mmgen.data.preprocessing import ContrastNormalized, Pixels, Ranged
from mmgen.data.scaling import standardized, white_level
from mmgen.errors import UserError


def dataset(train, test=None):
    splits = (train, train[:0], train if test is None else test)
    return Dataset(*(Split(x, np.zeros(len(x), int)) for x in splits), (0,), train.shape[1:])


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize(
    ("level", "spread"),
    [
        ([0, 0, 1e5], [1, 1, 1]),
        ([0, 0, 1e5], [1, 1, 1e3]),
        ([0, 0, 1e5], [1, 1, 0]),
        ([0, 0, 0], [1e3, 1e3, 1]),
        ([10, 20, 5e4], [1, 1, 100]),  # Never negative and near 65535, as 16-bit pixels are.
    ],
)
def test_sensors_in_unlike_units_are_scaled_as_flat_rows_are(rng, level, spread, axes):
    x = np.float32(rng.normal(level, spread, (80, 12, 3))).transpose(axes)[..., None]
    x[0, 0, 0] = np.nan
    flat, scaling = x.reshape(80, -1), standardized(dataset(x))
    assert white_level(dataset(x)) is None
    np.testing.assert_array_equal(scaling(x).reshape(80, -1), standardized(dataset(flat))(flat))
    np.testing.assert_allclose(scaling.invert(scaling(x)), x, 1e-5, 1e-3)


@pytest.mark.parametrize(
    "convert", [lambda x: x / 127.5 - 1, lambda x: (x - 33.0) / 78, lambda x: 16 * np.uint16(x)]
)
@pytest.mark.parametrize("count", [30, 1000])
def test_real_images_that_are_not_pixels_keep_one_scale(digits, convert, count):
    x = convert(digits.train.x[:: 4000 // count])
    scaling = standardized(dataset(x))
    np.testing.assert_allclose([scaling.mean, scaling.scale], [[x.mean()], [x.std()]])


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_real_pixels_in_floats_are_pixels(digits, white):
    x = np.float32(digits.train.x[::20] / 255 * white)
    assert white_level(dataset(x)) == white_level(dataset(x.reshape(200, -1))) == white


def test_held_out_counts_may_pass_the_training_maximum(rng):
    counts = rng.poisson(0.3, (200, 120))
    counts[150:, 7] *= 30
    scaler = MinMaxScaler().fit(counts[:150])
    train, held_out = scaler.transform(counts[:150]), scaler.transform(counts[150:])
    pixels = Pixels(white_level(dataset(train)))
    for row in held_out:
        pixels.check_units(row[None])
    assert held_out.max() > 16 and pixels(held_out).max() == 1
    assert white_level(dataset(train, held_out)) is None
    for wrong in (255 * held_out, 2 * held_out - 1):
        with pytest.raises(UserError, match="pixels from 0 to 1,"):
            pixels.check_units(wrong)


@pytest.mark.parametrize("marker", [1e20, -1e30, 9.97e36, np.inf])
def test_a_marker_for_a_gap_is_named_in_any_split(rng, marker):
    good = np.float32(rng.normal(size=(20, 3)))
    bad = good.copy()
    bad[5:, 2] = marker
    with pytest.raises(UserError, match=r"Cell \[5, 2\] of the training examples"):
        standardized(dataset(bad, good))
    with pytest.raises(UserError, match=r"Cell \[5, 2\] of the test split"):
        standardized(dataset(good, bad))


def test_values_that_are_huge_together_are_scaled(rng):
    x = np.float32(rng.uniform(1, 9, (50, 2)) * [1e30, 1])
    np.testing.assert_allclose(standardized(dataset(x))(x).std(0), 1, 1e-5)


def test_a_test_split_of_bytes_beside_signed_images_is_refused(digits):
    x = digits.train.x[:50]
    with pytest.raises(UserError, match="test split is on another scale"):
        standardized(dataset(x / 127.5 - 1, x))


def test_the_stored_type_does_not_tell_runs_apart():
    x = np.arange(12).reshape(4, 3)
    assert standardized(dataset(np.uint8(x))) == standardized(dataset(np.float32(x)))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: Pixels(255),
        lambda x: ContrastNormalized(255),
        lambda x: Ranged(255, "unit"),
        lambda x: standardized(dataset(x), "positive"),
        lambda x: standardized(dataset(x * np.float32([[1], [1], [1e4]]))),
    ],
)
def test_both_maps_export_with_a_symbolic_batch(rng, make):
    x = np.float32(rng.uniform(0, 255, (7, 4, 3, 2)))
    preprocessing = make(x)

    def there_and_back(x):
        return preprocessing.invert(preprocessing(x))

    any_batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4, 3, 2"), np.float32)
    with jax.numpy_rank_promotion("raise"):
        exported = jax.export.export(jax.jit(there_and_back))(any_batch)
    np.testing.assert_allclose(exported.call(x), there_and_back(x), 1e-3, 1e-3)
