"""From a table's cells to a model's values, and back to values of each column's own kind."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mmgen.data.tables import cells as _cells
from mmgen.data.tables.cells import Array, Cells, Names, key
from mmgen.data.tables.columns import Category, Column, as_categories, booleans, is_blank
from mmgen.errors import UserError

Values = Float[np.ndarray, "rows columns"]


class Encoded(NamedTuple):
    """A table's values.

    Attributes:
        x: NaN at gaps, and at categories that the schema does not have.
        is_gap: Which cells are empty, and so may be filled.
        unknown: For each column that has such categories, one of them.
    """

    x: Values
    is_gap: Bool[np.ndarray, "rows columns"]
    unknown: dict[str, Category]


def positions(schema: Sequence[Column], names: Names) -> list[int]:
    """The table's column for each of the schema's: by name, or in order if those have none."""
    if not any(column.name for column in schema):
        indices = list(range(len(names.unique)))
        if len(indices) != len(schema):  # It may have a label, or an index that pandas saved.
            own = [key(name) for name in names.unique]
            indices = [i for i in indices if own[i] not in ("label", f"unnamed: {i}")]
        if len(indices) != len(schema):
            raise UserError(
                f"{names.origin} has {len(indices)} columns of values, and the model takes "
                f"{len(schema)}, in order. Add or remove columns."
            )
        return indices
    found = [names.find(column.name) for column in schema]
    if absent := [c.name for c, index in zip(schema, found, strict=True) if index is None]:
        raise UserError(
            f"{names.origin} lacks the columns {', '.join(absent[:20])}. "
            "Add them, even if they are empty."
        )
    return [index for index in found if index is not None]


def encode(schema: Sequence[Column], cells: Cells, indices: Sequence[int]) -> Encoded:
    """Reads the columns `indices` of `cells`, each as the schema says.

    Raises:
        UserError: If a column of numbers has a cell that is not one.
    """
    x, unknown, known = np.empty((len(schema), len(cells))), {}, {}
    for position, (column, index) in enumerate(zip(schema, indices, strict=True)):
        if column.is_number:
            x[position] = cells.numbers(index)
        else:
            distinct, codes = cells.levels(index)
            levels, found = _matched(column, distinct)
            found.take(codes, out=x[position], mode="clip")  # The mode spares a buffer.
            is_known = ~np.isnan(found) | np.array([is_blank(level) for level in levels], bool)
            if not is_known.all():
                unknown[column.name], known[position] = levels[is_known.argmin()], is_known[codes]
    is_gap = np.isnan(x)
    for position, is_known in known.items():
        is_gap[position] &= is_known
    return Encoded(x.T, is_gap.T, unknown)


def warn_of_unknown(origin: str, unknown: dict[str, Category], warned: set[str]) -> None:
    """Warns of categories that the model does not have, unless `warned` has the column already."""
    for name in [name for name in unknown if name not in warned]:
        warned.add(name)
        warnings.warn(
            f"The column {name!r} of {origin} has categories that the model did not learn, such as "
            f"{str(unknown[name])[:40]!r}. They count as missing.",
            stacklevel=1,
        )


def decode(column: Column, values: Float[np.ndarray, " rows"]) -> Array:
    """One column's values as an Arrow array of its own kind, with null for NaN."""
    import pyarrow as pa

    is_missing = np.isnan(values := np.asarray(values, float))
    if column.kind == "real":
        return pa.array(values, mask=is_missing)
    whole = pa.array(np.where(is_missing, 0, values).round().astype(np.int64), mask=is_missing)
    if column.kind == "whole":
        return whole
    return pa.array((False, True) if column.kind == "boolean" else column.categories).take(whole)


def texts(
    column: Column, values: Float[np.ndarray, " rows"], decimal: str = ".", beside: Array = None
) -> list[str]:
    """Writes one column's values, each with as many digits as it takes to read it back exactly.

    Args:
        column: Their kind.
        values: NaN is written as an empty cell.
        decimal: The decimal mark, or "" for a point that must not look like a thousands separator.
        beside: Cells of text that the values will stand among, whose spellings they take.

    Returns:
        The text of each value.
    """
    if column.is_number:
        return [_written(value, decimal) for value in decode(column, values).to_pylist()]
    spellings = list(column.categories)
    if beside is not None:
        levels, found = _matched(column, _cells.levels(beside)[0])
        seen = {int(i): level for level, i in zip(levels, found, strict=True) if not np.isnan(i)}
        if column.kind == "boolean" and seen:
            spellings = list(booleans(next(iter(seen.values()))))
        spellings = [seen.get(index, own) for index, own in enumerate(spellings)]
    written = [_written(spelling, decimal) for spelling in spellings]
    return ["" if index != index else written[round(index)] for index in values.tolist()]


def fills(column: Column, values: Float[np.ndarray, " rows"], beside: Array) -> Array:
    """Values for the gaps of a DataFrame's or a Parquet file's column, as that stores its own."""
    import pyarrow as pa

    stored = _cells.value_type(beside)
    if stored == "text":
        return pa.array(texts(column, values, beside=beside), pa.large_string())
    if column.is_number and stored == "boolean":
        return pa.array(values > 0.5)
    if column.is_number and stored == "integer" and not _cells.is_categorical(beside):
        limits = np.iinfo(str(beside.type))
        values = values.clip(limits.min, limits.max)
    return decode(column, values.round() if stored == "integer" else values)


def _written(value: Any, decimal: str) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    text = repr(value).removesuffix(".0")
    is_unclear = not decimal and text[-4:-3] == "." and "e" not in text
    return text.replace(".", decimal or ".") + "0" * is_unclear


def _matched(column: Column, distinct: Array) -> tuple[list, Float[np.ndarray, " levels"]]:
    """A column's distinct values, and the index of each in `categories`, or NaN."""
    levels = as_categories(distinct)
    exact = {category: index for index, category in enumerate(column.categories)}
    alike: dict[str | float, float] = {}
    for category, index in exact.items():
        alike[_plain(category)] = np.nan if _plain(category) in alike else index

    def index_of(level: Any) -> float:
        if level in exact:
            return exact[level]
        is_gap = level is None or (is_blank(level) and key(str(level)) != "none")
        return np.nan if is_gap else alike.get(_plain(level), np.nan)

    return levels, np.array([index_of(level) for level in levels], float)


def _plain(category: Category) -> str | float:
    """What the spellings of one category share: 1, "1.0" and "TRUE", or "Male" and "male"."""
    text = key(str(category)).removeprefix("'")  # As `as_text` writes it.
    if text in ("false", "true"):
        return float(text == "true")
    is_number = _cells.is_number(text) and len(text) < 16 and not text.endswith(",000")
    return float(text.replace(",", ".")) if is_number else text
