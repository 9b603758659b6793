"""A run's metrics, as `metrics.jsonl` and as TensorBoard events."""

import json
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from mmgen.errors import UserError
from mmgen.store.files import write_text

Entry = dict[str, Any]

COORDINATES = ("stage", "stage_index", "step", "epoch")


class MetricsLog:
    """Keeps a folder's logs equal to a run's history."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events: Any = None

    def update(self, history: list[Entry]) -> None:
        """After each new entry. The first call also drops what a killed run logged beyond these."""
        write(self._folder, history)
        self._write_events(history if self._events is None else history[-1:])

    def close(self) -> None:
        if self._events is not None:
            self._events.close()

    def _write_events(self, entries: list[Entry]) -> None:
        board = _tensorboard()
        if self._events is None:
            folder = self._folder / "tensorboard"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            # SummaryWriter's thread would die unseen on a full disk, and leave training waiting.
            self._events = board.event_file_writer.EventsWriter(str(folder.resolve() / "events"))
        for entry in entries:
            for name in entry.keys() - set(COORDINATES):
                summary = board.summary.scalar(f"{entry['stage']}/{name}", entry[name])
                self._events.write_event(
                    board.proto.event_pb2.Event(
                        wall_time=time.time(), step=entry["step"], summary=summary
                    )
                )
        self._events.flush()


def write(folder: Path, history: list[Entry]) -> None:
    """`metrics.jsonl`, with a line for each entry."""
    write_text(folder / "metrics.jsonl", "".join(json.dumps(entry) + "\n" for entry in history))


def read(folder: Path) -> list[Entry]:
    """A run's history, which is empty if it has logged nothing."""
    path = folder / "metrics.jsonl"
    try:
        return (
            [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []
        )
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}. Delete it to go on without it.") from error


def _tensorboard() -> Any:
    # tensorboardX imports PyTorch if it can, for a type hint, and that stalls training for seconds.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torch", None)
    try:
        import tensorboardX
    finally:
        if modules["torch"] is None:
            del modules["torch"]
    return tensorboardX
