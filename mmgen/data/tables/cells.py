"""A piece of a CSV file as columns of text, and a column as numbers.

Arrow does both far faster than Python, but refuses anything irregular without saying why.
Whatever it refuses goes cell by cell. It is imported where it is used, to spare other commands.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from mmgen.data.tables.delimited import Piece, Sheet
from mmgen.errors import UserError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "?"})

Column = Any  # An Arrow array of trimmed text or of numbers, with null for an empty cell.

_NULLS = [spell(text) for text in MISSING for spell in (str.lower, str.upper, str.title)]


def columns(sheet: Sheet, piece: Piece, numeric: Collection[int] = ()) -> list[Column]:
    """One for each name of the header, with a cell for each of `sheet.examples(piece)`.

    The `numeric` columns come as numbers if they hold nothing else, which spares making their text.
    """
    import pyarrow as pa

    if piece.after_line >= sheet.header_line and _is_plainly_quoted(sheet, piece.text):
        for floats in dict.fromkeys([frozenset(numeric), frozenset()]):
            with suppress(pa.ArrowInvalid):
                own = _read(sheet, piece.text, floats)
                is_complete = any(not column.null_count for column in own)
                if is_complete or np.any([np.asarray(c.is_valid()) for c in own], axis=0).all():
                    return own
    cells = list(zip(*(row.cells for row in sheet.examples(piece)), strict=False))
    return [
        _trimmed(pa.array(cells[i] if cells else [], "string")) for i in range(len(sheet.names))
    ]


def texts(column: Column) -> list[str]:
    return column.fill_null("").to_pylist()


def numbers(
    sheet: Sheet, column: Column
) -> tuple[Float[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """The values, NaN where they are missing or are not numbers, and which are not."""
    import pyarrow.compute as pc

    if sheet.has_decimal_commas and column.type == "string":  # Beside them, a point is unclear.
        column = pc.replace_substring(pc.replace_substring(column, ".", "x"), ",", ".")
    try:
        values = column.cast("float64").to_numpy(zero_copy_only=False)
    except ValueError:
        values = np.array([_number(text) for text in texts(column)])
    is_bad = abs(values) > np.finfo(np.float32).max
    return np.where(is_bad, np.nan, values), is_bad


def refusal(sheet: Sheet, piece: Piece, row: int, column: int) -> UserError:
    line, cells, _ = sheet.examples(piece)[row]
    mark = "comma" if sheet.has_decimal_commas else "point"
    return UserError(
        f"Line {line} of {sheet.path} has {cells[column][:40]!r} in the column "
        f"{sheet.names[column]!r}. Write a plain finite number, with a decimal {mark} and no "
        "thousands separator or unit, or leave the cell empty."
    )


def _read(sheet: Sheet, text: str, floats: Collection[int]) -> list[Column]:
    import pyarrow as pa
    from pyarrow import csv

    types = {f"{i}": "float64" if i in floats else "string" for i in range(len(sheet.names))}
    table = csv.read_csv(
        pa.py_buffer(text.encode()),
        csv.ReadOptions(column_names=list(types), block_size=2**30),
        csv.ParseOptions(delimiter=sheet.separator, newlines_in_values=True),
        csv.ConvertOptions(
            column_types=types,
            null_values=_NULLS,
            decimal_point="," if sheet.has_decimal_commas else ".",
        ),
    )
    whole = (column.combine_chunks() for column in table.columns)
    return [column if i in floats else _trimmed(column) for i, column in enumerate(whole)]


def _is_plainly_quoted(sheet: Sheet, text: str) -> bool:
    """Whether every quote belongs to a pair around a whole cell, on which all parsers agree."""
    if '"' not in text:
        return True
    inner = rf"[^{sheet.separator}\r\n]"
    return '"' not in re.sub(rf'"(?<!{inner}")[^"]*(?:""[^"]*)*"(?!{inner})', "", text)


def _trimmed(column: Column) -> Column:
    import pyarrow.compute as pc

    column = pc.utf8_trim_whitespace(column)
    is_empty = pc.equal(pc.binary_length(column), 0)
    return pc.if_else(is_empty, None, column) if is_empty.true_count else column


def _number(text: str) -> float:
    if text.lower() in MISSING:
        return np.nan
    try:
        return float(text.replace("−", "-").replace("_", "x"))  # float() reads 1_2 as 12.
    except ValueError:
        return np.inf
