"""The classifier of a run with C = 0: Pegasos, on features that no label has shaped."""

from typing import Any

import jax
import numpy as np

from mmgen.algorithms.pegasos import pegasos
from mmgen.protocol import Params
from mmgen.recipes.base import Plan
from mmgen.trained import TrainedModel

_MAX_FEATURE_VALUES = 2**27  # Half a gigabyte. Beyond it, a random subset of the examples serves.


def fit_classifier(plan: Plan, params: Params, settings: Any, standardize: bool = False) -> Params:
    """With `standardize`, Pegasos sees features of unit variance, whatever their own scale."""
    if settings.C > 0:
        return params
    train = plan.data.train
    width, classes = params["classifier"]["kernel"].shape
    if len(train.y) * width > _MAX_FEATURE_VALUES:
        shuffled = np.random.default_rng(0).permutation(len(train.y))
        train = train.take(shuffled[: _MAX_FEATURE_VALUES // width])
    features = TrainedModel(plan.description, params).features(train.x)
    mean, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    if standardize:
        mean, scale = features.mean(0), features.std(0) + 1e-12
        features = (features - mean) / scale
    key = jax.random.key(settings.seed)
    weights, bias = pegasos(key, features, train.y, classes, steps=settings.pegasos_steps)
    kernel = np.asarray(weights) / scale[:, None]
    return params | {"classifier": {"kernel": kernel, "bias": np.asarray(bias) - mean @ kernel}}
