"""Small random distortions of images. None mirrors, so digits and letters keep their meaning."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float, Key

from mmgen.protocol import Keys

# Standard deviations, as shares of half the image's side.
_SHIFT = 0.06
_LINEAR = 0.08
_WARP = 0.04
_KNOTS = 4


def distorted(
    keys: Keys, x: Float[Array, "batch height width channels"]
) -> Float[Array, "batch height width channels"]:
    """An affine map near the identity, and a smooth warp on top (Simard et al., 2003)."""
    return jax.vmap(_distorted)(keys, x)


def _distorted(key: Key[Array, ""], image: Array) -> Array:
    sides = image.shape[:2]
    axes = [np.linspace(-1, 1, side) for side in sides]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"))
    draws = jax.random.normal(key, (2, 3 + _KNOTS**2))
    shift, linear, knots = draws[:, 0], draws[:, 1:3], draws[:, 3:].reshape(2, _KNOTS, _KNOTS)
    rows, columns = (_hats(axis) for axis in axes)
    moved = (
        grid
        + _SHIFT * shift[:, None, None]
        + _LINEAR * (linear[:, :, None, None] * grid).sum(1)
        + _WARP * jnp.einsum("hi,cij,wj->chw", rows, knots, columns)
    )
    where = [(own + 1) * (side - 1) / 2 for own, side in zip(moved, sides, strict=True)]
    return jax.vmap(lambda plane: map_coordinates(plane, where, 1, "nearest"), -1, -1)(image)


def _hats(positions: np.ndarray) -> Float[np.ndarray, "positions knots"]:
    """The weights that interpolate between evenly spaced knots."""
    knots = np.linspace(-1, 1, _KNOTS)
    return np.maximum(1 - abs(positions[:, None] - knots) / (knots[1] - knots[0]), 0)
