"""How a rate is measured, and how contenders are kept from disturbing one another."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

# Otherwise glibc returns PyTorch's buffers to the system after each step, and page faults slow it.
TORCH_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
COMPILING = "MMGEN_BENCH_COMPILE"


class Row(NamedTuple):
    name: str
    ours: float
    peers: dict[str, float]
    note: str = ""


def rate(work: Callable[[], Any], examples: int, seconds: float = 2.0) -> float:
    """Examples per second in the median call, after one that warms up and compiles."""
    work()
    durations: list[float] = []
    while sum(durations) < seconds or len(durations) < 2:
        started = time.perf_counter()
        work()
        durations.append(time.perf_counter() - started)
    return examples / statistics.median(durations)


def isolated(
    fn: Callable[..., Any], *arguments: Any, environment: dict[str, str] | None = None
) -> Any:
    """Calls `fn` in a new process, so that no library meets another's threads or settings."""
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment or {}), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(fn, *arguments).result()


def in_torch(name: str, *arguments: Any) -> float:
    """Calls a function of `torch_peer`, in a process of its own."""
    return isolated(_call_torch, name, *arguments, environment=TORCH_ENVIRONMENT)


def _call_torch(name: str, *arguments: Any) -> float:
    from benchmarks import torch_peer

    return getattr(torch_peer, name)(*arguments)


def device_name() -> str:
    import jax

    return f"{jax.device_count()} × {jax.devices()[0].device_kind}"
