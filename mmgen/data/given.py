"""A data set from arrays or DataFrames that are in memory."""

from pathlib import Path
from typing import Any

import numpy as np

from mmgen.data.dataset import Source
from mmgen.data.labels import source_from_arrays
from mmgen.data.splits import Selection
from mmgen.errors import UserError

NAME = "<memory>"


def source(x: Any, y: Any, validation: Any, test: Any, selection: Selection) -> Source:
    """The examples that `mmgen.fit` was given.

    Args:
        x: An array or a DataFrame.
        y: Labels, the name of a DataFrame's column of them, or None for a single class.
        validation: `(x, y)`, or only `x` if `y` is a name or None. None if there is none.
        test: Likewise.
        selection: Says which columns to leave out.
    """
    parts = {"training": (x, y)}
    for name, part in {"validation": validation, "test": test}.items():
        is_pair = isinstance(part, tuple | list) and len(part) == 2
        if part is not None and not is_pair and not (y is None or isinstance(y, str)):
            raise UserError(f"{name} must be a pair (x, y).")
        if part is not None:
            parts[name] = tuple(part) if is_pair else (part, y)
    arrays = {name: _arrays(name, *part) for name, part in parts.items()}
    training, *held_out = (arrays[name] for name in ("training", "validation") if name in arrays)
    for name, own in arrays.items():
        if own[0].shape[1:] != training[0].shape[1:]:
            raise UserError(
                f"The {name} examples have shape {own[0].shape}, and the training examples "
                f"{training[0].shape}. They must agree after the first axis."
            )
    joined = (
        [np.concatenate(each) for each in zip(training, *held_out, strict=True)]
        if held_out
        else training
    )
    whole = source_from_arrays(Path("the data"), *joined, *arrays.get("test", ()))
    return whole._replace(validation_size=sum(len(own[0]) for own in held_out))


def _arrays(name: str, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    x = x.astype(float).filled(np.nan) if np.ma.is_masked(x) else np.asarray(x)
    if isinstance(y, str):
        raise UserError(f"y names the column {y!r}, but only a DataFrame or a table has columns.")
    y = np.zeros(x.shape[:1], int) if y is None else np.asarray(y)
    if y.dtype == object:
        if not all(isinstance(label, str | int | np.integer) for label in y.flat):
            raise UserError(f"The {name} labels must be whole numbers or text, with none missing.")
        y = np.array(y.tolist())
    if y.shape[:1] != x.shape[:1]:
        raise UserError(f"The {name} examples have shape {x.shape}, but their labels {y.shape}.")
    return x, y
