"""A run's metrics, as `metrics.jsonl` and as TensorBoard events."""

import json
import math
import shutil
import sys
from pathlib import Path
from typing import Any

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
        if self._events is None:
            shutil.rmtree(self._folder / "tensorboard", ignore_errors=True)
            self._events = _summary_writer(self._folder / "tensorboard")
        for record in records:
            for name in record.keys() - set(COORDINATES):
                self._events.add_scalar(f"{record['stage']}/{name}", record[name], record["step"])
        self._events.flush()


def read(folder: Path) -> list[Record]:
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _summary_writer(folder: Path) -> Any:
    # tensorboardX imports PyTorch if it can, for a type hint, and that stalls training for seconds.
    modules: dict[str, Any] = sys.modules
    modules.setdefault("torch", None)
    try:
        from tensorboardX import SummaryWriter
    finally:
        if modules["torch"] is None:
            del modules["torch"]
    return SummaryWriter(str(folder))
