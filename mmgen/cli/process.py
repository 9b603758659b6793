"""What a command does to its process, and a library must not."""

import ctypes
import io
import os
import platform
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import platformdirs

from mmgen.errors import UserError
from mmgen.sweep.interrupts import Interrupted

MAX_CPU_DEVICES = 8  # Beyond this, summing gradients costs more than the extra cores give.


@contextmanager
def command(when_stopped: str = "") -> Iterator[None]:
    """Sets JAX up for this machine."""
    use_cpu_cores()
    keep_freed_memory()
    _cache_compilations()
    with messages(when_stopped):
        yield


@contextmanager
def messages(when_stopped: str) -> Iterator[None]:
    """Ends a user's mistake, Ctrl-C or SIGTERM with a message, not a traceback."""
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a letter of a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. Put that right, and run the same command again.")
    except KeyboardInterrupt as interrupt:
        print(f"Stopped. {when_stopped}".strip(), file=sys.stderr)
        sys.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))
    finally:
        signal.signal(signal.SIGTERM, handler)


def cores() -> list[int]:
    """Those that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def use_cpu_cores() -> None:
    """Makes each CPU core a device, unless the user chose a count. Call it before using JAX.

    XLA's threads share out one operation at a time, which is slower than a single thread on
    products as small as ours. Whole micro-batches side by side keep every core busy.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    # By default XLA aborts when a device waits 40 s for another, as it does after Ctrl-Z.
    ours = [f"--xla_cpu_collective_call_terminate_timeout_seconds={30 * 24 * 3600}"]
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in flags:
        jax.config.update("jax_num_cpu_devices", min(len(cores()), MAX_CPU_DEVICES))
    if jax.config.values["jax_num_cpu_devices"] >= min(len(cores()), MAX_CPU_DEVICES):
        ours.append("--xla_cpu_multi_thread_eigen=false")
    os.environ["XLA_FLAGS"] = " ".join([*(flag for flag in ours if flag not in flags), flags])


def keep_freed_memory() -> None:
    """XLA frees scratch space after each product, and glibc would hand it back to the system."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, size in {trim_threshold: 2**30, top_pad: 2**26, mmap_threshold: 2**25}.items():
            ctypes.CDLL(None).mallopt(option, size)


def _cache_compilations() -> None:
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("mmgen") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # An entry that cannot be read or written costs a compilation, and nothing else.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _interrupt(number: int, _: object) -> None:
    raise Interrupted(number)
