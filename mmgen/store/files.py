"""Writes files so that a kill at any moment leaves the old content or the new, and never a part."""

import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from mmgen.data.readers import npz
from mmgen.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole. Of several writers, the last wins."""
    path = path.resolve()  # Writes through a symbolic link, and leaves the link.
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """In UTF-8."""
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    """Indented, and with no NaN, which is not JSON."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """An `.npz`, whose checksums reveal damage. Types that NumPy lacks are widened to float32."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():  # np.savez would take some names for its own options.
            array = np.asarray(value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(np.float32) if array.dtype.kind == "V" else array)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Every array of a file that `write_arrays` wrote."""
    try:
        return npz.read_arrays(path)
    except (UserError, FileNotFoundError) as error:
        raise UserError(
            f"{path} is damaged or missing. Restore it, or if a run wrote it, give that run's "
            "command again to rebuild it."
        ) from error


def read_json(path: Path) -> Any:
    """With a message that names a damaged file."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Restore it, or move its run away.") from error
