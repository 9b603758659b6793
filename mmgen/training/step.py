"""One member's training step on one device, as a pure function."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, Key, Shaped

from mmgen.errors import UserError
from mmgen.nets.augmentation import distorted
from mmgen.nets.cpu.rewriting import tuned
from mmgen.nets.precision import products_in
from mmgen.protocol import Batch, Masked, Params, example_keys, split_keys
from mmgen.training.stage import Stage

_COUNT = "/examples"

Preprocess = Callable[[Shaped[Array, "batch *shape"]], Float[Array, "batch *shape"]]
Examples = tuple[Any, ...]  # Inputs, labels, and then each example's weight if they differ.
Totals = tuple[Params, dict[str, Float[Array, ""]]]  # The gradient, and the sum of each metric.


class State(NamedTuple):
    """All that a checkpoint needs.

    Attributes:
        step: How many steps of the stage are done.
        params: The model's.
        optimizer: Its moments and counts.
        sums: Of each metric since the last report, for `means`. They are kept here so that a
            restart between two reports changes neither.
    """

    step: Int[Array, ""]
    params: Params
    optimizer: optax.OptState
    sums: dict[str, Float[Array, ""]]


class Step(NamedTuple):
    """The parts of a stage's step that do not change from one step to the next."""

    stage: Stage
    stage_index: int
    num_examples: int
    preprocess: Preprocess

    def init(self, settings: Any, previous: Params, sample: Examples) -> State:
        """The state before the first step. `previous` is empty if no stage came before."""
        key, _ = self._keys(settings)
        params = self.stage.model.init(key, self.preprocess(sample[0]))
        if jax.tree.leaves(previous):
            params = self.stage.hand_over(params, previous)
        # A weakly typed array would change its type in the first step, and compile a second time.
        params = jax.tree.map(lambda leaf: jnp.array(leaf, jnp.result_type(leaf)), params)
        hyper = self.stage.hyper(settings, jnp.zeros(()))
        one = jnp.zeros(1, int)
        _, sums = jax.eval_shape(self._summed_loss, params, hyper, key, sample, one, one)
        zeros = {name: jnp.zeros(()) for name in sums}
        return State(jnp.zeros((), int), params, self._optimizer(settings).init(params), zeros)

    def gradients(
        self,
        state: State,
        settings: Any,
        examples: Examples,
        indices: Int[Array, "micro_batches size"],
        positions: Int[Array, "micro_batches size"],
    ) -> Totals:
        """Summed over `examples[indices]`, which are at `positions` in the step's batch."""
        key = jax.random.fold_in(self._keys(settings)[1], state.step)
        hyper = self._hyper(state, settings)

        def gradient(indices: Array, positions: Array) -> Any:
            of = jax.grad(self._summed_loss, has_aux=True)
            return of(state.params, hyper, key, examples, indices, positions)

        def accumulate(totals: Any, micro_batch: tuple[Array, Array]) -> tuple[Any, None]:
            return optax.tree.add(totals, gradient(*micro_batch)), None

        if len(indices) == 1:
            return gradient(indices[0], positions[0])
        zeros = optax.tree.zeros_like((state.params, state.sums))
        return lax.scan(accumulate, zeros, (indices, positions))[0]

    def update(self, state: State, settings: Any, totals: Totals) -> State:
        """The state after the step, given `gradients` summed over its whole batch."""
        (grads, sums), hyper = totals, self._hyper(state, settings)
        # Dividing by the full size keeps an epoch's short last batch from counting for more.
        batch_size = min(self.stage.batch_size, self.num_examples)
        penalty_grads = jax.grad(self.stage.model.penalty)(state.params, hyper)
        grads = optax.tree.add_scale(penalty_grads, 1 / batch_size, grads)
        updates, optimizer = self._optimizer(settings).update(grads, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        return State(state.step + 1, params, optimizer, optax.tree.add(state.sums, sums))

    def footprint(self, settings: Any, sample: Examples, size: int) -> Any:
        """The state, and what the backward pass keeps of a micro-batch of `size`."""
        state, rows = self.init(settings, {}, sample), jnp.zeros(size, int)
        hyper, key = self.stage.hyper(settings, jnp.zeros(())), self._keys(settings)[1]

        def loss(params: Params) -> Array:
            return self._summed_loss(params, hyper, key, sample, rows, rows)[0]

        return state, jax.tree.leaves(jax.vjp(loss, state.params)[1])

    def _summed_loss(
        self,
        params: Params,
        hyper: Any,
        key: Key[Array, ""],
        examples: Examples,
        indices: Int[Array, " batch"],
        positions: Int[Array, " batch"],
    ) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
        x, y, *given = examples
        weights = (indices >= 0) * (given[0][indices] if given else 1.0)
        x, keys = self.preprocess(x[indices]), example_keys(key, positions)
        if self.stage.augments:
            image_keys, keys = split_keys(keys, 2)
            x = distorted(image_keys, x)
        batch = Batch(x, y[indices], weights)
        compute = partial(self.stage.model.loss, params, batch, keys, hyper)
        with products_in(self.stage.precision):
            is_tuned = getattr(self.stage.model, "is_tuned", False)
            loss, metrics = compute() if is_tuned else tuned(compute)
        if jnp.shape(loss) != weights.shape:
            raise UserError(
                f"{type(self.stage.model).__name__}.loss must give one loss for each example, of "
                f"shape {weights.shape}, but it gave {jnp.shape(loss)}. The trainer takes the mean."
            )
        sums = {"examples": weights.sum()}
        for name, value in {"loss": loss, **metrics}.items():
            if isinstance(value, Masked):
                sums[name + _COUNT] = jnp.sum(weights * value.where)
                value = jnp.where(value.where, value.values, 0)
            sums[name] = jnp.sum(weights * value)
        return sums["loss"], sums

    def _hyper(self, state: State, settings: Any) -> Any:
        return self.stage.hyper(settings, state.step / self.stage.steps(self.num_examples))

    def _keys(self, settings: Any) -> Key[Array, "2"]:
        """One key for the initial weights and one for the steps."""
        return jax.random.split(jax.random.fold_in(jax.random.key(settings.seed), self.stage_index))

    def _optimizer(self, settings: Any) -> optax.GradientTransformation:
        return self.stage.optimizer(settings, self.stage.steps(self.num_examples))


def means(sums: dict[str, Any]) -> dict[str, float]:
    """The metrics that `State.sums` adds up, less any that no example had."""
    counts = {name: sums.get(name + _COUNT, sums["examples"]) for name in sums}
    return {
        name: float(sums[name] / count)
        for name, count in counts.items()
        if count and name != "examples" and not name.endswith(_COUNT)
    }
