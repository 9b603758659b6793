"""What a user's code computes on fixed inputs. That shows edits that its fields do not."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mmgen import local
from mmgen.protocol import Batch, Params, example_keys
from mmgen.store.description import Description

Behaviour = dict[str, list[float | None]]

_EXAMPLES = 4
_VALUES = 40
_TOLERANCE = 1e-3  # Of each result's largest value. Devices and versions round differently.


def parameter_shapes(description: Description) -> Params:
    """What the model's `init` gives, as shapes and types. Nothing is computed."""
    x = jax.ShapeDtypeStruct((64, *description.input_shape), jnp.float32)
    return jax.eval_shape(description.model.init, jax.random.key(0), x)


def in_training(
    description: Description, hyper: Callable[[Any], Any]
) -> Callable[[Any], Behaviour]:
    """A function from settings to the model's loss, metrics and penalty, at arbitrary weights."""
    rng, model, batch = np.random.default_rng(0), description.model, _batch(description)

    def arbitrary(leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        gain = math.sqrt(2 / math.prod(leaf.shape[:-1])) if len(leaf.shape) > 1 else 0.5
        return np.asarray(gain * rng.standard_normal(leaf.shape), leaf.dtype)

    params = jax.tree.map(arbitrary, parameter_shapes(description))

    @local.compiled
    def results(params: Params, settings: Any) -> dict[str, Any]:
        keys, values = example_keys(jax.random.key(0), jnp.arange(_EXAMPLES)), hyper(settings)
        loss, metrics = model.loss(params, batch, keys, values)
        smooth = {name: value for name, value in metrics.items() if name != "error"}
        return {"loss": loss, "penalty": model.penalty(params, values), **smooth}

    return lambda settings: _listed(results(params, settings))


def in_use(description: Description, params: Params) -> Behaviour:
    """The trained model's scores and reconstructions."""
    model, x = description.model, _batch(description).x
    methods = [name for name in ("scores", "reconstruct") if hasattr(model, name)]
    results = local.compiled(lambda params: {n: getattr(model, n)(params, x) for n in methods})
    return _listed(results(params))


def agree(first: Behaviour, second: Behaviour) -> bool:
    """Whether two behaviours differ by no more than rounding."""

    def close(name: str) -> bool:
        a, b = (np.array(each[name], float) for each in (first, second))
        room = _TOLERANCE * np.fmax.reduce(abs(a), initial=0)
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=room, equal_nan=True)

    return first.keys() == second.keys() and all(map(close, first))


def _batch(description: Description) -> Batch:
    x = np.random.default_rng(0).uniform(0.05, 0.95, (_EXAMPLES, *description.input_shape))
    y = np.arange(_EXAMPLES) % len(description.classes)
    return Batch(jnp.asarray(x, jnp.float32), jnp.asarray(y), jnp.ones(_EXAMPLES))


def _listed(results: dict[str, Any]) -> Behaviour:
    def some(result: Any) -> list[float | None]:
        values = np.asarray(jax.tree.leaves(result)[0], float).ravel()
        spread = values[:: math.ceil(values.size / _VALUES)].tolist()
        return [value if math.isfinite(value) else None for value in spread]

    return {name: some(result) for name, result in results.items()}
