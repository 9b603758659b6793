"""Which examples each step takes, and how they reach the devices."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int, Shaped

from mmgen.training import devices
from mmgen.training.stage import Stage
from mmgen.training.step import PADDING, Examples

_INIT_EXAMPLES = 4096
_MAX_STEPS_PER_CALL = 256
_RESIDENT_BYTES = 2**29  # Or a quarter of an accelerator's memory. Larger data is streamed.
_STREAMED_BYTES_PER_CALL = 2**25


class Supply(NamedTuple):
    """One call's input. `examples` is all the data, or if that is streamed, `data[indices]`."""

    examples: Examples
    indices: Int[Array, "members capacity micro_batches size"]


class Feed:
    """A call has room for `capacity` steps, each of `layout`: (micro-batches, examples in each)."""

    def __init__(
        self,
        stage: Stage,
        stage_index: int,
        x: Shaped[np.ndarray, "examples *shape"],
        y: Int[np.ndarray, " examples"],
        mesh: Mesh,
    ) -> None:
        self._x, self._y, self._mesh, self._stage_index = x, y, mesh, stage_index
        self._batch_size = min(stage.batch_size, len(x))
        self._steps_per_epoch = stage.steps_per_epoch(len(x))
        self._resident: Examples | None = None
        self.layout = devices.batch_layout(mesh, self._batch_size, stage.model.cpu_batch)
        self.is_streamed = x.nbytes > ((devices.memory_bytes() or 0) // 4 or _RESIDENT_BYTES)
        affordable = _STREAMED_BYTES_PER_CALL // (self._batch_size * x[0].nbytes)
        self.capacity = _MAX_STEPS_PER_CALL
        if self.is_streamed:
            self.capacity = int(np.clip(affordable, 1, _MAX_STEPS_PER_CALL))

    def supply(self, seeds: Int[np.ndarray, " members"], first: int, count: int) -> Supply:
        """For `count` steps from step `first`."""
        mesh, spec = self._mesh, devices.BY_MEMBER_AND_EXAMPLE
        rows: Any = self.rows(seeds, first, count)
        if self.is_streamed:
            x, y = (devices.place_rows(mesh, spec, array, rows) for array in (self._x, self._y))
            return Supply((x, y), devices.place(mesh, spec, rows))
        if self._resident is None:
            whole: tuple = self._x, self._y
            self._resident = devices.place(mesh, devices.EVERYWHERE, whole)
        return Supply(self._resident, devices.place(mesh, spec, rows))

    def rows(
        self, seeds: Int[np.ndarray, " members"], first: int, count: int
    ) -> Int[np.ndarray, "members capacity micro_batches size"]:
        rows = np.full((len(seeds), self.capacity, math.prod(self.layout)), PADDING, np.int32)
        for member, seed in enumerate(seeds):
            for offset in range(count):
                epoch, batch = divmod(first + offset, self._steps_per_epoch)
                order = _shuffled(len(self._x), int(seed), self._stage_index, epoch)
                taken = order[batch * self._batch_size :][: self._batch_size]
                rows[member, offset, : len(taken)] = taken
        return rows.reshape(len(seeds), self.capacity, *self.layout)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The examples from which a model takes its initial weights."""
        rows = _shuffled(len(self._x), 0, 0, 0)[:_INIT_EXAMPLES]
        return self._x[rows], self._y[rows]


@lru_cache(maxsize=64)
def _shuffled(examples: int, seed: int, stage: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, stage, epoch]).permutation(examples).astype(np.int32)
