"""A progress bar on a terminal, and plain lines anywhere else."""

import datetime
import time
from typing import Self

from rich import progress
from rich.console import Console

from mmgen.report.tables import format_metric
from mmgen.training.trainer import Trainer

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_OF_SILENCE = 60.0
_SHOWN = ("error", "elbo", "mse", "sampling_efficiency", "log_likelihood")


def say(text: str) -> None:
    print(text, flush=True)


class ProgressDisplay:
    def __init__(self, trainer: Trainer, step: int) -> None:
        self._trainer = trainer
        self._metrics = ""
        self._first: tuple[float, int] | None = None  # The rate counts from here, past compiling.
        self._printed_at = -_SECONDS_OF_SILENCE
        console = Console()
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=12),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("compiling", total=trainer.steps, completed=step)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self, step: int, metrics: dict[str, float]) -> None:
        trainer, now = self._trainer, time.monotonic()
        if metrics:
            split = "val" if any(name.startswith("val_") for name in metrics) else "train"
            shown = [name for name in _SHOWN if f"{split}_{name}" in metrics]
            values = (f"{name} {format_metric(name, metrics[f'{split}_{name}'])}" for name in shown)
            self._metrics = f"  {split} {', '.join(values)}"
        line = f"{trainer.stage.name} epoch {step / trainer.steps_per_epoch:.1f}"
        line += f"/{trainer.stage.epochs}  step {step}"
        if self._first is None:
            self._first = now, step
        else:
            rate = (step - self._first[1]) / (now - self._first[0])
            left = datetime.timedelta(seconds=round((trainer.steps - step) / rate))
            line += f"  {rate * trainer.examples / trainer.steps_per_epoch:,.0f}/s  {left} left"
        line += self._metrics
        self._bar.update(self._task, completed=step, description=line)
        pause = _SECONDS_BETWEEN_LINES if metrics else _SECONDS_OF_SILENCE
        if self._bar.disable and (now - self._printed_at >= pause or step == trainer.steps):
            say(line)
            self._printed_at = now
