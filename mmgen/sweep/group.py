"""Takes runs that train together through a plan's stages, with logs and checkpoints on the way."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

import jax

from mmgen.protocol import Params
from mmgen.report.progress import ProgressDisplay
from mmgen.store import checkpoints
from mmgen.store.checkpoints import Checkpoint, Position
from mmgen.store.logs import MetricsLog
from mmgen.sweep.compiled import CompiledPlan
from mmgen.sweep.interrupts import Interrupted, deferred_interrupts
from mmgen.sweep.run import Run
from mmgen.training import devices
from mmgen.training.hosts import Hosts
from mmgen.training.step import State
from mmgen.training.trainer import Progress, Trainer


class Workshop(NamedTuple):
    """What the groups of one plan have in common. Copies of a member fill each up to `width`."""

    compiled: CompiledPlan
    hosts: Hosts
    width: int
    checkpoint_seconds: float


def train_group(shop: Workshop, runs: Sequence[Run], saved: Sequence[Checkpoint]) -> None:
    """Trains and finishes `runs`. `saved` is empty, or their checkpoints at one position."""
    plan = shop.compiled.plan
    position = saved[0].position if saved else Position(0, 0)
    settings = devices.stack([run.settings for run in runs], shop.width)
    params: Params = devices.stack([plan.start()], shop.width)
    with ExitStack() as stack:
        logs = [stack.enter_context(closing(MetricsLog(r.folder.path, position))) for r in runs]
        group = _Group(shop, runs, logs)
        for index in range(position.stage, len(plan.stages)):
            trainer = shop.compiled.trainer(index)
            if saved and index == position.stage:
                leaves = devices.stack([each.leaves for each in saved], shop.width)
                state = jax.tree.unflatten(jax.tree.structure(trainer.blank(settings)), leaves)
            else:
                state = trainer.init(settings, params)
            params = jax.device_get(group.train_stage(trainer, state, settings).params)
            if not group.alive:
                return
    for member in group.alive:
        runs[member].finish(plan, devices.unstack(params)[member], shop.compiled.evaluators[-1])


class _Group:
    """A member that turns non-finite leaves `alive`. Its part of the state runs on, unread."""

    def __init__(self, shop: Workshop, runs: Sequence[Run], logs: Sequence[MetricsLog]) -> None:
        self.alive = list(range(len(runs)))
        self._shop, self._runs, self._logs = shop, runs, logs

    def train_stage(self, trainer: Trainer, state: State, settings: object) -> State:
        shop, saved_at = self._shop, time.monotonic()
        shop.hosts.exchange(shop.compiled.index, trainer.stage_index, shop.width)  # See `follow`.
        with (
            ProgressDisplay(trainer, int(jax.device_get(state.step)[0])) as display,
            deferred_interrupts() as signal,
            closing(trainer.train(state, settings, shop.hosts, signal)) as calls,
        ):
            for progress in calls:
                for member in [member for member in self.alive if not progress.is_finite[member]]:
                    self._save(trainer, state, [member])
                    self._runs[member].fail(
                        f"{trainer.stage.name} turned non-finite; try a lower --learning_rate"
                    )
                    self.alive.remove(member)
                if not self.alive:
                    break
                state = progress.state
                display.update(progress.step, self._log(trainer, progress))
                is_due = time.monotonic() - saved_at >= shop.checkpoint_seconds
                stop = signal() or progress.signal
                if is_due or stop or progress.step == trainer.steps:
                    self._save(trainer, state, self.alive)
                    saved_at = time.monotonic()
                if stop:
                    raise Interrupted(stop)
        return state

    def _log(self, trainer: Trainer, progress: Progress) -> dict[str, float]:
        """Logs each member's metrics if a reporting period has ended, and returns the first's."""
        if progress.metrics is None:
            return {}
        compiled, shown = self._shop.compiled, []
        validation = compiled.plan.data.validation
        params = devices.unstack(progress.state.params) if len(validation.y) else []
        for member in self.alive:
            metrics = {f"train_{name}": value for name, value in progress.metrics[member].items()}
            if params:
                evaluate = compiled.evaluators[trainer.stage_index]
                held_out = evaluate(params[member], self._runs[member].settings.seed, *validation)
                metrics |= {f"val_{name}": value for name, value in held_out.items()}
            if not trainer.stage.classifies or not self._runs[member].settings.C:
                # Nothing trains the classifier in this stage, so its errors would only alarm.
                metrics = {k: v for k, v in metrics.items() if not k.endswith(("error", "hinge"))}
            where = {
                "stage": trainer.stage.name,
                "stage_index": trainer.stage_index,
                "step": progress.step,
                "epoch": progress.step // trainer.steps_per_epoch,
            }
            self._logs[member].append(where | metrics)
            shown.append(metrics)
        return shown[0]

    def _save(self, trainer: Trainer, stacked: State, members: Sequence[int]) -> None:
        states = devices.unstack(stacked)
        for member in members:
            position = Position(trainer.stage_index, int(states[member].step))
            checkpoint = Checkpoint(position, jax.tree.leaves(states[member]))
            checkpoints.save(self._runs[member].folder.checkpoints, checkpoint)
