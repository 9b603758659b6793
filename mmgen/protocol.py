"""What the trainer asks of a model, and what it hands to one."""

from typing import Any, NamedTuple, Protocol

import jax
from jaxtyping import Array, Bool, Float, Int, Key

Params = dict[str, Any]
Keys = Key[Array, " batch"]

STATISTICS = "statistics"


class Masked(NamedTuple):
    """A metric that only some examples have. Its mean covers those for which `where` is true."""

    values: Float[Array, " batch"]
    where: Bool[Array, " batch"]


Metrics = dict[str, Any]  # Each is an array with a value for each example, or a `Masked`.


class Batch(NamedTuple):
    """What a model's loss and metrics are computed on.

    Attributes:
        x: Preprocessed examples.
        y: Each one's class, as an index.
        weights: Zero for the examples that only fill the batch up. The trainer applies them.
    """

    x: Float[Array, "batch *shape"]
    y: Int[Array, " batch"]
    weights: Float[Array, " batch"]


class Model(Protocol):
    """All that mmgen asks of a model: a frozen dataclass of pure functions.

    It holds no state, and never couples the examples of a batch, so that devices and micro-batches
    change no result. `params` is any pytree of floating-point arrays. Its fields are saved with the
    run, so they are numbers, text, tuples or Flax modules.

    Training needs the members below. A trained model also offers each of these that there is:

    | Member | Gives |
    |---|---|
    | `scores(params, x)` | [batch, classes], for `predict` and `probabilities` |
    | `features(params, x)` | What the classifier reads |
    | `encode(params, x)`, `generate(params, code)` | A code, and the example that it stands for |
    | `reconstruct(params, x)` | Examples in the shape of `x` |
    | `sample(params, keys)` | An example for each key |
    | `impute(params, x, keys, method)` | `x` with its NaNs filled |
    | `log_likelihood(params, x, keys, num_samples)` | log p(x) for each example |
    | `handles_missing` | True if its methods take NaNs, which are otherwise imputed first |
    | `omits_missing` | True if `log_likelihood` leaves NaNs out |
    | `least_batch` | The fewest examples in a micro-batch, which is filled up to that |
    | `is_light` | True if its training is so short that its step should be compiled quickly |
    | `is_tuned` | True to keep its convolutions as they are on a CPU |
    | `statistics(params, x, keys)` | If `params` has a part called "statistics", as for BatchNorm: its value on one batch. The trainer averages that before it evaluates or saves. |
    """  # noqa: E501

    @property
    def cpu_batch(self) -> int:
        """How many examples one core takes at a time, so that its work stays in cache."""

    def init(self, key: Key[Array, ""], x: Float[Array, "examples *shape"]) -> Params:
        """Initial parameters, given a sample of the training inputs."""

    def loss(
        self, params: Params, batch: Batch, keys: Keys, hyper: Any
    ) -> tuple[Float[Array, " batch"], Metrics]:
        """Per-example losses, which may be surrogates, and the metrics to log.

        Args:
            params: What `init` gave, as trained so far.
            batch: The examples.
            keys: A random key for each example.
            hyper: What the stage's `hyper` gives for this step.
        """

    def penalty(self, params: Params, hyper: Any) -> Float[Array, ""]:
        """The part of the objective that depends on no example."""

    def evaluate(self, params: Params, batch: Batch, keys: Keys) -> Metrics:
        """Per-example metrics of the model as it is used, without dropout."""


def has_statistics(params: Any) -> bool:
    """Whether these parameters have a part that is measured on batches, and not trained."""
    return isinstance(params, dict) and STATISTICS in params


def split_keys(keys: Keys, count: int) -> tuple[Keys, ...]:
    """`count` independent sets of per-example keys."""
    return tuple(jax.vmap(lambda key: jax.random.split(key, count), out_axes=1)(keys))


def example_keys(key: Key[Array, ""], positions: Int[Array, " batch"]) -> Keys:
    """Keys that depend on each example's position, and not on how examples are divided up."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, positions)


def fold_keys(keys: Keys, index: int | Int[Array, ""]) -> Keys:
    """Per-example keys for the `index`th of many uses."""
    return jax.vmap(jax.random.fold_in, (0, None))(keys, index)
