"""NumPy archives of the user's own arrays."""

import warnings
import zipfile
import zlib
from pathlib import Path

import numpy as np

from mmgen.data.dataset import LIMIT, MAX_BYTES, Source
from mmgen.data.labels import source_from_arrays
from mmgen.errors import UserError

_LAYOUTS = [("x_train", "y_train", "x_test", "y_test"), ("x_train", "y_train"), ("x", "y")]


def read(path: Path) -> Source:
    """Returns the data set in an archive of x and y, or of x_train, y_train, x_test and y_test."""
    stored = read_arrays(path)
    arrays = {name.lower(): array for name, array in stored.items()}
    if len(arrays) < len(stored):
        raise UserError(
            f"{path} holds {', '.join(stored)}, some of which differ only in case. Rename them."
        )
    for layout in _LAYOUTS:
        if set(layout) <= set(arrays) and ("x_test" in layout or "x_test" not in arrays):
            if unused := [name for name in stored if name.lower() not in layout]:
                advice = f"Only {', '.join(layout)} are read; --validation_size holds out examples."
                warnings.warn(f"Left out {', '.join(unused)} of {path}. {advice}", stacklevel=1)
            return source_from_arrays(path, *(arrays[name] for name in layout))
    raise UserError(
        f"{path} holds {', '.join(arrays) or 'nothing'}. "
        "It needs x_train, y_train, x_test and y_test, or x and y."
    )


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array in an archive. Pickled objects are refused, never loaded."""
    try:
        with zipfile.ZipFile(path) as entries:
            if sum(entry.file_size for entry in entries.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to more than {LIMIT}")
        with np.load(path, allow_pickle=False) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read {path}: {error}. Save arrays of numbers or text with numpy.savez."
        ) from error
