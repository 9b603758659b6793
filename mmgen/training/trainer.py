"""A stage, compiled once and run for any group of members, many steps to a call."""

import math
import time
from collections.abc import Callable, Generator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Int, Shaped

from mmgen.protocol import Params
from mmgen.training import devices
from mmgen.training.feed import Feed
from mmgen.training.hosts import ALONE, Hosts
from mmgen.training.stage import Stage
from mmgen.training.step import Examples, Preprocess, State, Step, means

_MAX_REPORTS = 100
_CALL_SECONDS = 1.0


class Progress(NamedTuple):
    """Where a group stands after one call.

    Attributes:
        metrics: There at the end of a reporting period.
        signal: The number of a signal that any host has been sent, or 0.
    """

    step: int
    state: State
    is_finite: Bool[np.ndarray, " members"]
    metrics: list[dict[str, float]] | None
    signal: int


class Trainer:
    """Everything here is stacked over members: settings, states and parameters.

    Metrics are reported after whole epochs, and at least `report_examples` examples apart.
    """

    def __init__(
        self,
        stage: Stage,
        stage_index: int,
        x: Shaped[np.ndarray, "examples *shape"],
        y: Int[np.ndarray, " examples"],
        preprocess: Preprocess,
        mesh: Mesh,
        report_examples: int = 1,
    ) -> None:
        self.stage, self.stage_index, self.examples = stage, stage_index, len(x)
        self.steps, self.steps_per_epoch = stage.steps(len(x)), stage.steps_per_epoch(len(x))
        self.feed = Feed(stage, stage_index, x, y, mesh)
        epochs = max(stage.epochs / _MAX_REPORTS, report_examples / len(x))
        self._period = self.steps_per_epoch * max(math.ceil(epochs), 1)
        self._mesh, self._step = mesh, Step(stage, stage_index, len(x), preprocess)
        self._init, self.advance = _compiled(self._step, self.feed.is_streamed, mesh)

    def init(self, settings: Any, previous: Params) -> State:
        return self._init(settings, previous, self.feed.sample())

    def blank(self, settings: Any) -> State:
        """Zeros in the shape of the state."""
        shapes = jax.eval_shape(self._init, settings, {}, self.feed.sample())
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)

    def member_bytes(self, settings: Any) -> int:
        """Roughly the memory that one member's step takes on a device, from shapes alone."""
        footprint = partial(self._step.footprint, size=self.feed.layout[1])
        shapes = jax.tree.leaves(jax.eval_shape(footprint, settings, self.feed.sample()))
        # Each array has a successor or a gradient beside it, and XLA needs room to work in.
        return 3 * sum(leaf.size * leaf.dtype.itemsize for leaf in shapes)

    def train(
        self,
        state: State,
        settings: Any,
        hosts: Hosts = ALONE,
        signal: Callable[[], int] = lambda: 0,
    ) -> Generator[Progress, None, None]:
        """Runs the leader's members to the end of the stage, yielding about once a second.

        The clock decides only how many steps a call takes, which changes no result. Closing the
        leader's iterator ends those of the other hosts.
        """
        state, settings = hosts.from_leader((state, settings))
        seeds, step, pace = settings.seed, int(np.asarray(state.step)[0]), 1
        state, settings = devices.place(self._mesh, devices.EVERYWHERE, (state, settings))
        positions = np.arange(math.prod(self.feed.layout), dtype=np.int32).reshape(self.feed.layout)
        positions = devices.place(self._mesh, devices.BY_EXAMPLE, positions)
        count = self._count(step, pace)
        supply = self.feed.supply(seeds, step, count)
        while count:
            paces, signals = hosts.exchange(pace, signal()).T
            if not paces[hosts.leader]:
                return
            started = time.monotonic()
            state, is_finite = self.advance(state, settings, *supply, positions, np.int32(count))
            step += count
            following = self._count(step, int(paces[hosts.leader]))
            supply = self.feed.supply(seeds, step, following)  # While the devices are busy.
            is_finite = np.asarray(is_finite)
            pace = max(1, int(count * _CALL_SECONDS / (time.monotonic() - started)))
            count, metrics = following, None
            if step % self._period == 0 or step == self.steps:
                sums = jax.device_get(state.sums)
                metrics = [means(each) for each in devices.unstack(sums)]
                zeros = jax.tree.map(np.zeros_like, sums)
                state = state._replace(sums=devices.place(self._mesh, devices.EVERYWHERE, zeros))
            try:
                yield Progress(step, state, is_finite, metrics, int(signals.max()))
            except GeneratorExit:
                if count:
                    hosts.exchange(0, 0)
                raise

    def _count(self, step: int, pace: int) -> int:
        """How many steps the call that starts at `step` takes."""
        return min(pace, self.feed.capacity, self._period - step % self._period, self.steps - step)


@lru_cache(maxsize=8)
def _compiled(step: Step, is_streamed: bool, mesh: Mesh) -> tuple[Any, Any]:
    """Shared by the trainers of one stage on different data of one shape."""
    own, shared, by_member = devices.BY_MEMBER_AND_EXAMPLE, devices.EVERYWHERE, devices.BY_MEMBER
    specs = by_member, by_member, own if is_streamed else shared, own, devices.BY_EXAMPLE, shared
    advance = devices.over_teams(partial(_take_steps, step, is_streamed), mesh, specs)
    return jax.jit(partial(_init_members, step)), advance


def _init_members(step: Step, settings: Any, previous: Params, sample: Examples) -> State:
    return devices.over_members(lambda s, p: step.init(s, p, sample))(settings, previous)


def _take_steps(
    step: Step,
    is_streamed: bool,
    state: State,
    settings: Any,
    examples: Examples,
    indices: Int[Array, "members capacity micro_batches size"],
    positions: Int[Array, "micro_batches size"],
    count: Int[Array, ""],
) -> tuple[State, Bool[Array, " members"]]:
    if is_streamed:  # This device was sent its own examples, in the order of its indices.
        examples = jax.tree.map(lambda a: a.reshape(-1, *a.shape[indices.ndim :]), examples)
        indices = jnp.where(indices < 0, indices, jnp.arange(indices.size).reshape(indices.shape))

    def member(state: State, settings: Any, indices: Array) -> tuple[State, Array]:
        def advance(i: Array, state: State) -> State:
            return step(state, settings, examples, indices[i], positions)

        state = lax.fori_loop(0, count, advance, state)
        return state, jnp.stack([jnp.isfinite(a).all() for a in jax.tree.leaves(state)]).all()

    return devices.over_members(member)(state, settings, indices)
