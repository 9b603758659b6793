"""A model's methods with its preprocessing around them: compiled for NumPy, or exported."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mmgen import local
from mmgen.nets.precision import products_in
from mmgen.protocol import Keys, Params, split_keys
from mmgen.store.description import Description

_FROM_CODES = ("sample", "generate", "classify_code")
_TO_EXAMPLES = ("sample", "generate", "reconstruct", "impute")
_MODEL_ALONE = ("preprocess", "scores", "features", "encode", "log_likelihood")


def apply(
    description: Description,
    method: str,
    option: Any,
    params: Params,
    keys: Keys | None,
    x: Array,
    *labels: Array,
) -> Array:
    """One method, on values in the data's units, or on a table's encoded values.

    Args:
        description: The model and its preprocessing.
        method: One of the model's, "preprocess", "classify_code" or "draw_bins".
        option: The last argument of `impute` or `log_likelihood`.
        params: The weights.
        keys: One for each example, if the method draws anything.
        x: Examples in `description.input_shape`, or codes.
        labels: For "draw_bins".
    """
    model, preprocess = description.model, cast(Any, description.preprocessing)

    def shaped(x: Array) -> Array:
        return x if _is_table(description) else x.reshape(x.shape[0], *description.input_shape)

    match method:
        case "preprocess":
            return preprocess(x)
        case "sample":
            return preprocess.invert(shaped(model.sample(params, keys)))
        case "generate":
            return preprocess.invert(shaped(model.generate(params, x)))
        case "classify_code":
            return model.scores(params, shaped(model.generate(params, x))).argmax(-1)
        case "draw_bins":
            z_keys, bin_keys = split_keys(cast(Keys, keys), 2)
            return preprocess.draw_bins(bin_keys, model.conditionals(params, x, z_keys, *labels))
        case "reconstruct":
            return preprocess.invert(shaped(model.reconstruct(params, preprocess(x))))
        case "log_likelihood":
            return model.log_likelihood(params, preprocess(x), keys, option)
        case "impute":
            x = preprocess(x) if preprocess.is_invertible else x
            return preprocess.invert(shaped(model.impute(params, x, keys, option)))
    return getattr(model, method)(params, preprocess(x))


def compiled(
    description: Description, method: str, option: Any = None
) -> Callable[..., np.ndarray]:
    """`apply` under `local.map_examples`. Equal descriptions of our own models share it."""
    if (method, option) not in description.compiled:
        description.compiled[method, option] = _mapped(description, method, option)
    mapped = description.compiled[method, option]

    def on_host(params: Params, seed: int, x: np.ndarray, *labels: Any, **options: Any) -> Any:
        y = mapped(params, seed, _before(description, method, x), *labels, **options)
        return _after(description, method, y)

    return on_host


def exported(
    description: Description, params: Params, method: str, temperature: float
) -> jax.export.Exported:
    """A method that draws nothing, with the weights inside it, for any number of examples."""
    is_decoding = method == "generate"

    def fn(x: Array) -> Array:
        own = "scores" if method == "probabilities" else method
        x = _before(description, own, x)
        x = x if is_decoding else x.reshape(x.shape[0], *description.input_shape)
        with products_in("float32"):
            y = apply(description, own, None, jax.tree.map(jnp.asarray, params), None, x)
        if is_decoding or method == "reconstruct":
            return _after(description, own, y).reshape(y.shape[0], *description.example_shape)
        return jax.nn.softmax(y / temperature) if method == "probabilities" else y

    (examples,) = jax.export.symbolic_shape("examples")
    shape = (code_size(description, params),) if is_decoding else description.example_shape
    export = jax.export.export(jax.jit(fn), platforms=("cpu", "cuda", "tpu"))
    return export(jax.ShapeDtypeStruct((examples, *shape), jnp.float32))


def code_size(description: Description, params: Params) -> int:
    """The length of what the model's `encode` gives."""
    if latents := getattr(description.model, "latents", 0):
        return latents
    x = jax.ShapeDtypeStruct((1, *description.input_shape), jnp.float32)
    return jax.eval_shape(description.model.encode, params, x).shape[-1]


def _is_table(description: Description) -> bool:
    return hasattr(description.preprocessing, "encode")


def _before(description: Description, method: str, x: Any) -> Any:
    takes_examples = _is_table(description) and method not in _FROM_CODES
    return cast(Any, description.preprocessing).encode(x) if takes_examples else x


def _after(description: Description, method: str, y: Any) -> Any:
    gives_examples = _is_table(description) and method in _TO_EXAMPLES
    return cast(Any, description.preprocessing).decode(y) if gives_examples else y


def _mapped(description: Description, method: str, option: Any) -> Callable[..., np.ndarray]:
    fn = partial(apply, description, method, option)
    if description.has_user_code:
        return local.map_examples(fn, description.model.cpu_batch)
    # Where the preprocessing does nothing on the device, models of other data compile alike.
    is_apart = method in _MODEL_ALONE and getattr(
        description.preprocessing, "is_all_on_host", False
    )
    key = description.model if is_apart else description
    slot = _slot(key, method, option)
    if not slot:
        slot.append(local.map_examples(fn, description.model.cpu_batch))
    return slot[0]


@lru_cache(maxsize=32)
def _slot(*key: Any) -> list:
    return []
