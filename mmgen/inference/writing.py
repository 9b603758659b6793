"""Rows to a file as they come. A file appears only when it is whole."""

import csv
import io
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TextIO

import numpy as np

from mmgen.store.files import replacing


@contextmanager
def text(target: Path | None, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Yields a text file that replaces `target` at the end, or with no target, standard output."""
    if target is None:
        yield sys.stdout
        return
    with replacing(target) as file:
        wrapper = io.TextIOWrapper(file, encoding, "replace", newline="")
        yield wrapper
        wrapper.detach()


@contextmanager
def table(target: Path | None) -> Iterator[Any]:
    """As `text`, but yields a CSV writer, which separates by tabs in a .tsv."""
    with text(target) as file:
        is_tabbed = target and target.suffix.lower() == ".tsv"
        yield csv.writer(file, delimiter="\t" if is_tabbed else ",", lineterminator="\n")


def array(
    target: Path, entry: str, pieces: Iterable[np.ndarray], beside: zipfile.ZipFile | None = None
) -> int:
    """A .npy, or an .npz with it as `entry` and the rest of `beside`. Returns its length."""
    length, last = 0, np.zeros(0)
    with tempfile.TemporaryFile(dir=target.parent) as body, ExitStack() as stack:
        for last in pieces:  # The header comes first, and needs the length.
            body.write(last.tobytes())
            length += len(last)
        file: IO[bytes] = stack.enter_context(replacing(target))
        if target.suffix.lower() == ".npz":
            archive = stack.enter_context(zipfile.ZipFile(file, "w"))
            if beside:
                _copy_others(beside, archive, entry)
            file = stack.enter_context(archive.open(entry, "w", force_zip64=True))
        header = {
            "descr": last.dtype.str,
            "fortran_order": False,
            "shape": (length, *last.shape[1:]),
        }
        np.lib.format.write_array_header_1_0(file, header)
        body.seek(0)
        shutil.copyfileobj(body, file)
    return length


def _copy_others(source: zipfile.ZipFile, target: zipfile.ZipFile, entry: str) -> None:
    for name in source.namelist():
        if name != entry:
            with source.open(name) as old, target.open(name, "w", force_zip64=True) as new:
                shutil.copyfileobj(old, new)
