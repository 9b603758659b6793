"""Table files as a trained model reads them and fills them in."""

import codecs
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmgen.data.tables import cells, delimited
from mmgen.data.tables.delimited import Sheet
from mmgen.errors import UserError
from mmgen.inference import writing
from mmgen.inference.trained import TrainedModel


def open_sheet(model: TrainedModel, path: Path) -> tuple[Sheet, list[int]]:
    """The file, and its column for each of the model's values."""
    sheet = Sheet.open(path, model.columns)
    if not model.columns:  # Trained on bare arrays, it can only take the columns in order.
        indices = [
            i for i, name in enumerate(sheet.names) if delimited.key(name) not in ("", "label")
        ]
        if len(indices) != (size := math.prod(model.description.example_shape)):
            raise UserError(
                f"{path} has {len(indices)} columns of values, and the model takes {size}."
            )
        return sheet, indices
    found = {name: sheet.column(name) for name in model.columns}
    if absent := [name for name, index in found.items() if index is None]:
        raise UserError(
            f"{path} lacks the columns {', '.join(absent[:20])}. Add them, even if they are empty."
        )
    return sheet, [index for index in found.values() if index is not None]


def values(
    sheet: Sheet, piece: delimited.Piece, columns: list[Any], indices: list[int]
) -> np.ndarray:
    x = np.empty((len(indices), len(columns[0])))
    for position, index in enumerate(indices):
        x[position], is_bad = cells.numbers(sheet, columns[index])
        if is_bad.any():
            raise cells.refusal(sheet, piece, int(is_bad.argmax()), index)
    return x.T


def chunks(model: TrainedModel, path: Path) -> Iterator[tuple[np.ndarray, dict[str, list[str]]]]:
    sheet, indices = open_sheet(model, path)
    others = sorted({i for i, name in enumerate(sheet.names) if name} - set(indices))
    for piece in sheet.pieces():
        columns = cells.columns(sheet, piece, indices)
        if len(columns[0]):
            names = {sheet.names[index]: cells.texts(columns[index]) for index in others}
            yield values(sheet, piece, columns, indices), names


def impute(model: TrainedModel, source: Path, target: Path, seed: int) -> int:
    """A row with no gap is copied as it stands. In the others, every other cell keeps its text."""
    (sheet, indices), count = open_sheet(model, source), 0
    with source.open("rb") as stored:
        has_mark = stored.read(3) == codecs.BOM_UTF8
    with writing.text(target, "utf-8-sig" if has_mark else "utf-8") as file:
        for piece in sheet.pieces():
            rows = sheet.examples(piece)
            x = values(sheet, piece, cells.columns(sheet, piece, indices), indices)
            filled = model.impute(x, seed=seed)
            changes: dict[int, dict[int, str]] = {}
            for row, column in zip(*np.nonzero(np.isnan(x)), strict=True):
                own = changes.setdefault(rows[row].line, {})
                own[indices[column]] = sheet.written(filled[row, column])
                count += 1
            file.writelines(
                sheet.rewritten(row, changes.get(row.line, {})) for row in sheet.rows(piece)
            )
    return count
