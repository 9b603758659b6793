"""Takes runs that train together through a plan's stages, with logs and checkpoints on the way."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cache

import jax
import jax.numpy as jnp

from mmgen.protocol import Params
from mmgen.recipes.base import Plan
from mmgen.report.progress import ProgressDisplay
from mmgen.store import checkpoints
from mmgen.store.checkpoints import Checkpoint, Position
from mmgen.store.logs import MetricsLog
from mmgen.sweep.interrupts import deferred_interrupts
from mmgen.sweep.run import Run
from mmgen.training import devices
from mmgen.training.evaluation import evaluator
from mmgen.training.step import State
from mmgen.training.trainer import Progress, Trainer


class CompiledPlan:
    """A plan's compiled functions, which all its groups share."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.trainer: Callable[[int], Trainer] = cache(
            lambda index: Trainer(plan.stages[index], index, *plan.data.train, plan.preprocessing)
        )
        self.evaluators = [evaluator(stage.model, plan.preprocessing) for stage in plan.stages]


def train_group(
    compiled: CompiledPlan,
    runs: Sequence[Run],
    saved: Sequence[Checkpoint],
    checkpoint_seconds: float,
) -> None:
    """Trains and finishes `runs`. `saved` is empty, or their checkpoints at one position."""
    plan = compiled.plan
    position = saved[0].position if saved else Position(0, 0)
    settings = devices.stack([run.settings for run in runs])
    with ExitStack() as stack:
        logs = [stack.enter_context(closing(MetricsLog(r.folder.path, position))) for r in runs]
        group = _Group(compiled, runs, logs, checkpoint_seconds)
        params: Params = devices.stack([plan.start] * len(runs))
        for index in range(position.stage, len(plan.stages)):
            trainer = compiled.trainer(index)
            if saved and index == position.stage:
                structure = trainer.state_structure(settings)
                state = jax.tree.unflatten(
                    structure, devices.stack([each.leaves for each in saved])
                )
            else:
                state = trainer.init(settings, params)
            params = group.train_stage(trainer, state, settings).params
            if not group.alive:
                return
    for member in group.alive:
        runs[member].finish(plan, devices.unstack(params)[member], compiled.evaluators[-1])


class _Group:
    """A member that turns non-finite leaves `alive`. Its part of the state runs on, unread."""

    def __init__(
        self,
        compiled: CompiledPlan,
        runs: Sequence[Run],
        logs: Sequence[MetricsLog],
        checkpoint_seconds: float,
    ) -> None:
        self.alive = list(range(len(runs)))
        self._compiled, self._runs, self._logs = compiled, runs, logs
        self._checkpoint_seconds = checkpoint_seconds

    def train_stage(self, trainer: Trainer, state: State, settings: object) -> State:
        saved_at = time.monotonic()
        # Often enough for a curve, and seldom enough that validating costs little.
        report_examples = 4 * len(self._compiled.plan.data.validation.y)
        display = ProgressDisplay(trainer, int(state.step[0]))
        with display, deferred_interrupts() as interrupt:
            for progress in trainer.train(state, settings, report_examples):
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
                is_due = time.monotonic() - saved_at >= self._checkpoint_seconds
                if is_due or interrupt.is_pending or progress.step == trainer.steps:
                    self._save(trainer, state, self.alive)
                    saved_at = time.monotonic()
                    interrupt.raise_if_pending()
        return state

    def _log(self, trainer: Trainer, progress: Progress) -> dict[str, float]:
        """Logs each member's metrics if a reporting period has ended, and returns the first's."""
        if progress.metrics is None:
            return {}
        validation = self._compiled.plan.data.validation
        params, shown = devices.unstack(progress.state.params), []
        for member in self.alive:
            metrics = {f"train_{name}": value for name, value in progress.metrics[member].items()}
            if len(validation.y):
                evaluate = self._compiled.evaluators[trainer.stage_index]
                held_out = evaluate(params[member], self._runs[member].settings.seed, *validation)
                metrics |= {f"val_{name}": value for name, value in held_out.items()}
            if trainer.stage.hyper(self._runs[member].settings, jnp.ones(())).C == 0:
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
