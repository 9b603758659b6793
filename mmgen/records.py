"""The one stream through which training reports. The display and callbacks both read it."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Record(NamedTuple):
    """One piece of news from training.

    Attributes:
        text: The name of a stage, or of another long task. With no `total`, a sentence to show.
        done: How many of its steps or examples are done.
        total: How many it has.
        epochs: For a stage, how many passes over the data it makes.
        examples: For a stage, the examples in one pass.
        entry: What has just been added to a run's history, if anything.
        settings: Those of that run.
    """

    text: str
    done: int = 0
    total: int = 0
    epochs: int = 0
    examples: int = 0
    entry: dict[str, Any] | None = None
    settings: Any = None


# The answer True to a record with an `entry` stops that run's training.
Listener = Callable[[Record], object]
