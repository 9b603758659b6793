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
from mmgen.nets.cpu.rewriting import tuned
from mmgen.nets.precision import products_in
from mmgen.protocol import Batch, Masked, Params, example_keys, split_keys
from mmgen.training.few_labels import ByClass, Shares
from mmgen.training.stage import Stage

_COUNT = "/examples"

Preprocess = Callable[[Shaped[Array, "batch *shape"]], Float[Array, "batch *shape"]]
Examples = tuple[Any, ...]  # Inputs, labels, and then each example's weight if they differ.
Sums = dict[str, Float[Array, ""]]
Totals = tuple[Params, Sums, ByClass | None]  # The gradient, each metric, and any guesses by class.


class State(NamedTuple):
    """All that a checkpoint needs.

    Attributes:
        step: How many steps of the stage are done.
        params: The model's.
        optimizer: Its moments and counts.
        sums: Of each metric since the last report, for `means`. They are kept here so that a
            restart between two reports changes neither.
        shares: With few labels, each class's running share of the guesses. The balance couples the
            examples through this alone, so that devices and micro-batches change nothing.
    """

    step: Int[Array, ""]
    params: Params
    optimizer: optax.OptState
    sums: Sums
    shares: Shares | None = None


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
        few_labels, one = self.stage.few_labels, jnp.zeros(1, int)
        shares = Shares(few_labels.label_shares, few_labels.label_shares) if few_labels else None
        state = State(
            jnp.zeros((), int), params, self._optimizer(settings).init(params), {}, shares
        )
        _, (sums, _) = jax.eval_shape(self._summed_loss, params, state, settings, sample, one, one)
        return state._replace(sums={name: jnp.zeros(()) for name in sums})

    def gradients(
        self,
        state: State,
        settings: Any,
        examples: Examples,
        indices: Int[Array, "micro_batches size"],
        positions: Int[Array, "micro_batches size"],
    ) -> Totals:
        """Summed over `examples[indices]`, which are at `positions` in the step's batch."""

        def gradient(indices: Array, positions: Array) -> Totals:
            of = jax.grad(self._summed_loss, has_aux=True)
            grads, (sums, guessed) = of(state.params, state, settings, examples, indices, positions)
            return grads, sums, guessed

        def accumulate(totals: Any, micro_batch: tuple[Array, Array]) -> tuple[Any, None]:
            return optax.tree.add(totals, gradient(*micro_batch)), None

        if len(indices) == 1:
            return gradient(indices[0], positions[0])
        zeros = optax.tree.zeros_like(
            (state.params, state.sums, state.shares and state.shares.running)
        )
        return lax.scan(accumulate, zeros, (indices, positions))[0]

    def update(self, state: State, settings: Any, totals: Totals) -> State:
        """The state after the step, given `gradients` summed over its whole batch."""
        grads, sums, guessed = totals
        hyper = self.stage.hyper(settings, self._done(state))
        # Dividing by the full size keeps an epoch's short last batch from counting for more.
        batch_size = min(self.stage.batch_size, self.num_examples)
        penalty_grads = jax.grad(self.stage.model.penalty)(state.params, hyper)
        grads = optax.tree.add_scale(penalty_grads, 1 / batch_size, grads)
        updates, optimizer = self._optimizer(settings).update(grads, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        shares = (
            state.shares.updated(guessed, hyper) if state.shares and guessed is not None else None
        )
        return State(state.step + 1, params, optimizer, optax.tree.add(state.sums, sums), shares)

    def footprint(self, settings: Any, sample: Examples, size: int) -> Any:
        """The state, and what the backward pass keeps of a micro-batch of `size`."""
        state, rows = self.init(settings, {}, sample), jnp.zeros(size, int)

        def loss(params: Params) -> Array:
            return self._summed_loss(params, state, settings, sample, rows, rows)[0]

        return state, jax.tree.leaves(jax.vjp(loss, state.params)[1])

    def _summed_loss(
        self,
        params: Params,
        state: State,
        settings: Any,
        examples: Examples,
        indices: Int[Array, " batch"],
        positions: Int[Array, " batch"],
    ) -> tuple[Float[Array, ""], tuple[Sums, ByClass | None]]:
        (x, y, *given), done, guessed = examples, self._done(state), None
        weights = (indices >= 0) * (given[0][indices] if given else 1.0)
        if few_labels := self.stage.few_labels:
            weights *= few_labels.weights(y[indices], self.stage.batch_size)
        batch = Batch(self.preprocess(x[indices]), y[indices], weights)
        keys = example_keys(jax.random.fold_in(self._keys(settings)[1], state.step), positions)
        hyper = self.stage.hyper(settings, done)
        if few_labels and state.shares is not None:
            guess_keys, keys = split_keys(keys, 2)
            hyper, guessed = few_labels.guess(
                self.stage.model, params, batch, guess_keys, hyper, state.shares
            )
        if self.stage.augmentation:
            image_keys, keys = split_keys(keys, 2)
            batch = batch._replace(x=self.stage.augmentation(image_keys, batch.x, done))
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
        return sums["loss"], (sums, guessed)

    def _done(self, state: State) -> Float[Array, ""]:
        return state.step / self.stage.steps(self.num_examples)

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
