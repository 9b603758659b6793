"""Delimited text in pieces of whole rows. Arrow parses every piece.

Arrow takes a stray quote without a word, and says nothing of where a row is in the file. So one
pattern marks where cells end, to check quotes, to name lines, and to put a value into a row.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from mmgen.data.tables.cells import MISSING, Array, Cells, is_number
from mmgen.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_LINE = 2**22

_LINE_END = r"\r\n?|\n"
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+"'
_NULLS = [s + f(text) for text in MISSING for f in (str, str.upper, str.title) for s in ("", " ")]


class Piece(NamedTuple):
    """One or more whole rows as the file has them, and the line on which they start."""

    line: int
    text: str


class Sheet(NamedTuple):
    """A file, and how it is laid out.

    Attributes:
        title: The text above the header, with any byte-order mark.
        header: The header's text. It is one cell short of `names` if R wrote it.
        decimal: The decimal mark, or "" if the file does not tell.
        numeric: The columns whose first cells are numbers.
    """

    path: Path
    separator: str
    title: str
    header: str
    names: tuple[str, ...]
    decimal: str = "."
    numeric: frozenset[int] = frozenset()

    def pieces(self, characters: int) -> Iterator[Piece]:
        """All that is below the header, in pieces of about that length."""
        with opened(self.path) as file:
            line = 1 + _line_ends(file.read(len(self.title + self.header)))
            while text := file.read(characters):
                parts, room = [file.readline(MAX_LINE)], MAX_LINE
                quotes = _count(text, '"') + parts[0].count('"')
                while quotes % 2 and room > 0 and (more := file.readline(MAX_LINE)):  # In a cell.
                    parts.append(more)
                    quotes, room = quotes + more.count('"'), room - len(more)
                yield Piece(line, text := checked(self.path, text + "".join(parts), parts[-1]))
                line += _line_ends(text)

    def cells(self, piece: Piece, numeric: Collection[int]) -> Cells:
        """The piece's columns as text, or as numbers if all the `numeric` ones hold no other."""
        columns = self._is_plainly_quoted(piece.text) and self._parsed(piece.text, numeric)
        if not columns:
            text = self._tidied(piece)
            columns = self._parsed(text, numeric) or self._parsed(text, ())
        return self._located(columns, lambda: [piece])

    def whole(self, numeric: Collection[int]) -> Cells:
        """As `cells`, for all of the file."""
        import pyarrow as pa

        pieces = partial(self.pieces, max(2**22, 2**12 * len(self.names)))
        parts = [self.cells(piece, numeric).columns for piece in pieces()]
        if len({tuple(column.type for column in part) for part in parts}) > 1:
            return self.whole(())
        chunks = ([c for part in own for c in part.chunks] for own in zip(*parts, strict=True))
        return self._located([*map(pa.chunked_array, chunks)], pieces)

    def is_example(self, row: Piece) -> bool:
        """A blank line is none, unless the table has one column. A row of bare separators is."""
        return len(self.names) == 1 or self.separator in row.text or not row.text.isspace()

    def rewritten(self, row: str, changes: dict[int, str]) -> str:
        """The row with other cells in the columns of `changes`, and all else as it was."""
        cells = split(row, self.separator)
        cells += [""] * (max(changes) + 1 - len(cells))  # Bare separators may be too few.
        for index, text in changes.items():
            is_plain = not any(mark in text for mark in (self.separator, '"', "\r", "\n"))
            cells[index] = text if is_plain else '"' + text.replace('"', '""') + '"'
        return self.separator.join(cells) + row[len(row.rstrip("\r\n")) :]

    def _located(self, columns: list[Array], pieces: Callable[[], Iterable[Piece]]) -> Cells:
        def place(index: int) -> str:
            every = (row for piece in pieces() for row in rows(piece, self.separator))
            return f"Line {next(islice(filter(self.is_example, every), index, None)).line}"

        return Cells(str(self.path), self.names, columns, self.decimal, place)

    def _parsed(self, text: str, numeric: Collection[int]) -> list[Array]:
        """No columns, if Arrow refuses the text."""
        import pyarrow as pa
        from pyarrow import csv

        floats, texts = pa.float64(), pa.string()
        types = {f"{i}": floats if i in numeric else texts for i in range(len(self.names))}
        mark = self.decimal or "\1"  # With none known, 1.250 and 1,250 both stay text.
        reading = csv.ReadOptions(column_names=list(types), use_threads=False, block_size=2**30)
        parsing = csv.ParseOptions(delimiter=self.separator, newlines_in_values=True)
        parsing.ignore_empty_lines = len(types) > 1
        converting = csv.ConvertOptions(column_types=types, null_values=_NULLS, decimal_point=mark)
        converting.check_utf8 = False  # Python has decoded it.
        with suppress(pa.ArrowInvalid):
            stored = _owned(text or "\n").as_buffer()
            return csv.read_csv(stored, reading, parsing, converting).columns
        return []

    def _is_plainly_quoted(self, text: str) -> bool:
        """Whether each quoted cell is closed, has no spaces around it, and cannot hide a row."""
        import pyarrow.compute as pc

        mark, most = self.separator, min(max(len(self.names) - 2, 0), 8)
        part, bare = rf'(?:[^"{mark}]|"")*', rf'[^" {mark}\r\n][^{mark}\r\n]*'
        quoted = rf'"(?:[^"\r\n]|"")*"|"(?:{part}[{mark}]){{0,{most}}}{part}"'
        cell = f"(?:{quoted}|{_padding(mark)}(?:{bare})?)"
        pattern = rf"^(?:{cell}[{mark}\r\n])*{cell}$"
        return '"' not in text or pc.match_substring_regex(_owned(text), pattern).as_py()

    def _tidied(self, piece: Piece) -> str:
        """The examples, each with a cell for every name, and no spaces around its quotes."""
        mark, width, tidy = self.separator, len(self.names), []
        named = max(index for index, name in enumerate(self.names) if name) + 1
        for line, text in filter(self.is_example, rows(piece, mark)):
            if '"' in text or text.count(mark) != width - 1:
                cells = [c.strip(" ") if '"' in c else c for c in split(text, mark)]
                is_open = any(c[:1] == '"' and not re.fullmatch(_QUOTED, c) for c in cells)
                if is_open or _hides_rows(text, mark, width):
                    raise UserError(
                        f"Line {line} of {self.path} has quotes that do not enclose one cell. "
                        'Remove them, or put the cell in quotes and write each " in it as "".'
                    )
                if "".join(cells[width:]).strip() or (len(cells) < named and any(cells)):
                    raise UserError(
                        f"Line {line} of {self.path} has {len(cells)} cells, and the table has "
                        f"{width} columns. Correct or remove that line."
                    )
                text = mark.join((cells + [""] * width)[:width])
            tidy.append(text.rstrip("\r\n") + "\n")
        return "".join(tidy)


