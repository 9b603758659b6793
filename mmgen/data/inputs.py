"""Checks that what a trained model is given has the columns, shape and units that it knows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmgen.data.delimited import key
from mmgen.data.preprocessing import OVERSHOOT, ContrastNormalized, Preprocessing, Standardized
from mmgen.data.scaling import extent
from mmgen.errors import UserError

_NORMALIZED_LIMIT = 10.0  # Contrast normalisation gives values of at most about 5.


def as_array(x: Any, columns: Sequence[str]) -> np.ndarray:
    """Of a DataFrame, the named columns in their order."""
    if not hasattr(x, "columns"):
        return np.asarray(x)
    try:
        return x[_matched(x, columns)].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"The table holds something other than numbers: {error}.") from error


def like(x: Any, filled: np.ndarray, columns: Sequence[str]) -> Any:
    """`filled`, or if `x` is a DataFrame, a copy of it with its gaps taken from `filled`."""
    if not hasattr(x, "columns"):
        return filled
    copy = x.copy()
    for name, values in zip(_matched(x, columns), filled.T, strict=True):
        if copy[name].isna().any():
            copy[name] = values
    return copy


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


def _matched(frame: Any, columns: Sequence[str]) -> list[Any]:
    own = {key(str(name)): name for name in frame.columns}
    matched = [name if name in frame.columns else own.get(key(name)) for name in columns]
    if absent := [name for name, match in zip(columns, matched, strict=True) if match is None]:
        raise UserError(f"The table lacks the columns {', '.join(absent[:20])}. Add them, empty.")
    return matched or list(frame.columns)
