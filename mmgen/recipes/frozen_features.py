"""What is fitted to the features once they are trained: Pegasos, and a Gaussian to sample."""

from typing import Any

import jax
import numpy as np

from mmgen.algorithms.pegasos import pegasos
from mmgen.data.dataset import Split
from mmgen.inference.trained import TrainedModel
from mmgen.protocol import Params
from mmgen.recipes.base import Plan

_MAX_FEATURE_VALUES = 2**27  # Half a gigabyte. Beyond it, a random subset of the examples serves.
_MEASURED_CODES = 10_000


def fit_classifier(plan: Plan, params: Params, settings: Any, standardize: bool = False) -> Params:
    """With C = 0 no label has shaped the features, and Pegasos fits the classifier on them.

    With `standardize`, Pegasos sees features of unit variance, whatever their own scale.
    """
    width, classes = params["classifier"]["kernel"].shape
    if settings.C > 0 or classes == 1:
        return params
    train = _at_most(plan, _MAX_FEATURE_VALUES // width)
    features = TrainedModel(plan.description, params).features(train.x)
    mean, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    if standardize:
        mean, scale = features.mean(0), features.std(0) + 1e-12
        features = (features - mean) / scale
    key = jax.random.key(settings.seed)
    weights, bias = pegasos(key, features, train.y, classes, steps=settings.pegasos_steps)
    kernel = np.asarray(weights) / scale[:, None]
    return params | {"classifier": {"kernel": kernel, "bias": np.asarray(bias) - mean @ kernel}}


def fit_codes(plan: Plan, params: Params) -> Params:
    """The mean of an auto-encoder's codes, and a square root of their covariance."""
    codes = TrainedModel(plan.description, params).features(_at_most(plan, _MEASURED_CODES).x)
    _, lengths, axes = np.linalg.svd(codes - codes.mean(0), full_matrices=False)
    return {"codes": {"mean": codes.mean(0), "factor": lengths[:, None] * axes / len(codes) ** 0.5}}


def _at_most(plan: Plan, count: int) -> Split:
    train = plan.data.train
    if len(train.y) <= count:
        return train
    return train.take(np.random.default_rng(0).permutation(len(train.y))[:count])
