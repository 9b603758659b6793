"""Holds back Ctrl-C and SIGTERM until training has saved its state."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Interrupted(KeyboardInterrupt):
    """Training stopped for a signal, after saving."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@dataclass
class Interrupt:
    signal_number: int = 0

    @property
    def is_pending(self) -> bool:
        return self.signal_number != 0

    def raise_if_pending(self) -> None:
        if self.is_pending:
            raise Interrupted(self.signal_number)


@contextmanager
def deferred_interrupts() -> Iterator[Interrupt]:
    """A second Ctrl-C is not held back."""
    interrupt = Interrupt()

    def note(number: int, _: object) -> None:
        if interrupt.is_pending and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupt.signal_number = number

    is_main = threading.current_thread() is threading.main_thread()  # Only it may handle signals.
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield interrupt
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    interrupt.raise_if_pending()
