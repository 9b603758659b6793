"""The kinds of a table's columns, and how they are found from its cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float

from mmgen.data.tables import cells as _cells
from mmgen.data.tables.cells import MISSING, Array, Cells

Kind = Literal["real", "whole", "category", "boolean"]
Category = str | bool | int | float

MAX_CATEGORIES = 256
FEW_CATEGORIES = 32  # With more, the rare ones may be names, which a saved model must not hold.
MIN_COUNT = 5

_DISTINCT = "nearly all distinct text"
_ADVICE = "--categories takes a column for categories, and --ignore_columns leaves it out."
_ID_NAME = re.compile(r"(?i:index|row|id|.*[ _.-]id|id[ _.-].*|__index_level_\d+__)|.*[a-z]I[dD]")
_TIME_NAME = re.compile(
    r"(?i)(?<![a-z])(year|month|week|day|date|time|timestamp|hour|age)s?(?![a-z])"
)
_MONTH = r"(?:\d\d?|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(?i)^(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]+{_MONTH}[-/. ]+\d{{4}}"
_DATE += rf"|\d\d?[-/]{_MONTH}[-/]\d\d|{_MONTH} \d\d?, \d{{4}})(?:[ T]\d.*)?$"
_DECORATED_NUMBER = (
    r"^[-+−(]?\p{Sc}? ?[-−]?(?:\p{Nd}+|\d{1,3}(?:[.,'’\p{Zs}]\d{2,3})*[.,'’\p{Zs}]\d{3})"
    r"(?:[.,]\p{Nd}+)?(?:[eE][-+]?\d+)?\p{Zs}?[%\p{Sc}]?[-)]?$"
)


@dataclass(frozen=True)
class Column:
    """What one column of a table holds.

    A table's values are one float64 array, with NaN for a missing value. It holds a number as it
    is, and a category or a boolean as its index in `categories`.

    Attributes:
        name: Empty for a column of a bare array, which is known by its position.
        kind: "real", "whole", "category" or "boolean".
        categories: In sorted order. A boolean has false and then true, as the table spelled them.

    Example:
        >>> Column("sex", "category", ("female", "male")).is_number
        False
    """

    name: str
    kind: Kind
    categories: tuple[Category, ...] = ()

    @property
    def is_number(self) -> bool:
        """Whether the values are numbers, and not indices into `categories`."""
        return self.kind in ("real", "whole")


def of_array(x: Float[np.ndarray, "rows columns"]) -> tuple[Column, ...]:
    """Finds the kinds of a bare array's columns.

    Args:
        x: Numbers, with NaN for a missing value.

    Returns:
        A real or a whole column with no name, for each of the array's.
    """
    return tuple(Column("", _number_kind(values.astype(float))) for values in np.asarray(x).T)


def find(cells: Cells, index: int, forced: Literal["", "category", "number"] = "") -> Column | str:
    """Finds the kind of one column.

    Args:
        cells: All rows of the table.
        index: Which column.
        forced: What the user says that it holds. It is then never taken for an ID or for dates.

    Returns:
        The column, or the reason to leave it out.

    Raises:
        UserError: If a column of numbers has a cell that is not one.
    """
    array, name = cells.columns[index], cells.names.unique[index]
    stored = _cells.value_type(array)
    if array.null_count == len(array):
        return "empty"
    if not forced and _ID_NAME.fullmatch(name):
        return "an ID"
    if stored == "other" or (stored == "date" and not forced):
        return "dates" if stored == "date" else "neither numbers nor text"
    is_categorical = stored == "boolean" or _cells.is_categorical(array)
    if forced == "category" or (not forced and (is_categorical or stored == "text")):
        found = _of_levels(cells, index, bool(forced), is_categorical)
        if found is not None:
            return found
    values = cells.numbers(index, _ADVICE)
    if np.isnan(values[0]) and np.isnan(values).all():
        return "empty"
    kind = _number_kind(values)
    is_id = kind == "whole" and not forced and _numbers_rows(name, values)
    return "an ID" if is_id else Column(name, kind)


def summary(schema: Sequence[Column], left_out: Sequence[tuple[str, str]] = ()) -> str:
    """Says in one line what kinds a table's columns have.

    Args:
        schema: The columns.
        left_out: The name of each other column, and why it is left out.

    Returns:
        The line, with the first few names of each kind.

    Example:
        >>> summary([Column("age", "whole"), Column("fare", "real")], [("id", "an ID")])
        'Columns: 1 real (fare), 1 whole (age). Left out: id (an ID).'
    """
    parts = []
    for kind in ("real", "whole", "category", "boolean"):
        if names := [column.name for column in schema if column.kind == kind]:
            parts.append(f"{len(names)} {kind}" + f" ({_some(names, 5)})" * any(names))
    reasons = [f"{name} ({reason})" for name, reason in left_out]
    return f"Columns: {', '.join(parts)}." + f" Left out: {_some(reasons, 20)}." * bool(reasons)


def is_blank(value: object) -> bool:
    """Whether a cell stands for a missing value, unless its column has a category so called."""
    return value is None or value != value or (isinstance(value, str) and value.lower() in MISSING)


def booleans(spelling: Category) -> tuple[Category, Category]:
    """False and true, written as `spelling` is, which is one of the two."""
    if not isinstance(spelling, str):
        return False, True
    if _cells.is_number(spelling):
        return "0", "1"
    case = str.upper if spelling.isupper() else str.lower if spelling.islower() else str.title
    return case("false"), case("true")


def _number_kind(values: Float[np.ndarray, " rows"]) -> Kind:
    """Above 2⁵³ every float is whole. The first rows settle most real columns."""
    for part in values[:64], values:
        if np.count_nonzero(np.floor(part) < part):
            return "real"
    low, high = np.fmin.reduce(values, initial=np.nan), np.fmax.reduce(values, initial=np.nan)
    return "whole" if -(2**53) <= low <= high <= 2**53 else "real"


def _numbers_rows(name: str, values: Float[np.ndarray, " rows"]) -> bool:
    """A row's number would give its class away, in a table that is sorted by class."""
    if name == "Unnamed: 0":  # An index that pandas saved, perhaps of filtered or joined rows.
        return 2 * len(np.unique(values)) >= len(values)
    low, high = values.min(), values.max()
    if not len(values) == high - low + 1 >= 20 or _TIME_NAME.search(name):
        return False
    return not 1700 <= low < high <= 2200 and len(np.unique(values)) == len(values)


