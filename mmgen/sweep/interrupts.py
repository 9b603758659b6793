"""Holds back Ctrl-C and SIGTERM until training has saved its state."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Interrupted(KeyboardInterrupt):
    """The command stopped for a signal."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], int]]:
    """Gives a function that returns the signal held back, or 0. A second Ctrl-C is not held."""
    pending = 0

    def note(number: int, _: object) -> None:
        nonlocal pending
        if pending and number == signal.SIGINT:
            raise KeyboardInterrupt
        pending = number

    is_main = threading.current_thread() is threading.main_thread()  # Only it may handle signals.
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield lambda: pending
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if pending:
        raise Interrupted(pending)
