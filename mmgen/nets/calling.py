"""How a model calls an encoder or a decoder, which may be any Flax module."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Key

from mmgen.errors import UserError
from mmgen.nets.cpu.rewriting import tuned
from mmgen.protocol import STATISTICS, Keys, Params


def init(name: str, module: nn.Module, key: Key[Array, ""], x: Array) -> tuple[Any, Params]:
    """The module's output, and the parts that it adds to a model's parameters under `name`."""
    rngs = {"params": key, "dropout": key}
    output, variables = module.init_with_output(rngs, x, **_modes(module, None))
    state = {kind: part for kind, part in variables.items() if kind != "params"}
    for path in flatten_dict(state):
        if path[0] != "batch_stats" or path[-1] not in ("mean", "var"):
            raise UserError(
                f"The {name} has the variable {'/'.join(path)}, which mmgen would not update. "
                "Besides its parameters, a network may keep only BatchNorm's statistics."
            )
    statistics = {STATISTICS: {name: state["batch_stats"]}} if state else {}
    return output, {name: variables.get("params", {}), **statistics}


def merged(*parts: Params) -> Params:
    """A model's parameters, from what `init` gave for each network and any other parts."""
    params = {name: value for part in parts for name, value in part.items()}
    statistics = {name: own for part in parts for name, own in part.get(STATISTICS, {}).items()}
    return params | {STATISTICS: statistics} if statistics else params


def apply(name: str, module: nn.Module, params: Params, x: Array, keys: Keys | None = None) -> Any:
    """The module's output. With a key for each example, it is in training mode."""
    return _call(module, params[name], params.get(STATISTICS, {}).get(name), x, keys)[0]


def statistics(name: str, module: nn.Module, params: Params, x: Array, keys: Keys) -> Params:
    """The means and variances that its BatchNorm layers see in this batch, under `name`.

    Flax gives only a running average, momentum · old + (1 - momentum) · seen. Its values from an
    old one of zeros and of ones give both the momentum and what was seen.
    """
    if (old := params[STATISTICS].get(name)) is None:
        return {}
    from_zeros, from_ones = (
        _call(module, params[name], jax.tree.map(fill, old), x, keys)[1]["batch_stats"]
        for fill in (jnp.zeros_like, jnp.ones_like)
    )

    def seen(old: Array, from_zeros: Array, from_ones: Array) -> Array:
        # Where the values are smallest, their difference is rounded least.
        momentum = (from_ones - from_zeros).ravel()[abs(from_zeros).argmin()]
        return jnp.where(momentum < 1, from_zeros / (1 - momentum), old)

    return {name: jax.tree.map(seen, old, from_zeros, from_ones)}


def _call(
    module: nn.Module, params: Params, batch_stats: Params | None, x: Array, keys: Keys | None
) -> Any:
    variables = {"params": params} | ({} if batch_stats is None else {"batch_stats": batch_stats})
    modes = _modes(module, keys)
    if getattr(module, "is_tuned", False):
        return module.apply(variables, x, **modes, mutable=["batch_stats"])

    def call(key: Any = None) -> Any:
        rngs = dict.fromkeys(("params", "dropout"), jax.random.key(0) if key is None else key)
        return module.apply(variables, x, **modes, rngs=rngs, mutable=["batch_stats"])

    return tuned(call, keys)


def _modes(module: nn.Module, keys: Keys | None) -> dict[str, Any]:
    """The keywords by which this module is told whether it is being trained."""
    train = keys is not None
    known = {"train": train, "training": train, "deterministic": not train, "keys": keys}
    taken = inspect.signature(type(module).__call__).parameters
    return {name: value for name, value in known.items() if name in taken}
