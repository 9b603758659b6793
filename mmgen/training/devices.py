"""The only module that knows how work is spread over devices and over the members of a sweep."""

import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")

_AXIS = "devices"
_ACCELERATOR_BATCH = 1024
_MAX_CPU_DEVICES = 8  # Beyond this, summing gradients costs more than the extra cores give.


def use_cpu_cores() -> None:
    """Makes each CPU core a device, unless the user chose a count. Call it before using JAX.

    XLA's threads share out one operation at a time, which is slower than a single thread on
    products as small as ours. Whole micro-batches side by side keep every core busy.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    # By default XLA aborts when a device waits 40 s for another, as it does after Ctrl-Z.
    ours = [f"--xla_cpu_collective_call_terminate_timeout_seconds={30 * 24 * 3600}"]
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in flags:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        jax.config.update("jax_num_cpu_devices", min(cores or 1, _MAX_CPU_DEVICES))
        ours.append("--xla_cpu_multi_thread_eigen=false")
    os.environ["XLA_FLAGS"] = " ".join([*ours, flags])


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def batch_layout(batch_size: int, cpu_batch: int) -> tuple[int, int, int]:
    """(devices, micro-batches on each, examples in each): room for at least `batch_size`."""
    share = math.ceil(batch_size / jax.device_count())
    micro_batches = math.ceil(share / micro_batch_limit(cpu_batch))
    return jax.device_count(), micro_batches, math.ceil(share / micro_batches)


def micro_batch_limit(cpu_batch: int) -> int:
    return cpu_batch if on_cpu() else _ACCELERATOR_BATCH


def replicate(tree: T) -> T:
    """Puts a copy on every device, once, where each call would otherwise transfer it again."""
    mesh = Mesh(np.array(jax.devices()), (_AXIS,))
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def over_devices(
    fn: Callable[..., Any], in_axes: tuple[int | None, ...], out_axes: int | None
) -> Callable[..., Any]:
    return jax.pmap(fn, _AXIS, in_axes=in_axes, out_axes=out_axes)


def sum_over_devices(tree: T) -> T:
    return jax.lax.psum(tree, _AXIS)


def over_members(fn: Callable[..., T]) -> Callable[..., T]:
    """`vmap`, except that a lone member runs unmapped, which keeps its products plain."""

    def mapped(*stacked: Any) -> T:
        if len(jax.tree.leaves(stacked)[0]) > 1:
            return jax.vmap(fn)(*stacked)
        return jax.tree.map(lambda leaf: leaf[None], fn(*jax.tree.map(lambda a: a[0], stacked)))

    return mapped


def stack(members: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def unstack(stacked: T) -> list[T]:
    """Each member's part, on the host."""
    leaves, structure = jax.tree.flatten(jax.device_get(stacked))
    return [jax.tree.unflatten(structure, parts) for parts in zip(*leaves, strict=True)]
