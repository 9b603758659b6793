"""The defaults on colour images."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mmgen
from mmgen.nets.papers import Sizes, photo_convnet


@pytest.mark.parametrize("shape", [(17, 23, 3), (40, 56, 3), (128, 90, 1)])
def test_images_of_any_size_come_back_in_their_shape(shape):
    encoder, decoder = photo_convnet(Sizes(shape, heads=2))
    x, key = jnp.zeros((2, *shape)), jax.random.key(0)
    (features, hidden), _ = jax.eval_shape(encoder.init_with_output, key, x)
    assert features.shape == (2, 256) and hidden.shape[1] <= 256 + 3 * 20 * 20
    outputs, _ = jax.eval_shape(decoder.init_with_output, key, features)
    assert outputs.shape == (2, *shape[:2], 2 * shape[2])


def test_the_blocks_are_white_after_the_encoder_has_measured_them(rng):
    x = (rng.normal(size=(200, 8, 8, 3)) + 2 * rng.normal(size=(200, 1, 1, 1)) + 5).astype("f")
    encoder = photo_convnet(Sizes((8, 8, 3)))[0]
    params = encoder.starting_at({}, jnp.array(x))
    blocks = x.reshape(200, 4, 2, 4, 2, 3).swapaxes(2, 3).reshape(-1, 12)
    white = (blocks - params["mean"]) / params["scale"] @ params["whitener"].reshape(12, 12)
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(12), atol=0.07)


@pytest.mark.slow
@pytest.mark.computes
def test_classes_that_are_mirror_images_are_learned_and_colours_come_back(rng, tmp_path):
    y = np.arange(300) % 2
    x = (
        rng.integers(0, 120, (300, 1, 1, 3))
        + np.linspace(0, 130, 18)[:, None]
        + np.zeros((16, 1, 1))
    )
    x = np.where(y[:, None, None, None], x, x[:, :, ::-1]).astype(np.uint8)
    mmgen.fit("cmmva", x[:200], y[:200], epochs=160, width=12, progress=False).save(tmp_path / "a")
    model, x = mmgen.load(tmp_path / "a"), x[200:]
    assert model.settings["network"] == "photo_convnet" and model.settings["mirror"]
    assert np.mean(model.predict(x) == y[200:]) > 0.9  # Mirroring to the end would give a half.
    assert np.mean((model.reconstruct(x) - x) ** 2) < x.var(0).mean() / 5
    holed = np.where(np.arange(18)[:, None] == 9, np.nan, x[:4])
    assert abs(model.impute(holed) - x[:4]).max() < 60
    exported = model.export("reconstruct").call(x[:3].astype(np.float32))
    np.testing.assert_allclose(exported, model.reconstruct(x[:3]), atol=0.1)
