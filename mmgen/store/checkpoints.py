"""Checkpoints of one run: each an `.npz` of the state's arrays, which restores on any devices."""

import re
import shutil
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmgen.errors import UserError
from mmgen.store import migration
from mmgen.store.files import read_arrays, write_arrays

_KEPT = 2  # The older one stands in if the newest is damaged.


class Position(NamedTuple):
    """How far a run has come: the index of a stage, and the steps done in it."""

    stage: int
    step: int


class Checkpoint(NamedTuple):
    """The leaves of a run's state at some position."""

    position: Position
    leaves: list[np.ndarray]


def save(folder: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint whole or not at all, and then removes the old ones."""
    path = folder / "stage{}-step{}.npz".format(*checkpoint.position)
    folder.mkdir(exist_ok=True)
    if checkpoint.position not in _paths(folder):
        try:
            write_arrays(path, {str(index): leaf for index, leaf in enumerate(checkpoint.leaves)})
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}") from error
    prune(folder)


def prune(folder: Path) -> None:
    """Keeps the newest few, and nothing that was left half written."""
    for stale in set(folder.glob("*")) - set(list(_paths(folder).values())[-_KEPT:]):
        _remove(stale)


def restore(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that can be read, or None if the run has none."""
    damaged: list[Path] = []
    for position, path in reversed(_paths(folder).items()):
        try:
            arrays = migration.read_orbax(path) if path.is_dir() else read_arrays(path)
        except UserError:
            damaged.append(path)
            continue
        for path in damaged:
            warnings.warn(f"{path} is damaged; resuming from the checkpoint before.", stacklevel=2)
            _remove(path)
        return Checkpoint(position, [arrays[str(index)] for index in range(len(arrays))])
    if damaged:
        raise UserError(
            f"The run cannot resume, since no checkpoint in {folder} can be read. Restore that "
            "folder from a copy, or pass a new --tag to start again."
        )
    return None


def positions(folder: Path) -> list[Position]:
    """Those of the checkpoints in a folder, oldest first."""
    return list(_paths(folder))


def _paths(folder: Path) -> dict[Position, Path]:
    found = {
        Position(int(match[1]), int(match[2])): path
        for path in folder.glob("*")
        if (match := re.fullmatch(r"stage(\d+)-step(\d+)(\.npz)?", path.name))
    }
    return dict(sorted(found.items()))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
