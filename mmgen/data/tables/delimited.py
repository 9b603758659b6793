"""CSV files as people save them, read in pieces of bounded size.

The header is the first row that has a name we look for, which also tells the separator.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple, TextIO

from mmgen.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")

_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_PIECE_CHARACTERS = 2**22
_MAX_LINE = 2**22
_COMMA_DECIMAL = re.compile(r"[-+]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)([eE][-+]?\d+)?")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")


class Row(NamedTuple):
    """`text` is the row as the file has it, and `line` is where it ends."""

    line: int
    cells: list[str]
    text: str


class Piece(NamedTuple):
    after_line: int
    text: str


class Sheet(NamedTuple):
    """A file, and how it is laid out. `names` are those of the header, trimmed."""

    path: Path
    separator: str
    header_line: int
    names: tuple[str, ...]
    positions: dict[str, list[int]]
    has_decimal_commas: bool

    @classmethod
    def open(cls, path: Path, wanted: Collection[str]) -> "Sheet":
        """With none of the `wanted` names in it, the header is the first of the fullest rows."""
        with _text(path) as file:
            head = list(islice(_lines(path, file), _HEAD_LINES))
        keys = {key(name) for name in wanted}

        parsed = {mark: list(_rows(path, iter(head), mark, strict=False)) for mark in _SEPARATORS}
        options = [
            (mark, row, [key(cell) for cell in row.cells if cell.strip()])
            for mark, rows in parsed.items()
            for row in rows
        ]
        if not (fullest := max((len(filled) for *_, filled in options), default=0)):
            raise UserError(f"{path} is empty. It needs a header, and a row for each example.")
        # A title has fewer cells than the table, and a header may leave one name out.
        enough = max(fullest - 1, min(fullest, 2))
        divides = {
            mark: mode([len(row.cells) for row in rows if row.cells] or [0]) > 1
            for mark, rows in parsed.items()
        }

        def likeness(option: tuple[str, Row, list[str]]) -> tuple[int, ...]:
            mark, row, filled = option
            return len(keys.intersection(filled)), len(filled) >= enough, divides[mark], -row.line

        separator, header, _ = max(options, key=likeness)
        cells = [
            c.strip() for row in parsed[separator] if row.line > header.line for c in row.cells
        ]
        commas, points = (
            sum(bool(_COMMA_DECIMAL.fullmatch(cell.translate(marks))) for cell in cells)
            for marks in ({}, str.maketrans(",.", ".,"))
        )
        names = tuple(name.strip() for name in header.cells)
        positions: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            positions.setdefault(key(name), []).append(index)
        is_data = all(_NUMBER.fullmatch(name) for name in names if name)
        if is_data and not keys & set(positions) and names[-2:] not in _numbered(len(names)):
            raise UserError(f"Line {header.line} of {path} holds numbers. Put a header above it.")
        return cls(path, separator, header.line, names, positions, commas > points)

    def column(self, name: str) -> int | None:
        """The column of that name. Letter case and spaces count only if they tell two apart."""
        alike = self.positions.get(key(name), [])
        matches = [i for i in alike if self.names[i] == name] or alike
        if len(matches) > 1:
            raise UserError(f"{self.path} has two columns called {name!r}. Rename one.")
        return matches[0] if matches else None

    def pieces(self) -> Iterator[Piece]:
        """The whole file: first down to the header, and then whole rows."""
        with _text(self.path) as file:
            lines, line = _lines(self.path, file), self.header_line
            yield Piece(0, "".join(islice(lines, line)))
            while text := file.read(_PIECE_CHARACTERS):
                parts = [text, next(lines, "")]
                quotes, room = _count(text, '"') + parts[1].count('"'), _MAX_LINE
                while quotes % 2 and room > 0 and (more := next(lines, "")):  # Inside a cell.
                    parts.append(more)
                    quotes, room = quotes + more.count('"'), room - len(more)
                yield Piece(line, text := "".join(parts))
                line += text.count("\n") + _count(text, "\r") - _count(text, "\r\n")

    def rows(self, piece: Piece) -> list[Row]:
        """All of them, with those above the header and the blank ones."""
        lines = _lines(self.path, io.StringIO(piece.text, newline=""))
        is_strict = piece.after_line >= self.header_line
        return list(_rows(self.path, lines, self.separator, is_strict, piece.after_line))

    def examples(self, piece: Piece) -> list[Row]:
        rows = self.rows(piece) if piece.after_line >= self.header_line else []
        rows = [row for row in rows if "".join(row.cells).strip()]
        named = max(index for index, name in enumerate(self.names) if name) + 1
        for row in rows:
            if len(row.cells) != len(self.names):
                if len(row.cells) < named or "".join(row.cells[len(self.names) :]).strip():
                    raise UserError(
                        f"Line {row.line} of {self.path} has {len(row.cells)} cells, and its header"
                        f" has {len(self.names)}. Correct or remove that line."
                    )
                row.cells.extend([""] * (len(self.names) - len(row.cells)))
        return rows

    def written(self, value: float) -> str:
        return f"{value:.7g}".replace(".", "," if self.has_decimal_commas else ".")

    def rewritten(self, row: Row, changes: dict[int, str]) -> str:
        """The row's text, with other cells in the columns of `changes` and all else as it was."""
        if not changes:
            return row.text
        body = row.text.rstrip("\r\n")
        cell = rf'( *"(?:[^"]|"")*"|[^{self.separator}]*)[{self.separator}]'
        cells = re.findall(cell, body + self.separator)
        for index, text in changes.items():
            cells[index] = f'"{text}"' if self.separator in text else text
        return self.separator.join(cells) + row.text[len(body) :]


def key(name: str) -> str:
    return " ".join(name.lstrip("\ufeff").split()).casefold()


def as_text(value: object) -> object:
    """Keeps a spreadsheet from running a name or a tag as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(str(value)) else value


def _count(text: str, part: str) -> int:
    """Finding that a character is absent is many times faster than counting it."""
    return text.count(part) if part[0] in text else 0


def _numbered(columns: int) -> list[tuple[str, str]]:
    """How the header that pandas gives an array ends, with and without an index."""
    return [(str(last - 1), str(last)) for last in (columns - 1, columns - 2)]


@contextmanager
def _text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    while line := file.readline(_MAX_LINE):
        if len(line) == _MAX_LINE or "\0" in line:
            raise UserError(
                f"{path} is not UTF-8 text with lines under 4 MiB. Save it as CSV UTF-8."
            )
        yield line


def _rows(
    path: Path, lines: Iterator[str], separator: str, strict: bool, after: int = 0
) -> Iterator[Row]:
    taken: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = csv.reader(noted(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield Row(after + reader.line_num, cells, "".join(taken))
            taken.clear()
    except csv.Error as error:
        if strict:  # Otherwise this is only a guess at the separator.
            line = after + reader.line_num - len(taken) + 1
            raise UserError(
                f"Line {line} of {path} is not CSV: {error}. Check its quotes."
            ) from error
