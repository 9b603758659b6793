"""MNIST's IDX files: gzipped or not, under any of the names that unzipping gives them."""

import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, igzip_lib  # Twice as fast as gzip.

from mmgen.data.dataset import LIMIT, MAX_BYTES, Source
from mmgen.data.labels import source_from_arrays
from mmgen.errors import UserError

NAMES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)

_UNSIGNED_BYTES = b"\0\0\x08"
_DAMAGE: Any = (ValueError, EOFError, struct.error, igzip_lib.IsalError, igzip.BadGzipFile)


def find(folder: Path, name: str) -> Path | None:
    """The file that goes by an official name, whatever its punctuation, case and compression."""

    def stem(name: str) -> str:
        return re.sub(r"[-._]", "", name.lower().removesuffix(".gz"))

    matches = [
        path for path in folder.glob("*") if stem(path.name) == stem(name) and path.is_file()
    ]
    return min(matches, key=lambda path: (path.name != name, path.name), default=None)


def read_folder(folder: Path) -> Source:
    """Returns the data set in a folder that holds the four files of MNIST's layout."""
    paths = [find(folder, name) for name in NAMES]
    if missing := [name for name, path in zip(NAMES, paths, strict=True) if path is None]:
        raise UserError(f"{folder} lacks {', '.join(missing)}. Add them, gzipped or not.")
    return source_from_arrays(folder, *(read(path) for path in paths if path))


def read(path: Path) -> np.ndarray:
    """Returns the array of bytes in one IDX file."""
    try:
        with path.open("rb") as stored:
            # Browsers unzip a download and keep its name, so the content decides.
            file = igzip.GzipFile(fileobj=stored) if stored.peek(2)[:2] == b"\x1f\x8b" else stored
            magic, rank = struct.unpack("3sB", file.read(4))
            if magic != _UNSIGNED_BYTES or not rank:
                raise ValueError("it does not start like an IDX file of unsigned bytes")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            size = math.prod(shape)
            if size > MAX_BYTES:
                raise ValueError(f"its header claims shape {shape}, which is over {LIMIT}")
            # Growing by pieces keeps a false header from reserving memory.
            content = bytearray()
            while len(content) <= size and (piece := file.read(2**24)):
                content += piece
            if len(content) != size:
                raise ValueError(f"its length does not match the shape {shape} in its header")
    except _DAMAGE as error:
        raise UserError(f"{path} is damaged: {error}. Replace it with a good copy.") from error
    return np.frombuffer(content, np.uint8).reshape(shape)
