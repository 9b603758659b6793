"""Orbax checkpoints of one run. They hold NumPy arrays, so they restore on any devices."""

import re
import shutil
import tempfile
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mmgen.errors import UserError

_KEPT = 2  # The older one stands in if the newest is damaged.
_CHECKSUM = "crc32"  # Orbax itself reads flipped bits without complaint.


class Position(NamedTuple):
    stage: int
    step: int


class Checkpoint(NamedTuple):
    position: Position
    leaves: list[np.ndarray]


def save(folder: Path, checkpoint: Checkpoint) -> None:
    path = _path(folder, checkpoint.position)
    path.parent.mkdir(exist_ok=True)
    if checkpoint.position not in positions(folder):
        # Orbax writes beside the target and renames, so a folder of this name is a whole one.
        tree = {str(index): np.asarray(leaf) for index, leaf in enumerate(checkpoint.leaves)}
        tree[_CHECKSUM] = _checksum(checkpoint.leaves)
        try:
            _try_space(path.parent, sum(leaf.nbytes for leaf in tree.values()))
            _checkpointer().save(path, tree)
        except (OSError, ValueError) as error:  # TensorStore's full disk is a ValueError.
            raise OSError(f"Cannot write {path}: {str(error).split(' [source')[0]}") from error
    prune(folder)


def prune(folder: Path) -> None:
    """Keeps the newest few, and nothing that was left half written."""
    kept = {_path(folder, position) for position in positions(folder)[-_KEPT:]}
    for stale in set(folder.resolve().glob("*")) - kept:
        shutil.rmtree(stale, ignore_errors=True)


def restore(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that can be read, or None if the run has none."""
    damaged: list[Path] = []
    for position in reversed(positions(folder)):
        path = _path(folder, position)
        try:
            tree = _checkpointer().restore(path)
            leaves = [tree[str(index)] for index in range(len(tree.keys() - {_CHECKSUM}))]
            if _CHECKSUM in tree and tree[_CHECKSUM] != _checksum(leaves):
                raise ValueError("Its arrays have changed.")
        except Exception:  # Orbax wraps some read errors in a bare Exception.
            damaged.append(path)
            continue
        for path in damaged:
            warnings.warn(f"{path} is damaged; resuming from the checkpoint before.", stacklevel=2)
            shutil.rmtree(path)
        return Checkpoint(position, leaves)
    if damaged:
        raise UserError(
            f"No checkpoint in {folder} can be read. Delete that folder to start again."
        )
    return None


def positions(folder: Path) -> list[Position]:
    matches = (re.fullmatch(r"stage(\d+)-step(\d+)", path.name) for path in folder.glob("*"))
    return sorted(Position(*map(int, match.groups())) for match in matches if match)


def _path(folder: Path, position: Position) -> Path:
    return folder.resolve() / f"stage{position.stage}-step{position.step}"


def _try_space(folder: Path, size: int) -> None:
    """Meets a full disk or quota before Orbax does, whose threads would each print a traceback."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(size + 2**16))


def _checksum(leaves: list[np.ndarray]) -> np.ndarray:
    sums = [zlib.crc32(np.ascontiguousarray(leaf).data) for leaf in leaves]
    return np.array(zlib.crc32(repr(sums).encode()), np.uint32)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and not needed before the first step.

    # One host reads and writes, so Orbax must not wait for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
