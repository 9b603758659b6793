import numpy as np
import pytest
from scipy import ndimage

from mmgen.data.dataset import Dataset, Split
from mmgen.data.preprocessing import ContrastNormalized, Pixels, Ranged, dithered
from mmgen.data.scaling import standardized, white_level
from mmgen.errors import UserError

BYTES = np.arange(256, dtype=np.uint8).reshape(4, 8, 8, 1)


def dataset(train, test=None):
    y = np.zeros(len(train), int)
    test = Split(train if test is None else test, y)
    return Dataset(Split(train, y), Split(train[:0], y[:0]), test, (0,), train.shape[1:])


@pytest.mark.parametrize("x", [BYTES, 1.0 * BYTES, BYTES / 255, 257 * BYTES.astype(np.uint16)])
def test_pixels_in_any_usual_scale_become_the_same_inputs(x):
    pixels = Pixels(white_level(dataset(x)))
    np.testing.assert_allclose(pixels(x), BYTES / 256, 1e-6)
    np.testing.assert_allclose(pixels.invert(pixels(x)), x, 1e-6)


def test_splits_on_different_scales_are_refused():
    with pytest.raises(UserError, match="Scale them alike"):
        white_level(dataset(BYTES, BYTES / 255))


@pytest.mark.parametrize("x", [BYTES / 128 - 1, BYTES / 16, BYTES.reshape(32, 8)])
def test_what_is_not_pixels_is_standardised(x):
    data = dataset(x)
    scaling = standardized(data)
    assert white_level(data) is None
    np.testing.assert_allclose([scaling(x).mean(), scaling(x).std()], [0, 1], atol=1e-5)
    np.testing.assert_allclose(scaling.invert(scaling(x)), x, atol=1e-4)


@pytest.mark.parametrize("data_range", ["real", "positive", "unit"])
def test_columns_in_unlike_units_come_back_from_each_range(rng, data_range):
    x = np.float32(rng.normal(size=(50, 4)) * [1e-6, 1, 1e6, 0] + [0, 5, 0, 7])
    x[0, 1] = np.nan
    scaling = standardized(dataset(x), data_range)
    np.testing.assert_allclose(np.nanstd(standardized(dataset(x))(x), 0), [1, 1, 1, 0], 1e-5)
    np.testing.assert_allclose(scaling.invert(scaling(x))[1:], x[1:], 1e-2)


def test_contrast_normalisation_matches_scipy(rng):
    images = rng.integers(0, 256, (2, 12, 9, 3), np.uint8)

    def blur(plane):
        return ndimage.gaussian_filter(plane, 2, mode="constant", radius=3)

    for image, ours in zip(images, ContrastNormalized(255)(images), strict=True):
        image = (image - image.mean()) / np.linalg.norm(image - image.mean())
        for channel in range(3):
            centred = image[..., channel] - blur(image[..., channel])
            contrast = np.sqrt(blur(centred**2))
            expected = centred / np.maximum(contrast, max(contrast.mean(), 1e-4))
            np.testing.assert_allclose(ours[..., channel], expected, atol=1e-4)


def test_a_flat_image_stays_flat():
    assert abs(ContrastNormalized(255)(np.full((1, 32, 32, 3), 77, np.uint8))).max() < 0.1


@pytest.mark.parametrize("activation", ["real", "positive", "unit", "sigmoid"])
def test_ranges_can_be_undone_and_move_black_and_white_inside(activation):
    ranged = Ranged(255, activation)
    expected = np.where(BYTES == 0, 2.55, np.where(BYTES == 255, 252.45, BYTES))
    np.testing.assert_allclose(ranged.invert(ranged(BYTES)), expected, atol=0.01)


def test_dither_moves_towards_grey_by_a_hundredth_on_average():
    x = np.tile(np.array([0, 255], np.uint8), (5000, 1))
    moved = dithered(dataset(x), 255).train.x / 255
    np.testing.assert_allclose(moved.mean(0), [0.01, 0.99], atol=1e-3)
    assert moved.min() >= 0 and moved.max() <= 1


def test_a_wide_table_is_not_pixels_and_its_odd_column_keeps_its_own_scale(rng):
    x = rng.uniform(size=(200, 120)) * [1e-3, *[1] * 119]
    assert white_level(dataset(x)) is None
    assert standardized(dataset(x))(x)[:, 0].std() == pytest.approx(1, 1e-3)
    assert white_level(dataset(np.where(x > 0.5, x, 0))) == 1
