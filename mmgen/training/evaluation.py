"""Applies a function to every example exactly once, on this host's devices, in bounded memory."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped

from mmgen.protocol import Batch, Keys, Model, Params, example_keys
from mmgen.training import devices
from mmgen.training.step import Preprocess

_MAX_THREADS = 8
_IMBALANCE = 3  # Beyond this ratio of class sizes, the plain error can hide a class that is lost.


def map_examples(fn: Callable[..., Any], cpu_batch: int) -> Callable[..., Any]:
    """Turns `fn(params, keys, *arrays)` into a function of `(params, seed, *arrays)` of any length.

    It compiles once for a lone example, and once for any more. NumPy arrays come back, with one
    row per example. `params` should come from `devices.to_local`, or each piece copies them.
    """
    mesh, own, shared = devices.local_grid(), devices.BY_EXAMPLE, devices.EVERYWHERE
    piece = devices.micro_batch_limit(cpu_batch)
    threads = min(max((os.cpu_count() or 1) // mesh.size, 2), _MAX_THREADS)

    def on_device(params: Params, seed: Array, positions: Array, arrays: tuple[Array, ...]) -> Any:
        return fn(params, example_keys(jax.random.key(seed), positions), *arrays)

    compiled = devices.over_examples(on_device, mesh, (shared, shared, own, own))

    def mapped(params: Params, seed: int, *arrays: np.ndarray) -> Any:
        length = len(arrays[0])
        size = mesh.size * (piece if length > 1 else 1)

        def computed(start: int) -> Any:
            positions = np.arange(start, start + size, dtype=np.int32)
            # The last example stands in for the padding, whose results are dropped.
            rows = np.minimum(positions, length - 1)
            outputs = compiled(params, np.int32(seed), positions, tuple(a[rows] for a in arrays))
            return jax.tree.map(lambda a: np.asarray(a)[: length - start], outputs)

        def store(start: int, outputs: Any) -> None:
            for result, rows in zip(*map(jax.tree.leaves, (results, outputs)), strict=True):
                result[start : start + size] = rows

        if length <= size:
            return jax.tree.map(np.array, computed(0))
        first = computed(0)  # Alone, or every thread would compile.
        results = jax.tree.map(lambda a: np.empty((length, *a.shape[1:]), a.dtype), first)
        store(0, first)
        # Pieces side by side keep the devices busy, and use a CPU better than XLA's threads do.
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda start: store(start, computed(start)), range(size, length, size)))
        return results

    return mapped


def evaluator(model: Model, preprocess: Preprocess) -> Callable[..., dict[str, float]]:
    """A function of `(params, seed, x, y)` that gives the mean of each of the model's metrics."""

    def per_example(params: Params, keys: Keys, x: Array, y: Array) -> Any:
        return model.evaluate(params, Batch(preprocess(x), y, jnp.ones(len(y))), keys)

    mapped = map_examples(per_example, model.cpu_batch)

    def evaluate(
        params: Params, seed: int, x: Shaped[np.ndarray, "n *shape"], y: Int[np.ndarray, " n"]
    ) -> dict[str, float]:
        metrics = mapped(devices.to_local(params), seed, x, y)
        means = {name: float(values.mean(dtype=np.float64)) for name, values in metrics.items()}
        counts = np.bincount(y)
        if "error" in metrics and counts.max() > _IMBALANCE * counts[counts > 0].min():
            errors = np.bincount(y, metrics["error"])
            means["balanced_error"] = float(np.mean(errors[counts > 0] / counts[counts > 0]))
        return means

    return evaluate
