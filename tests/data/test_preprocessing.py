import numpy as np
import pytest
from scipy import ndimage

from mmgen.data.dataset import Dataset, Split
from mmgen.data.preprocessing import ContrastNormalized, Pixels, Ranged, dithered, white_level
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


@pytest.mark.parametrize(
    "data", [dataset(BYTES / 128 - 1), dataset(BYTES, BYTES / 255), dataset(BYTES / 240)]
)
def test_values_that_are_not_pixels_on_one_scale_are_refused(data):
    with pytest.raises(UserError, match="Scale the"):
        white_level(data)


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
