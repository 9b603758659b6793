"""A model's methods with its preprocessing around them: compiled for NumPy, or exported."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mmgen import local
from mmgen.nets.precision import products_in
from mmgen.protocol import Keys, Params
from mmgen.store.description import Description


def apply(
    description: Description, method: str, option: Any, params: Params, keys: Keys | None, x: Array
) -> Array:
    """One method, on values in the data's units.

    Args:
        description: The model and its preprocessing.
        method: One of the model's, "preprocess", or "classify_code".
        option: The last argument of `impute` or `log_likelihood`.
        params: The weights.
        keys: One for each example, if the method draws anything.
        x: Examples in `description.input_shape`, or codes.
    """
    model, preprocess = description.model, description.preprocessing

    def shaped(x: Array) -> Array:
        return x.reshape(x.shape[0], *description.input_shape)

    match method:
        case "preprocess":
            return preprocess(x)
        case "sample":
            return preprocess.invert(shaped(model.sample(params, keys)))
        case "generate":
            return preprocess.invert(shaped(model.generate(params, x)))
        case "classify_code":
            return model.scores(params, shaped(model.generate(params, x))).argmax(-1)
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
        build = _compiled.__wrapped__ if description.has_user_code else _compiled
        description.compiled[method, option] = build(description, method, option)
    return description.compiled[method, option]


def exported(
    description: Description, params: Params, method: str, temperature: float
) -> jax.export.Exported:
    """A method that draws nothing, with the weights inside it, for any number of examples."""
    is_decoding = method == "generate"

    def fn(x: Array) -> Array:
        x = x if is_decoding else x.reshape(x.shape[0], *description.input_shape)
        own = "scores" if method == "probabilities" else method
        with products_in("float32"):
            y = apply(description, own, None, jax.tree.map(jnp.asarray, params), None, x)
        if is_decoding or method == "reconstruct":
            return y.reshape(y.shape[0], *description.example_shape)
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


@lru_cache(maxsize=32)
def _compiled(description: Description, method: str, option: Any) -> Callable[..., np.ndarray]:
    fn = partial(apply, description, method, option)
    return local.map_examples(fn, description.model.cpu_batch)
