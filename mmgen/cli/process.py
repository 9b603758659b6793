"""What a command does to its process, and a library must not."""

import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from mmgen.errors import UserError
from mmgen.training import devices


@contextmanager
def command() -> Iterator[None]:
    """Sets JAX up for this machine, and ends a user's mistake with a message, not a traceback."""
    devices.use_cpu_cores()
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Put that right, and run the same command to go on.")
    except KeyboardInterrupt as interrupt:
        print("Stopped. The same command resumes from the last checkpoint.", file=sys.stderr)
        sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))
