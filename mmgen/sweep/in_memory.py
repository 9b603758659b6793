"""Trains one run with no workdir, for callers that keep the model themselves."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from mmgen.data.dataset import Dataset
from mmgen.errors import UserError
from mmgen.inference.trained import TrainedModel
from mmgen.recipes.base import Settings
from mmgen.settings import validated
from mmgen.training import devices
from mmgen.training.stage import Stage
from mmgen.training.trainer import Trainer

_KEPT_PLANS = 8
_stages: dict[Any, tuple[Stage, ...]] = {}


def fit(settings: Settings, data: Dataset) -> TrainedModel:
    """Fits that agree on static settings and shapes, as a search's folds do, compile once."""
    settings = validated(settings.resolved(data)[0])
    plan = settings.plan(data)
    # Scaled beforehand, the data leaves no constant of its own in the compiled step.
    x = TrainedModel(plan.description, {}).preprocess(plan.data.train.x)
    alike = jax.tree.structure(settings), x.shape, tuple(stage.model for stage in plan.stages)
    _stages[alike] = _stages.pop(alike, plan.stages)
    for stale in list(_stages)[:-_KEPT_PLANS]:
        _stages.pop(stale, None)
    plan = replace(plan, stages=_stages[alike])

    stacked, params = devices.stack([settings]), devices.stack([plan.start()])
    for index, stage in enumerate(plan.stages):
        trainer = Trainer(stage, index, x, data.train.y, _as_it_is, devices.local_grid(), 2**62)
        state = trainer.init(stacked, params)
        for progress in trainer.train(state, stacked):
            if not np.all(progress.is_finite):
                raise UserError("Training turned non-finite. Try a lower learning_rate.")
            state = progress.state
        params = jax.device_get(state.params)
    return TrainedModel(plan.description, plan.finish(plan, devices.unstack(params)[0], settings))


def _as_it_is(x: Any) -> Any:
    return x
