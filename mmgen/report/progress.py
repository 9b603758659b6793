"""A progress bar on a terminal or in a notebook, and plain lines anywhere else."""

import datetime
import sys
import time
from typing import Any

from mmgen.records import Record
from mmgen.report.tables import format_metric

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_OF_SILENCE = 60.0
_SECONDS_UNNOTICED = 2.0  # A task other than a stage is shown only if it takes longer.
_SHOWN = ("error", "elbo", "mse", "sampling_efficiency", "log_likelihood")


def say(text: str) -> None:
    """Prints at once, even into a pipe."""
    print(text, flush=True)


class ProgressDisplay:
    """Shows each `Record` that it is called with. `close` ends its last line."""

    def __init__(self) -> None:
        self._is_interactive = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._bar: Any = None
        self._first, self._began, self._printed_at = Record(""), 0.0, 0.0
        self._done, self._metrics = -1, ""

    def __call__(self, record: Record) -> None:
        if not record.total:
            self._begin(record)
            say(record.text)
            return
        if record.text != self._first.text or record.done < self._done:
            self._begin(record)
        elif record.done == self._done:  # It is about another member of the same group.
            return
        self._done, now = record.done, time.monotonic()
        if record.entry:
            self._metrics = _summary(record.entry)
        if not record.epochs and now - self._began < _SECONDS_UNNOTICED:
            return
        line = self._line(record, now - self._began)
        is_brief = record.epochs and not record.entry
        pause = _SECONDS_OF_SILENCE if is_brief else _SECONDS_BETWEEN_LINES
        if self._is_interactive:
            self._draw(record, line)
        elif now - self._printed_at >= pause or record.done == record.total:
            say(line)
            self._printed_at = now

    def close(self) -> None:
        """Leaves the bar as it stands."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _begin(self, record: Record) -> None:
        """The rate counts from a task's first record, which comes after compiling."""
        self.close()
        self._first, self._began, self._printed_at = record, time.monotonic(), -float("inf")
        self._done, self._metrics = -1, ""

    def _line(self, record: Record, seconds: float) -> str:
        share = record.done / record.total
        line = f"{record.text} {share:.0%}"
        if record.epochs:
            epoch = f"{share * record.epochs:.1f}/{record.epochs}"
            line = f"{record.text} epoch {epoch}  step {record.done}"
        if gained := (record.done - self._first.done) / record.total:
            if record.epochs:
                line += f"  {gained * record.epochs * record.examples / seconds:,.0f}/s"
            line += f"  {datetime.timedelta(seconds=round((1 - share) / gained * seconds))} left"
        return line + self._metrics

    def _draw(self, record: Record, line: str) -> None:
        from tqdm import tqdm  # Its plain bar needs no notebook extension.

        if self._bar is None:
            layout = "{bar:12} {desc}"
            self._bar = tqdm(total=record.total, file=sys.stdout, bar_format=layout, miniters=0)
        self._bar.set_description_str(line, refresh=False)
        self._bar.update(record.done - self._bar.n)


def _summary(entry: dict[str, Any]) -> str:
    split = "val" if any(name.startswith("val_") for name in entry) else "train"
    shown = [name for name in _SHOWN if f"{split}_{name}" in entry]
    values = (f"{name} {format_metric(name, entry[f'{split}_{name}'])}" for name in shown)
    return f"  {split} {', '.join(values)}" if shown else ""
