"""A CSV file as a data set: which columns are values, which is the label, and which are neither."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from mmgen.data.dataset import LIMIT, MAX_BYTES, Source
from mmgen.data.labels import from_text, source_from_arrays
from mmgen.data.tables import cells
from mmgen.data.tables.delimited import Piece, Sheet
from mmgen.errors import UserError

_MAX_COLUMNS = 100_000
_ID_NAME = re.compile(r"(?i:|unnamed: \d+|index|row|id|.*[ _.-]id|id[ _.-].*)|.*[a-z]I[dD]")
_DECORATED_NUMBER = re.compile(r"(?!\d+\.\d\d?\.\d+$)[^\w\s]{0,2} ?\d[\d.,'’\s]*[^\w\s]?")
_NO_LABEL = ("", "?", "n/a", "#n/a", "nan")  # NA may be North America, and None a diagnosis.


def read(path: Path, label_column: str, ignored: Sequence[str] = ()) -> Source:
    """With no `label_column`, all examples are of one class."""
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {LIMIT}. Train on a part of it.")
    sheet = Sheet.open(path, [label_column] if label_column else [])
    label = sheet.column(label_column) if label_column else None
    if label_column and label is None:
        shown = [*sheet.names[:6], "…", *sheet.names[-6:]] if sheet.names[13:] else sheet.names
        raise UserError(
            f"{path} has no column called {label_column!r}. Its header reads "
            f"{', '.join(shown)[:500]}. Name the column of classes with "
            "--label_column, or pass --label_column= if there is none."
        )
    if len(sheet.names) > _MAX_COLUMNS:
        raise UserError(f"{path} has over {_MAX_COLUMNS:,} columns, which is the limit.")
    if unknown := [name for name in ignored if sheet.column(name) is None]:
        raise UserError(f"--ignore_columns names {unknown[0]!r}, which {path} lacks. Correct it.")
    skipped = {label, *map(sheet.column, ignored)}
    values, labels, is_text = _parsed(sheet, label, skipped)
    reasons = {
        index: "text" if is_text[index] else _why_useless(name, values[index])
        for index, name in enumerate(sheet.names)
        if index not in skipped
    }
    kept = [index for index, reason in reasons.items() if not reason]
    if not kept:
        raise UserError(f"{path} has no column of numbers to learn from. Check its header.")
    for index in kept:
        if not sheet.names[index]:
            raise UserError(f"Column {index + 1} of {path} has values but no name. Name it.")
        sheet.column(sheet.names[index])  # Refuses a name that is there twice.
    if left := [
        f"{sheet.names[i]!r} ({why})" for i, why in reasons.items() if why and sheet.names[i]
    ]:
        warnings.warn(f"Left out these columns of {path}: {', '.join(left)}.", stacklevel=1)

    is_labelled = _is_labelled(path, labels)
    if not is_labelled.any():
        raise UserError(f"The column {label_column!r} of {path} is empty. Fill in the classes.")
    if not is_labelled.all():
        warnings.warn(
            f"Left out {np.sum(~is_labelled)} rows of {path} with no label.", stacklevel=1
        )
    y = from_text(path, labels[is_labelled])
    source = source_from_arrays(path, values[kept].T[is_labelled], y)
    return source._replace(columns=tuple(sheet.names[index] for index in kept))


def _parsed(
    sheet: Sheet, label: int | None, skipped: set[int | None]
) -> tuple[Float[np.ndarray, "columns rows"], np.ndarray, np.ndarray]:
    """All cells as numbers, the labels, and which columns are mostly not numbers."""
    blocks, labels = [], []
    bad_counts = np.zeros(len(sheet.names), int)
    first_bad: dict[int, tuple[Piece, int, str]] = {}
    wanted = set(range(len(sheet.names))) - skipped
    for piece in sheet.pieces():
        columns = cells.columns(sheet, piece, wanted - first_bad.keys())
        block = np.full((len(columns), len(columns[0])), np.nan, np.float32)
        labels += ["0"] * len(columns[0]) if label is None else cells.texts(columns[label])
        for index in wanted:
            block[index], is_bad = cells.numbers(sheet, columns[index])
            bad_counts[index] += is_bad.sum()
            if is_bad.any() and index not in first_bad:
                first_bad[index] = piece, (row := int(is_bad.argmax())), str(columns[index][row])
        blocks.append(block)
    if not labels:
        raise UserError(f"{sheet.path} has no rows below its header. Add one for each example.")
    values = np.hstack(blocks)
    is_text = bad_counts > np.sum(~np.isnan(values), axis=1)
    for index, (piece, row, text) in first_bad.items():
        is_number = _DECORATED_NUMBER.fullmatch(text) or not is_text[index]
        if is_number and not _ID_NAME.fullmatch(sheet.names[index]):
            refusal = cells.refusal(sheet, piece, row, index)
            raise UserError(f"{refusal} --ignore_columns leaves a column out.")
    return values, np.array(labels), is_text


def _is_labelled(path: Path, labels: np.ndarray) -> Bool[np.ndarray, " rows"]:
    names, indices = np.unique(labels, return_inverse=True)
    lowered = np.strings.lower(names)
    is_blank = np.isin(lowered, list(cells.MISSING))
    if not all(re.fullmatch(r"-?\d+([.,]\d+)?", name) for name in names[~is_blank]):
        for name in names[is_blank & ~np.isin(lowered, _NO_LABEL)].tolist():
            advice = "Empty those cells if it means that the label is missing."
            warnings.warn(f"Took {name!r} in {path} for a class. {advice}", stacklevel=1)
        is_blank = np.isin(lowered, _NO_LABEL)
    return ~is_blank[indices]


def _why_useless(name: str, values: np.ndarray) -> str:
    """A row's number would give its class away, in a table that is sorted by class."""
    if np.isnan(values).all():
        return "empty"
    is_named_id = _ID_NAME.fullmatch(name) and (name or np.all(values % 1 == 0))
    counts_rows = len(values) == np.ptp(values) + 1 >= 20 and np.all(np.diff(np.sort(values)) == 1)
    return "an ID" if is_named_id or counts_rows else ""
