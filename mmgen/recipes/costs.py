"""The hinge's cost matrix, as `--cost` gives it."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmgen.errors import UserError

Matrix = tuple[tuple[float, ...], ...]


def parse(value: Any) -> Matrix:
    """From nested lists, an array, rows such as "0,1;5,0", or the name of a .csv or .npy file."""
    try:
        matrix = (
            _read(os.fspath(value)) if isinstance(value, str | Path) else np.array(value, float)
        )
    except (ValueError, TypeError, OSError, EOFError) as error:
        raise UserError(
            f"--cost takes rows of numbers such as '0,1;5,0', or a .csv or .npy of them: {error}"
        ) from error
    if not matrix.size:
        return ()
    is_square = matrix.shape == (len(matrix),) * 2 if matrix.ndim else False
    if not is_square or matrix.diagonal().any() or not np.all((matrix >= 0) & (matrix < np.inf)):
        raise UserError(
            "--cost must be a square matrix with zeros on its diagonal, and no entry that is "
            "negative or not finite. For one cost of any mistake, use --margin."
        )
    return tuple(map(tuple, matrix.tolist()))


def check(cost: Matrix, classes: Sequence[object]) -> None:
    """Refuses a matrix that does not have a row for each class."""
    if cost and len(cost) != len(classes):
        raise UserError(
            f"--cost has {len(cost)} rows, but the data has {len(classes)} classes. Give a row and "
            f"a column for each of {', '.join(map(str, classes[:20]))}, in that order."
        )


def _read(text: str) -> np.ndarray:
    if text.lower().endswith(".npy"):
        return np.load(Path(text).expanduser(), allow_pickle=False).astype(float)
    if text.lower().endswith((".csv", ".tsv", ".txt")):
        text = Path(text).expanduser().read_text("utf-8-sig")
    # In a file, semicolons part the cells. On one line they part the rows, as brackets do.
    rows = text if "\n" in text.strip() else text.replace(";", "\n").replace("]", "\n")
    cells = rows.translate(str.maketrans(",;[]", "    "))
    return np.loadtxt(io.StringIO(cells), ndmin=2) if cells.strip() else np.zeros(0)
