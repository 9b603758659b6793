"""What the trainer asks of a model, and what it hands to one."""

from typing import Any, NamedTuple, Protocol

import jax
from jaxtyping import Array, Bool, Float, Int, Key

Params = dict[str, Any]
Keys = Key[Array, " batch"]


class Masked(NamedTuple):
    """A metric that only some examples have. Its mean covers those for which `where` is true."""

    values: Float[Array, " batch"]
    where: Bool[Array, " batch"]


Metrics = dict[str, Any]  # Each is an array with a value for each example, or a `Masked`.


class Batch(NamedTuple):
    """Preprocessed examples. Rows that only pad the batch have weight zero."""

    x: Float[Array, "batch *shape"]
    y: Int[Array, " batch"]
    weights: Float[Array, " batch"]


class Model(Protocol):
    """Pure functions that hold no state and never couple the examples of a batch."""

    @property
    def cpu_batch(self) -> int:
        """How many examples one core takes at a time, so that its work stays in cache."""

    def init(self, key: Key[Array, ""], x: Float[Array, "examples *shape"]) -> Params:
        """Initial parameters, given a sample of the training inputs."""

    def loss(
        self, params: Params, batch: Batch, keys: Keys, hyper: Any
    ) -> tuple[Float[Array, " batch"], Metrics]:
        """Per-example losses, which may be surrogates, and the metrics to log."""

    def penalty(self, params: Params, hyper: Any) -> Float[Array, ""]:
        """The part of the objective that depends on no example."""

    def evaluate(self, params: Params, batch: Batch, keys: Keys) -> Metrics:
        """Per-example metrics of the model as it is used, without dropout."""


def split_keys(keys: Keys, count: int) -> tuple[Keys, ...]:
    """`count` independent sets of per-example keys."""
    return tuple(jax.vmap(lambda key: jax.random.split(key, count), out_axes=1)(keys))


def example_keys(key: Key[Array, ""], positions: Int[Array, " batch"]) -> Keys:
    """Keys that depend on each example's position, and not on how examples are divided up."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, positions)


def fold_keys(keys: Keys, index: int | Int[Array, ""]) -> Keys:
    """Per-example keys for the `index`th of many uses."""
    return jax.vmap(jax.random.fold_in, (0, None))(keys, index)
