"""Checks that what a trained model is given has the shape and units that it knows."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from mmgen.data import values
from mmgen.data.tables import frames
from mmgen.data.tables.columns import Column
from mmgen.data.values import CellError
from mmgen.errors import UserError
from mmgen.store.description import Description


def as_array(x: Any, description: Description) -> np.ndarray:
    """Makes an array of whatever the user passed.

    Args:
        x: An array, nested lists or a DataFrame. Categories are spelled as in training.
        description: Of the model.

    Returns:
        Its values, with NaN wherever a masked array is masked, and an index for each category.
    """
    if np.ma.is_masked(x) and x.dtype.kind in "buif":
        x = x.astype(np.result_type(x, np.float32)).filled(np.nan)
    x = as_frame_if_needed(x, description)
    return frames.as_array(x, schema_of(description)) if frames.is_frame(x) else np.asarray(x)


def as_frame_if_needed(x: Any, description: Description) -> Any:
    """An array has no names, so where there are categories to look up it gets the model's."""
    if frames.is_frame(x) or all(column.is_number for column in description.schema):
        return x
    import pandas as pd

    if (rows := np.asarray(x, object)).shape[1:] != description.example_shape:
        raise UserError(
            f"Expected a DataFrame, or rows of {', '.join(description.columns[:20])}, but got an "
            f"array of shape {rows.shape}."
        )
    return pd.DataFrame(rows, columns=list(description.columns))


def schema_of(description: Description) -> tuple[Column, ...]:
    """The kind of each value. Those of an array, and of a table in format 2, are all real."""
    names = description.columns or [""] * math.prod(description.example_shape)
    return description.schema or _all_real(tuple(names))


@lru_cache(maxsize=8)
def _all_real(names: tuple[str, ...]) -> tuple[Column, ...]:
    return tuple(Column(name, "real") for name in names)


def with_channels(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns an example's shape as the networks see it: a grey image gains a channel axis."""
    return (*shape, 1) if len(shape) == 2 else shape


def shaped(x: np.ndarray, own: tuple[int, ...]) -> np.ndarray:
    """Brings examples into the networks' shape, and a type that JAX takes.

    Args:
        x: Examples of shape `own`, with or without a grey image's channel axis, or flat.
        own: The shape of an example in training.

    Returns:
        The same values, none of which is infinite.
    """
    shape = with_channels(own)
    accepted = {own, shape, (math.prod(own),), shape[:2] if shape[2:] == (1,) else own}
    if x.dtype.kind not in "buif" or not x.ndim or x.shape[1:] not in accepted:
        raise UserError(
            f"Expected numbers of shape (examples, {', '.join(map(str, own))}), but got "
            f"{x.dtype} of shape {x.shape}. For a single example, pass x[None]."
        )
    values.check_finite(x)
    # JAX would narrow 64-bit integers by wrapping them round, and has no long double.
    if x.itemsize > (8 if x.dtype.kind == "f" else 4):
        x = x.astype(float)
    return values.native(x).reshape(len(x), *shape)


def checked(x: np.ndarray, description: Description, *, inverted: bool = False) -> np.ndarray:
    """As `shaped`, and refuses examples that are not in the training data's units.

    Args:
        x: Examples.
        description: Of the model.
        inverted: Whether they should be in the units that the model returns.

    Returns:
        The examples in the networks' shape.
    """
    with naming_cells(description):
        x = shaped(x, description.example_shape)
        description.preprocessing.check_units(x, inverted=inverted)
    if x.ndim == 2 and hasattr(description.preprocessing, "low"):
        _warn_of_other_units(x, description)
    return x


@contextmanager
def naming_cells(description: Description) -> Iterator[None]:
    """Makes a `CellError` name its column, and leave out a channel axis that we added."""
    try:
        yield
    except CellError as error:
        error.index = error.index[: 1 + len(description.example_shape)]
        if description.columns:
            error.column = description.columns[error.index[1]]
        raise


def check_answers(x: np.ndarray, is_answered: np.ndarray) -> None:
    """Refuses the first example that the model gave no finite answer for.

    Args:
        x: The examples.
        is_answered: Which values of the answers are usable, with a row for each example.

    Raises:
        CellError: Naming the likeliest cause: that example's largest value, or else its first gap.
    """
    if is_answered.all():
        return
    row = int(is_answered.reshape(len(x), -1).all(1).argmin())
    example = x[row : row + 1]
    problem = "The model has no finite answer for that example. Check its values, or leave it out."
    with values.counting_from(row):
        raise CellError.at(example, np.nan_to_num(abs(example.astype(float)), nan=-1), problem)


def _warn_of_other_units(x: np.ndarray, description: Description) -> None:
    """Of each column whose values are all far outside the training range."""
    scaling: Any = description.preprocessing
    low, high = np.array(scaling.low), np.array(scaling.high)
    room = (high - low) / 4 + 1e-6 * np.maximum(abs(low), abs(high))
    least, greatest = (f.reduce(x.astype(float), initial=np.nan) for f in (np.fmin, np.fmax))
    for index in np.flatnonzero((high > low) & ((least > high + room) | (greatest < low - room)))[
        :5
    ]:
        name = repr(description.columns[index]) if description.columns else index
        warnings.warn(
            f"Every value in the column {name} is far outside the training data's {low[index]:g} "
            f"to {high[index]:g}. Check its unit.",
            stacklevel=1,
        )
