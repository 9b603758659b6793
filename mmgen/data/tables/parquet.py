"""Parquet files, in batches of rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmgen.data.tables.cells import Cells
from mmgen.errors import UserError

SUFFIXES = (".parquet", ".pq")


def is_parquet(path: Path) -> bool:
    """Whether a file is Parquet, by its first bytes and whatever its name."""
    with path.open("rb") as file:
        return file.read(5) == b"PAR1\x15" or path.suffix.lower() in SUFFIXES


def batches(path: Path, most_cells: int | None) -> Iterator[tuple[Any, Cells]]:
    """Reads a file.

    Args:
        path: The file.
        most_cells: About how many cells to read at a time, or None for all.

    Yields:
        Each batch of rows, as an Arrow table and as cells. An empty file gives one batch.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pa.OSFile(str(path)) as stored, pq.ParquetFile(stored) as file:
            if most_cells is None or not file.metadata.num_rows:
                tables = iter([file.read(use_threads=False)])
            else:
                length = max(most_cells // max(len(file.schema_arrow), 1), 1)
                parts = file.iter_batches(length, use_threads=False)
                tables = (pa.Table.from_batches([part]) for part in parts)
            start = 1
            for table in tables:
                yield table, _cells(path, table, start)
                start += len(table)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}. Save it again.") from error


def _cells(path: Path, table: Any, start: int) -> Cells:
    names = tuple(name.strip() for name in table.column_names)
    return Cells(str(path), names, table.columns, place=lambda row: f"Row {start + row}")