def rows(piece: Piece, separator: str) -> Iterator[Piece]:
    """Each row of the piece with its line end, blank ones too."""
    cell, end, line = _cell(separator), rf"(?:{_LINE_END}|\Z)", piece.line
    pattern = rf'(?!\Z)(?:[^"\r\n]*+{end}|{cell}(?:[{separator}]{cell})*+{end})'
    for match in re.finditer(pattern, piece.text):
        yield Piece(line, text := match[0])
        line += len(re.findall(_LINE_END, text)) if '"' in text else 1


def split(row: str, separator: str) -> list[str]:
    """A row's cells as the file has them, with their quotes and spaces."""
    row = row.rstrip("\r\n")
    if '"' not in row:
        return row.split(separator)
    return re.findall(f"({_cell(separator)})[{separator}]", row + separator)


def as_text(value: object) -> object:
    """Keeps a spreadsheet from running a name or a tag as a formula."""
    is_formula = isinstance(value, str) and re.match(r"\s*[-+=@].", value, re.DOTALL)
    return f"'{value}" if is_formula and not is_number(str(value)) else value


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """The file as text, with its own line ends."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or Parquet.") from error


def checked(path: Path, text: str, last_line: str) -> str:
    """The text, unless it is binary or its last line was too long to read."""
    if len(last_line) == MAX_LINE or "\0" in text:
        raise UserError(f"{path} is not UTF-8 text with lines under 4 MiB. Save it as CSV UTF-8.")
    return text


def _owned(text: str) -> Array:
    """A copy in Arrow's memory. If Arrow's I/O thread frees Python's at exit, Python aborts."""
    import pyarrow as pa

    return pa.scalar(text, pa.large_string())


def _cell(separator: str) -> str:
    padding, inside = _padding(separator), rf"[^{separator}\r\n]"
    return f"(?>{padding}{_QUOTED}{padding}(?!{inside})|{inside}*)"


def _padding(separator: str) -> str:
    return "" if separator == " " else " *"


def _hides_rows(row: str, separator: str, width: int) -> bool:
    """Whether two stray quotes made one row of several: most of its lines are rows themselves."""
    lines = re.split(_LINE_END, row.rstrip("\r\n"))
    whole = sum(line.count(separator) == width - 1 for line in lines)
    # An address on two lines may well have a comma or two on each.
    return whole > len(lines) / 2 and (whole - 1) * (width - 1) > 2 * (separator in ", ")


def _line_ends(text: str) -> int:
    return _count(text, "\n") + (_count(text, "\r") - text.count("\r\n") if "\r" in text else 0)


def _count(text: str, character: str) -> int:
    """In a long text, NumPy counts several times as fast as `str.count`."""
    if character not in text:
        return 0
    return int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord(character)))
