"""Winograd's 3×3 convolution as plain matrix products (Lavin and Gray, 2016).

Along one axis, m outputs are Aᵀ[(G kernel) · (Bᵀ inputs)]: m + 2 products instead of 3m. Tiling and
padding are folded into the constant matrices, so no image is ever sliced, padded or transposed.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The transforms are dense along an axis, so their cost outgrows the saving on large images.
MAX_SIZE = 64

# More points than these lose too much of float32's precision. Infinity is always the last.
_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_MAX_TILE = len(_POINTS) - 1
_KRONECKER_ENTRIES = 40  # Up to here, one product over both axes beats one for each.

_exact = partial(jnp.matmul, precision="highest")  # The transforms cancel too much for bfloat16.


class _Transforms(NamedTuple):
    inputs: Float[np.ndarray, "points*tiles size"]
    kernel: Float[np.ndarray, "points 3"]
    outputs: Float[np.ndarray, "out points*tiles"]


def conv3x3(
    x: Float[Array, "height width batch cin"], kernel: Float[Array, "3 3 cin cout"], padding: int
) -> Float[Array, "out_height out_width batch cout"]:
    """Cross-correlation with `padding` zeros on every side."""
    height, width, _, cin = x.shape
    rows, columns = _transforms(height, padding), _transforms(width, padding)
    row_points, column_points = len(rows.kernel), len(columns.kernel)

    kernel_transform = np.kron(rows.kernel, columns.kernel).astype(kernel.dtype)
    kernels = _exact(kernel_transform, kernel.reshape(9, -1)).reshape(
        row_points, 1, column_points, cin, -1
    )
    spectrum = _transform(rows.inputs, columns.inputs, x)
    tiles = spectrum.reshape(row_points, len(spectrum) // row_points, column_points, -1, cin)
    # Repeating the kernels for each row of tiles is cheaper than transposing the tiles.
    kernels = jnp.broadcast_to(kernels, (*tiles.shape[:3], *kernels.shape[3:]))
    products = jnp.einsum("ptqbc,ptqcd->ptqbd", tiles, kernels)
    return _transform(rows.outputs, columns.outputs, products.reshape(*spectrum.shape[:3], -1))


@cache
def _transforms(size: int, padding: int) -> _Transforms:
    out = size + 2 * padding - 2
    tiles = math.ceil(out / _MAX_TILE)
    tile = math.ceil(out / tiles)
    points = tile + 2

    def evaluate(coefficients: int) -> np.ndarray:
        """Evaluates a polynomial at the points. At infinity that is its leading coefficient."""
        finite = np.vander(_POINTS[: points - 1], coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    inputs = np.zeros((points, tiles, tiles * tile + 2))
    outputs = np.zeros((tiles * tile, points, tiles))
    for index in range(tiles):
        start = index * tile
        inputs[:, index, start : start + points] = np.linalg.inv(evaluate(points)).T
        outputs[start : start + tile, :, index] = evaluate(tile).T
    return _Transforms(
        inputs[..., padding : padding + size].reshape(-1, size),
        evaluate(3),
        outputs[:out].reshape(out, -1),
    )


def _transform(rows: np.ndarray, columns: np.ndarray, x: Array) -> Array:
    """`_separable` with its own transpose as the gradient; autodiff's would move axes about."""

    @jax.custom_vjp
    def apply(x: Array) -> Array:
        return _separable(rows, columns, x)

    apply.defvjp(
        lambda x: (apply(x), None), lambda _, cotangent: (_separable(rows.T, columns.T, cotangent),)
    )
    return apply(x)


def _separable(
    rows: Float[np.ndarray, "p height"],
    columns: Float[np.ndarray, "q width"],
    x: Float[Array, "height width batch channels"],
) -> Float[Array, "p q batch channels"]:
    def along_first(matrix: np.ndarray, x: Array) -> Array:
        return _exact(matrix.astype(x.dtype), x.reshape(matrix.shape[1], -1))

    def along_second(x: Array) -> Array:
        stacked = jnp.broadcast_to(columns.astype(x.dtype), (len(x), *columns.shape))
        return _exact(stacked, x.reshape(len(x), columns.shape[1], -1))

    if max(rows.size, columns.size) <= _KRONECKER_ENTRIES:
        y = along_first(np.kron(rows, columns), x)
    elif len(rows) > len(x):  # The batched product is the slower one, so it gets the smaller array.
        y = along_first(rows, along_second(x))
    else:
        y = along_second(along_first(rows, x))
    return y.reshape(len(rows), len(columns), *x.shape[2:])
