"""A stage, compiled once and run for any group of members, many steps to a call."""

import math
import time
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, Shaped

from mmgen.protocol import Params
from mmgen.training import devices
from mmgen.training.stage import Stage
from mmgen.training.step import PADDING, Examples, Preprocess, State, Step

_INIT_EXAMPLES = 4096
_MAX_REPORTS = 100
_CALL_SECONDS = 1.0
_MAX_STEPS_PER_CALL = 256
_RESIDENT_BYTES = 2**29  # Larger data stays on the host, and each call brings the rows it needs.
_STREAMED_BYTES_PER_CALL = 2**25


class Progress(NamedTuple):
    """Where a group stands after one call. `metrics` is there at the end of a reporting period."""

    step: int
    state: State
    is_finite: Bool[np.ndarray, " members"]
    metrics: list[dict[str, float]] | None


class Trainer:
    """Everything here is stacked over members: settings, states and parameters."""

    def __init__(
        self,
        stage: Stage,
        stage_index: int,
        x: Shaped[np.ndarray, "examples *shape"],
        y: Int[np.ndarray, " examples"],
        preprocess: Preprocess,
    ) -> None:
        self.stage, self.stage_index, self.examples = stage, stage_index, len(x)
        self.steps, self.steps_per_epoch = stage.steps(len(x)), stage.steps_per_epoch(len(x))
        self._x, self._y = x, y
        self._batch_size = min(stage.batch_size, len(x))
        self._layout = devices.batch_layout(self._batch_size, stage.model.cpu_batch)
        self._capacity = _MAX_STEPS_PER_CALL
        self._resident = devices.replicate((x, y)) if x.nbytes <= _RESIDENT_BYTES else None
        if self._resident is None:
            affordable = _STREAMED_BYTES_PER_CALL // (self._batch_size * x[0].nbytes)
            self._capacity = int(np.clip(affordable, 1, _MAX_STEPS_PER_CALL))
        step = Step(stage, stage_index, len(x), preprocess)
        self._init = jax.jit(partial(_init_members, step))
        self._advance = devices.over_devices(
            partial(_take_steps, step), (None, None, None, 2, 0, None), None
        )

    def init(self, settings: Any, previous: Params) -> State:
        return self._init(settings, previous, self._sample())

    def state_structure(self, settings: Any) -> jax.tree_util.PyTreeDef:
        return jax.tree.structure(jax.eval_shape(self._init, settings, {}, self._sample()))

    def train(self, state: State, settings: Any, report_examples: int = 1) -> Iterator[Progress]:
        """Runs to the end of the stage, yielding about once a second.

        Metrics are reported after whole epochs, and at least `report_examples` examples apart. The
        clock decides only how many steps a call takes, which changes no result.
        """
        epochs = max(self.stage.epochs / _MAX_REPORTS, report_examples / self.examples)
        period = self.steps_per_epoch * math.ceil(epochs)
        positions = np.arange(math.prod(self._layout), dtype=np.int32).reshape(self._layout)
        seeds, step, pace = settings.seed, int(state.step[0]), 1
        state, settings = devices.replicate((state, settings))
        while step < self.steps:
            report_at = min(step - step % period + period, self.steps)
            count = min(pace, self._capacity, report_at - step)
            started = time.monotonic()
            examples, indices = self._feed(seeds, step, count)
            state, is_finite = self._advance(state, settings, examples, indices, positions, count)
            is_finite = np.asarray(is_finite)
            pace = max(1, int(count * _CALL_SECONDS / (time.monotonic() - started)))
            step += count
            metrics = None
            if step == report_at:
                metrics = [_means(sums) for sums in devices.unstack(state.sums)]
                zeros = jax.tree.map(np.zeros_like, jax.device_get(state.sums))
                state = state._replace(sums=devices.replicate(zeros))
            yield Progress(step, state, is_finite, metrics)

    def _feed(self, seeds: np.ndarray, first: int, count: int) -> tuple[Any, np.ndarray]:
        """The examples for one call, and each step's indices into them."""
        indices = np.full((len(seeds), self._capacity, math.prod(self._layout)), PADDING, np.int32)
        for member, seed in enumerate(seeds):
            for offset in range(count):
                epoch, batch = divmod(first + offset, self.steps_per_epoch)
                order = _shuffled(len(self._x), int(seed), self.stage_index, epoch)
                rows = order[batch * self._batch_size :][: self._batch_size]
                indices[member, offset, : len(rows)] = rows
        examples: Any = self._resident
        if examples is None:
            rows = indices.ravel()
            examples = self._x[rows], self._y[rows]
            renumbered = np.arange(rows.size, dtype=np.int32).reshape(indices.shape)
            indices = np.where(indices == PADDING, PADDING, renumbered)
        return examples, indices.reshape(len(seeds), self._capacity, *self._layout)

    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        rows = _shuffled(len(self._x), 0, 0, 0)[:_INIT_EXAMPLES]
        return self._x[rows], self._y[rows]


def _init_members(step: Step, settings: Any, previous: Params, sample: Examples) -> State:
    return devices.over_members(lambda s, p: step.init(s, p, sample))(settings, previous)


def _take_steps(
    step: Step,
    state: State,
    settings: Any,
    examples: Examples,
    indices: Int[Array, "members capacity micro_batches size"],
    positions: Int[Array, "micro_batches size"],
    count: Int[Array, ""],
) -> tuple[State, Bool[Array, " members"]]:
    def member(state: State, settings: Any, indices: Array) -> tuple[State, Array]:
        def advance(i: Array, state: State) -> State:
            return step(state, settings, examples, indices[i], positions)

        state = lax.fori_loop(0, count, advance, state)
        return state, jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves(state)]).all()

    return devices.over_members(member)(state, settings, indices)


@lru_cache(maxsize=16)
def _shuffled(examples: int, seed: int, stage: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, stage, epoch]).permutation(examples)


def _means(sums: dict[str, Any]) -> dict[str, float]:
    return {name: float(sums[name] / sums["examples"]) for name in sums if name != "examples"}
