"""pandas DataFrames, as a model takes and returns them. pandas is imported only once one is met."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from mmgen.data.tables import values
from mmgen.data.tables.cells import Array, Cells, is_categorical, numbers, value_type
from mmgen.data.tables.columns import Column
from mmgen.data.tables.values import Values

DataFrame = Any


def is_frame(x: object) -> bool:
    """Whether `x` is a DataFrame, told without importing pandas."""
    return hasattr(x, "columns") and hasattr(x, "iloc")


def cells_of(frame: DataFrame) -> Cells:
    """The frame's columns, with their names as text."""
    names = tuple(str(name).strip() for name in frame.columns)
    return Cells("the DataFrame", names, [column_of(series) for _, series in frame.items()])


def column_of(series: Any) -> Array:
    """A Series, an array or a list as an Arrow array. Values of mixed types become text."""
    import pyarrow as pa

    with suppress(pa.ArrowException, OverflowError, TypeError):  # Also if sparse or big-endian.
        column = pa.array(series, from_pandas=True)
        if not is_categorical(column) or value_type(column) != "other":  # Such as pandas.cut's.
            return column
    if hasattr(series, "cat"):  # Read one by one beside a gap, intervals change their spelling.
        spelled = pa.array([str(category) for category in series.cat.categories])
        return spelled.take(pa.array(codes := series.cat.codes.to_numpy(), mask=codes < 0))
    own = [None if str(value) in ("None", "nan", "<NA>", "NaT") else value for value in series]
    is_numeric = all(v is None or (isinstance(v, Real) and abs(float(v)) < 2**53) for v in own)
    return pa.array([value if is_numeric or value is None else str(value) for value in own])


def as_array(x: Any, schema: Sequence[Column]) -> np.ndarray:
    """Reads a DataFrame for a trained model.

    Args:
        x: A DataFrame, whose columns are matched by name. Anything else is taken for an array.
        schema: The model's columns. With none, all the frame's are taken for numbers, in order.

    Returns:
        The values. A category that the model does not have is NaN, with a warning.
    """
    if not is_frame(x):
        return np.asarray(x)
    cells = cells_of(x)
    schema = schema or [Column("", "real")] * len(cells.header)
    encoded = values.encode(schema, cells, values.positions(schema, cells.names))
    values.warn_of_unknown(cells.origin, encoded.unknown, set())
    return encoded.x


def like(x: Any, filled: np.ndarray, schema: Sequence[Column]) -> Any:
    """Puts filled values into a DataFrame's gaps.

    Args:
        x: What `as_array` was given.
        filled: What it returned, with values in place of NaN.
        schema: The model's columns.

    Returns:
        A copy of the frame with its other cells and its dtypes as they were, or `filled` if `x` is
        no frame. A column of numbers that has to take text, as an empty one may, holds objects.
    """
    if not is_frame(x):
        return filled
    cells, copy = cells_of(x), x.copy()
    schema = schema or [Column("", "real")] * len(cells.header)
    indices = values.positions(schema, cells.names)
    is_gap = values.encode(schema, cells, indices).is_gap
    for position in np.flatnonzero(is_gap.any(0)).tolist():
        index, rows = indices[position], np.flatnonzero(is_gap[:, position])
        new = values.fills(schema[position], filled[rows, position], cells.columns[index])
        copy.isetitem(index, _with_values(x.iloc[:, index], rows, new))
    return copy


def from_values(x: Values, schema: Sequence[Column]) -> DataFrame:
    """Makes a DataFrame of a model's values.

    Args:
        x: The values.
        schema: Their columns. One that has no name is named by its position.

    Returns:
        A frame of floats, integers, booleans and categories' own values.
    """
    import pandas as pd

    series = [values.decode(c, own).to_pandas() for c, own in zip(schema, x.T, strict=True)]
    names = [column.name or index for index, column in enumerate(schema)]
    return pd.DataFrame(dict(enumerate(series))).set_axis(names, axis=1)


def _with_values(series: Any, rows: np.ndarray, new: Array) -> Any:
    import pandas as pd

    own = new.to_pylist()
    if isinstance(series.dtype, pd.CategoricalDtype):
        spelled = {str(category): category for category in series.cat.categories}
        own = [spelled.get(value, value) for value in own]
        absent = dict.fromkeys(v for v in own if v is not None and v not in series.cat.categories)
        series = series.cat.add_categories(list(absent)) if absent else series
    elif isinstance(series.dtype, pd.SparseDtype):  # It cannot be written to.
        return _with_values(series.sparse.to_dense(), rows, new).astype(series.dtype)
    elif series.dtype.kind in "fiu" and value_type(new) in ("text", "boolean"):
        is_text = value_type(new) == "text" and numbers(new, ".")[1].any()
        series = series.astype(object) if is_text or series.isna().all() else series
    series = series.copy()
    series.iloc[rows] = pd.array(own, dtype=series.dtype)
    return series
