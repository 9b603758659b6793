"""A run's metrics, as `metrics.jsonl` and as TensorBoard events."""

import json
import math
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from mmgen.errors import UserError
from mmgen.store.checkpoints import Position
from mmgen.store.files import write_text

Record = dict[str, Any]

COORDINATES = ("stage", "stage_index", "step", "epoch")


class MetricsLog:
    """Opening a log drops what was logged after `position`, which is about to be done again."""

    def __init__(self, folder: Path, position: Position) -> None:
        self._folder = folder
        self._records = [r for r in read(folder) if (r["stage_index"], r["step"]) <= position]
        self._events: Any = None

    def append(self, record: Record) -> None:
        finite = {k: v for k, v in record.items() if k in COORDINATES or math.isfinite(v)}
        self._records.append(finite)
        lines = (json.dumps(record) + "\n" for record in self._records)
        write_text(self._folder / "metrics.jsonl", "".join(lines))
        self._write_events(self._records if self._events is None else [finite])

    def close(self) -> None:
        if self._events is not None:
            self._events.close()

    def _write_events(self, records: list[Record]) -> None:
        board = _tensorboard()
        if self._events is None:
            folder = self._folder / "tensorboard"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            # SummaryWriter's thread would die unseen on a full disk, and leave training waiting.
            self._events = board.event_file_writer.EventsWriter(str(folder.resolve() / "events"))
        for record in records:
            for name in record.keys() - set(COORDINATES):
                summary = board.summary.scalar(f"{record['stage']}/{name}", record[name])
                self._events.write_event(
                    board.proto.event_pb2.Event(
                        wall_time=time.time(), step=record["step"], summary=summary
                    )
                )
        self._events.flush()


def read(folder: Path) -> list[Record]:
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
