"""Compiles functions for this host's devices, and applies them to any number of examples."""

import functools
import itertools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from mmgen import machine
from mmgen.nets.precision import products_in
from mmgen.protocol import Params, example_keys

_ACCELERATOR_BATCH = 1024
_FEW_EXAMPLES = 16
_MAX_THREADS = 8
_LEVEL = "xla_backend_optimization_level"
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander",  # It drops barriers before fusion.
}


def on_cpu() -> bool:
    """Whether JAX has no accelerator here."""
    return jax.default_backend() == "cpu"


def micro_batch_limit(cpu_batch: int) -> int:
    """The most examples that one device takes at a time."""
    return cpu_batch if on_cpu() else _ACCELERATOR_BATCH


def compiled[T](fn: Callable[..., T], quickly: bool = False, **options: Any) -> Any:
    """`jax.jit`, with products that are as accurate on an accelerator as on a CPU.

    Args:
        fn: May ask for less with `products_in`.
        quickly: Optimises less on a CPU, for work that takes less time than compiling it does.
            A level in `XLA_FLAGS` comes first.
        options: Those of `jax.jit`.
    """

    @functools.wraps(fn)
    def exact(*arguments: Any) -> T:
        with products_in("float32"):
            return fn(*arguments)

    cpu_options: dict[str, Any] = dict(_CPU_OPTIONS)
    if quickly and _LEVEL not in os.environ.get("XLA_FLAGS", ""):
        cpu_options[_LEVEL] = 1
    return jax.jit(exact, compiler_options=cpu_options if on_cpu() else None, **options)


def placed[T](tree: T) -> T:
    """A copy on each of this host's devices, which saves sending it with every call."""
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec()))


def map_examples(fn: Callable[..., Any], cpu_batch: int) -> Callable[..., Any]:
    """Applies `fn(params, keys, *arrays)` to every example exactly once, in bounded memory.

    Returns:
        A function of `(params, seed, *arrays, progress=None)`, for arrays of any length, that gives
        NumPy arrays with a row for each example. `params` should come from `placed`. It calls
        `progress(done, total)` as it goes, and compiles for at most three sizes of chunk.
    """
    mesh, own, shared = _mesh(), PartitionSpec("examples"), PartitionSpec()
    threads = min(max(machine.usable_cores() // mesh.size, 2), _MAX_THREADS)

    def on_device(params: Params, seed: Array, positions: Array, arrays: tuple[Array, ...]) -> Any:
        return fn(params, example_keys(jax.random.key(seed), positions), *arrays)

    specs = shared, shared, own, own
    apply = compiled(
        jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=own, check_vma=False)
    )

    compiled_for: set[tuple] = set()

    def mapped(params: Params, seed: int, *arrays: np.ndarray, progress: Any = None) -> Any:
        length = len(arrays[0])
        size = mesh.size * _chunk(math.ceil(length / mesh.size), micro_batch_limit(cpu_batch))

        def computed(start: int) -> Any:
            positions = np.arange(start, start + size, dtype=np.int32)
            # The last example stands in for the padding, whose results are dropped.
            rows = np.minimum(positions, length - 1)
            outputs = apply(params, np.int32(seed), positions, tuple(a[rows] for a in arrays))
            return jax.tree.map(lambda a: np.asarray(a)[: length - start], outputs)

        if length <= size:
            return jax.tree.map(np.array, computed(0))
        kinds, starts = tuple(array.dtype for array in arrays), range(0, length, size)
        first = [] if kinds in compiled_for else [computed(0)]  # Or every thread would compile.
        compiled_for.add(kinds)
        # Chunks side by side keep the devices busy, and use a CPU better than XLA's threads do.
        pool = ThreadPoolExecutor(threads)
        try:
            others = pool.map(computed, starts[len(first) :], buffersize=4 * threads)
            chunks = itertools.chain(first, others)
            for start, outputs in zip(starts, chunks, strict=True):
                if not start:
                    results = jax.tree.map(
                        lambda a: np.empty_like(a, shape=(length, *a.shape[1:])), outputs
                    )
                for result, rows in zip(*map(jax.tree.leaves, (results, outputs)), strict=True):
                    result[start : start + size] = rows
                if progress:
                    progress(min(start + size, length), length)
        finally:
            pool.shutdown(cancel_futures=True)  # An interrupt does not wait for the rest.
        return results

    return mapped


def _chunk(examples: int, limit: int) -> int:
    """How many one device takes at a time. Each size compiles, and padding costs as examples do."""
    return min((size for size in (1, _FEW_EXAMPLES) if examples <= size <= limit), default=limit)


@functools.cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("examples",))
