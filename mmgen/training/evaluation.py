"""A model's mean metrics over a split."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped

from mmgen import local
from mmgen.protocol import STATISTICS, Batch, Keys, Masked, Model, Params, example_keys
from mmgen.training.step import Preprocess


def evaluator(model: Model, preprocess: Preprocess) -> Callable[..., dict[str, float]]:
    """A function of `(params, seed, x, y, progress=None)` that gives the mean of each metric."""

    def per_example(params: Params, keys: Keys, x: Array, y: Array) -> Any:
        return model.evaluate(params, Batch(preprocess(x), y, jnp.ones(len(y))), keys)

    mapped = local.map_examples(per_example, model.cpu_batch)

    def evaluate(
        params: Params,
        seed: int,
        x: Shaped[np.ndarray, "n *shape"],
        y: Int[np.ndarray, " n"],
        progress: Any = None,
    ) -> dict[str, float]:
        metrics = mapped(local.placed(params), seed, x, y, progress=progress)
        counted = {n: v.values[v.where] if isinstance(v, Masked) else v for n, v in metrics.items()}
        means = {name: float(v.mean(dtype=np.float64)) for name, v in counted.items() if v.size}
        counts = np.bincount(y)
        if "error" in metrics:
            errors = np.bincount(y, metrics["error"])
            means["balanced_error"] = float(np.mean(errors[counts > 0] / counts[counts > 0]))
        return means

    return evaluate


def statistician(model: Any, preprocess: Preprocess) -> Callable[[Params, np.ndarray], Params]:
    """A function that gives parameters the mean `model.statistics` of some batches of examples.

    A running average lags behind the weights, and in a short run by enough to ruin predictions.
    """

    @local.compiled
    def measured(params: Params, batches: Shaped[Array, "batches size *shape"]) -> Params:
        count, size = batches.shape[:2]
        keys = example_keys(jax.random.key(0), jnp.arange(count * size)).reshape(count, size)
        each = jax.lax.map(
            lambda batch: model.statistics(params, preprocess(batch[0]), batch[1]), (batches, keys)
        )
        return jax.tree.map(lambda values: values.mean(0), each)

    return lambda params, batches: params | {STATISTICS: jax.device_get(measured(params, batches))}
