"""A plan's compiled functions, which all its groups share, and how many members go in a group."""

import math
from collections.abc import Callable
from functools import cache

from jax.sharding import Mesh

from mmgen.recipes.base import Plan, Settings
from mmgen.training import devices
from mmgen.training.evaluation import evaluator
from mmgen.training.trainer import Trainer


class CompiledPlan:
    """`index` tells it from the sweep's other plans, on every host."""

    def __init__(self, plan: Plan, index: int, mesh: Mesh) -> None:
        self.plan, self.index, self._teams = plan, index, len(mesh.devices)
        # Often enough for a curve, and seldom enough that validating costs little.
        report_examples = 4 * len(plan.data.validation.y)
        self.trainer: Callable[[int], Trainer] = cache(
            lambda stage: Trainer(
                plan.stages[stage],
                stage,
                *plan.data.train,
                plan.preprocessing,
                mesh,
                report_examples,
            )
        )
        self.evaluators = [evaluator(stage.model, plan.preprocessing) for stage in plan.stages]

    def width(self, members: int, example: Settings, most_per_team: int) -> int:
        """The size of every group: one size compiles once. It depends on no timing.

        Unless `most_per_team` says, a team takes as many as half a device's memory holds. A CPU
        takes one, since more would push each other out of its cache.
        """
        if not most_per_team and members > self._teams and (memory := devices.memory_bytes()):
            stages = range(len(self.plan.stages))
            most_per_team = (
                memory // 2 // max(self.trainer(i).member_bytes(example) for i in stages)
            )
        groups = math.ceil(members / (self._teams * max(most_per_team, 1)))
        return self._teams * math.ceil(members / groups / self._teams)
