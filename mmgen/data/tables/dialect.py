"""Finds how a file of delimited text is laid out: its separator, header and decimal mark."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from mmgen.data.tables import delimited
from mmgen.data.tables.cells import MISSING, is_number, key
from mmgen.data.tables.delimited import MAX_LINE, Piece, Sheet
from mmgen.errors import UserError

_SEPARATORS = "\t;|, "  # Of two that fit alike, the first is less likely to be inside a cell.
_EXPONENT = r"[eE][-+]?\d+"
_HEAD_LINES, _HEAD_CHARACTERS = 200, 2**14


def find(path: Path, wanted: Collection[str], header: bool = True) -> Sheet:
    """Reads the top of a file, and as much more as it takes to see a decimal mark.

    Args:
        path: The file.
        wanted: Names to look for. The header has the most of them, or is the first full row.
        header: If False, the columns are named by their numbers, from 1.

    Returns:
        The file's layout.
    """
    head, keys = "", {key(name) for name in wanted if name}
    with delimited.opened(path) as file:
        for count in range(_HEAD_LINES):
            if count < 5 or len(head) < _HEAD_CHARACTERS or head.count('"') % 2:
                head += delimited.checked(path, more := file.readline(MAX_LINE), more)
    title = "\ufeff" * head.startswith("\ufeff")
    words = {name for name in keys if not _is_numeric(name)}  # A number may be in any row.
    options = [_Head(head[len(title) :], mark, words) for mark in _SEPARATORS if mark in head + ","]
    best = max(options, key=lambda option: option.fit)
    if not best.rows:
        raise UserError(f"{path} is empty. It needs a header, and a row for each example.")
    if header:
        (line, text), names = best.rows[best.header]
        body = [cells for _, cells in best.rows[best.header + 1 :]]
        if _is_data(names, body, keys):
            raise UserError(
                f"Line {line} of {path} looks like an example, and not like names. "
                "Put a header above it, or pass --noheader."
            )
        title += "".join(row.text for row in best.all_rows if row.line < line)
        # R writes a name for each row, and no name above those.
        row_names = {cells[0] for cells in body if len(cells) == len(names) + 1}
        is_wider = 2 * sum(bool(cells[-1]) for cells in body) > len(body) == len(row_names)
        names = ["", *names] if is_wider and len(names) > 1 else names
    else:
        text, body = "", [cells for _, cells in best.rows]
        names = [str(index + 1) for index in range(len(body[0]))]
    columns = enumerate(zip(*(cells for cells in body if len(cells) >= len(names)), strict=False))
    numeric = frozenset(i for i, cells in columns if all(map(_is_numeric, {*cells})) and any(cells))
    # In a table of one column, a comma is a decimal one.
    separator = best.separator if len(names) > 1 else ";" if "," in head else ","
    sheet = Sheet(path, separator, title, text, tuple(names), numeric=numeric)
    return sheet._replace(decimal=_decimal_mark(sheet))


class _Head:
    """The top of a file under one separator, how well that fits, and which row is the header."""

    def __init__(self, text: str, separator: str, keys: set[str]) -> None:
        self.separator, self.all_rows = separator, list(delimited.rows(Piece(1, text), separator))
        split = ((row, _unquoted(row.text, separator)) for row in self.all_rows)
        self.rows = [(row, cells) for row, cells in split if any(cells)]
        widths = Counter(len(cells) for _, cells in reversed(self.rows))
        width, agreeing = max(widths.items(), key=lambda item: item[1], default=(0, 0))
        filled = [len(cells) - cells.count("") for _, cells in self.rows]
        # A title has fewer cells than the table, and a header may leave one name out.
        enough = max(max(filled, default=0) - 1, min(width, 2))
        likeness = [
            (len(keys.intersection(map(key, cells))), count >= enough, -index)
            for index, ((_, cells), count) in enumerate(zip(self.rows, filled, strict=True))
        ]
        matches, _, index = max(likeness, default=(0, False, 0))
        self.header = -index
        self.fit = width > 1 and separator != " ", matches, width > 1, agreeing


def _unquoted(row: str, separator: str) -> list[str]:
    cells = (cell.strip() for cell in delimited.split(row, separator))
    return [c[1:-1].replace('""', '"').strip() if c[:1] == '"' == c[-1] else c for c in cells]


def _is_numeric(cell: str) -> bool:
    return is_number(cell) or cell.lower() in MISSING


def _is_data(names: list[str], body: Sequence[Sequence[str]], keys: set[str]) -> bool:
    """Whether half of a header's names are numbers, or come again in their own columns."""
    own = {key(name) for name in names}
    others = [cells for cells in body if cells != names and len(cells) == len(names)]
    words = {index: name for index, name in enumerate(names) if not _is_numeric(name)}
    again = {key(name) for i, name in words.items() if any(cells[i] == name for cells in others)}
    if (keys - again).intersection(map(key, words.values())) or (len(keys) > 1 and keys <= own):
        return False
    # Years, wavelengths, and the numbers that pandas gives an array's columns, are names.
    numbers = [float(name.replace(",", ".")) for name in names if is_number(name)]
    steps = {*np.diff(numbers).round(6)}
    is_even = len(steps) == 1 and min(steps) > 0 and (len(numbers) > 3 or numbers[:2] == [0, 1])
    as_names = sum(key(name) not in again for name in words.values())
    return (bool(again) or not is_even) and 2 * as_names <= len(names) - names.count("")


def _decimal_mark(sheet: Sheet) -> str:
    """The commoner mark where one first shows. 1.250 does not show it, as that may be 1250."""
    import pyarrow.compute as pc

    edge = rf"[{sheet.separator}\r\n]"
    # Between commas, a decimal comma is rare enough that a late one may get a message.
    for piece in islice(sheet.pieces(2**15), 32 if sheet.separator == "," else None):
        counts = {}
        for mark in ".,":
            quote = '"' if mark == sheet.separator else '"?'
            number = rf"\d*[{mark}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})?[{mark}]\d+"
            number = rf"(?:{number})(?:{_EXPONENT})?|\d*[{mark}]\d+{_EXPONENT}"
            cell = rf"{edge} *{quote}[-+−]?(?:{number}){quote} *{edge}"
            can_hold = mark in piece.text and (mark != sheet.separator or '"' in piece.text)
            counts[mark] = can_hold and pc.count_substring_regex(f"\n{piece.text}\n", cell).as_py()
        if any(counts.values()):
            return "," if counts[","] > counts["."] else "."
    return "" if sheet.separator in ";\t" else "."
