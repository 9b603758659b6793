"""Checks that what a trained model is given has the shape and units that it knows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mmgen.data import values
from mmgen.data.tables import frames
from mmgen.data.values import CellError
from mmgen.errors import UserError
from mmgen.store.description import Description


def as_array(x: Any, columns: Sequence[str]) -> np.ndarray:
    """Makes an array of whatever the user passed.

    Args:
        x: An array, nested lists or a DataFrame.
        columns: The columns to take from a DataFrame.

    Returns:
        Its values, with NaN wherever a masked array is masked.
    """
    if np.ma.is_masked(x) and x.dtype.kind in "buif":
        return x.astype(np.result_type(x, np.float32)).filled(np.nan)
    return frames.as_array(x, columns)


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