def _of_levels(
    cells: Cells, index: int, is_forced: bool, is_categorical: bool
) -> Column | str | None:
    """As `find`, or None if the text is meant as numbers."""
    import pyarrow.compute as pc

    name, decimal, (levels, codes) = cells.names.unique[index], cells.decimal, cells.levels(index)
    counts = np.bincount(codes)
    is_text = _cells.value_type(levels) == "text"
    if is_text and not is_forced:
        values, is_word = _cells.numbers(levels, decimal)
        words, is_number = levels.filter(is_word), ~np.isnan(values)
        in_words, in_numbers = counts[is_word].sum(), counts[is_number].sum()
        if not is_categorical:
            decorated = pc.match_substring_regex(words, _DECORATED_NUMBER).true_count
            is_codes = len(words) > 20 and in_words > in_numbers / 10  # Such as tickets.
            # Such as a car's doors: 2, 3, 4, 5more.
            is_scale = is_number.sum() <= 12 and (in_words >= MIN_COUNT or in_words > in_numbers)
            if decorated >= 0.8 * len(words) or not (is_codes or is_scale):
                return None
        if 2 * pc.match_substring_regex(words, _DATE).true_count > len(words):
            return "dates"
        distinct, present = len(words) + is_number.sum(), in_words + in_numbers
        if distinct == present > 0 or distinct > max(present / 2, 10):
            return _DISTINCT
    tally = _tally(levels, counts, decimal, is_text and is_forced)
    if not tally:
        return "empty"
    if all(str(level).lower() in ("true", "false") for level in tally):
        return Column(name, "boolean", booleans(tally.most_common(1)[0][0]))
    kept = sorted(tally, key=lambda level: (-tally[level], level))
    if len(kept) > FEW_CATEGORIES:
        kept = [level for level in kept[:MAX_CATEGORIES] if tally[level] >= MIN_COUNT]
    return Column(name, "category", tuple(sorted(kept))) if kept else _DISTINCT


def _tally(levels: Array, counts: np.ndarray, decimal: str, as_numbers: bool) -> Counter:
    """How often each category comes. With `as_numbers`, 1 and 1.0 are one, unless 01 is there."""
    own = as_categories(levels)
    is_gap = _gaps(own)
    tally: Counter = Counter()
    if as_numbers and not any(re.match(r"0\d", level or "") for level in own):
        values, is_word = _cells.numbers(levels, decimal)
        if not is_word.any() and not (abs(values) > 2**53).any():
            own, is_gap = values.tolist(), np.isnan(values).tolist()
    for level, count, gap in zip(own, counts.tolist(), is_gap, strict=True):
        if not gap:
            tally[int(level) if isinstance(level, float) and level.is_integer() else level] += count
    return tally


def as_categories(levels: Array) -> list:
    """A column's distinct values as JSON can hold them, with None for null."""
    if (stored := _cells.value_type(levels)) in ("float", "date"):
        levels = levels.cast("float64" if stored == "float" else "string")
    own = levels.to_pylist()
    return [unicodedata.normalize("NFC", v) if isinstance(v, str) else v for v in own]


def _gaps(levels: Sequence[Category | None]) -> list[bool]:
    """Which are missing. `None` is a word, and among two-letter codes so is `NA`."""
    words = [level for level in levels if not is_blank(level)]
    is_coded = words and all(re.fullmatch("[A-Z]{2}", str(word)) for word in words)
    is_boolean = all(str(word).lower() in ("true", "false") for word in words)
    kept = {"NA"} if is_coded else set()
    kept |= set() if is_boolean else {"none", "None", "NONE"}
    return [is_blank(level) and level not in kept for level in levels]


def _some(names: Sequence[str], most: int) -> str:
    shown = (" ".join(name.split())[:80] for name in names[:most])
    return ", ".join([*shown, *["…"] * (len(names) > most)])
