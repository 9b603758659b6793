"""Checks that what a trained model is given has the columns, shape and units that it knows."""

import math

import numpy as np

from mmgen.data.preprocessing import OVERSHOOT, ContrastNormalized, Preprocessing, Standardized
from mmgen.data.scaling import extent
from mmgen.errors import UserError

_NORMALIZED_LIMIT = 10.0  # Contrast normalisation gives values of at most about 5.


def with_channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1) if len(shape) == 2 else shape


def shaped(x: np.ndarray, own: tuple[int, ...]) -> np.ndarray:
    shape = with_channels(own)
    accepted = {own, shape, (math.prod(own),), shape[:2] if shape[2:] == (1,) else own}
    if x.dtype.kind not in "buif" or not x.ndim or x.shape[1:] not in accepted:
        raise UserError(
            f"Expected numbers of shape (examples, {', '.join(map(str, own))}), but got "
            f"{x.dtype} of shape {x.shape}. For a single example, pass x[None]."
        )
    # JAX would narrow 64-bit integers by wrapping them round.
    is_wide = x.dtype.kind in "iu" and x.itemsize > 4
    return (x.astype(np.float32) if is_wide else x).reshape(len(x), *shape)


def check_units(x: np.ndarray, preprocessing: Preprocessing, is_normalized: bool = False) -> None:
    """With `is_normalized`, a model that normalises contrast expects that to have been done."""
    low, high = extent(x)
    if max(-low, high) > float(np.finfo(np.float32).max):
        raise UserError("The examples hold infinity. Write NaN for a value that is missing.")
    if isinstance(preprocessing, Standardized):
        return
    if isinstance(preprocessing, ContrastNormalized):
        if is_normalized and max(-low, high) <= _NORMALIZED_LIMIT and not low == 0 < high:
            return
        if is_normalized or np.isnan(x).any():
            raise UserError(
                "This model's contrast normalisation cannot be undone, so it imputes normalised "
                "images. Mark the missing values in model.preprocess(images)."
            )
    white = preprocessing.white
    if low < 0 or high > white * OVERSHOOT or (white > 1 and 0 < high <= OVERSHOOT):
        raise UserError(
            f"This model was trained on pixels from 0 to {white}, but these run from "
            f"{low:g} to {high:g}. Scale them to match."
        )
