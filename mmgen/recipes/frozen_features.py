"""What is fitted to the features once they are trained: Pegasos, and a Gaussian to sample."""

from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from mmgen import local
from mmgen.algorithms.pegasos import pegasos
from mmgen.inference.methods import compiled
from mmgen.protocol import Params
from mmgen.recipes.base import Plan, Progress

_MAX_FEATURE_VALUES = 2**27  # Half a gigabyte. Beyond it, a random subset of the examples serves.
_MEASURED_CODES = 10_000


def fit_classifier(
    plan: Plan,
    params: Params,
    settings: Any,
    progress: Progress,
    *,
    standardize: bool = False,
    cost: tuple = (),
) -> Params:
    """With C = 0 no label has shaped the features, and Pegasos fits the classifier on them.

    With `standardize`, Pegasos sees features of unit variance, whatever their own scale. Without a
    `cost` matrix its margin is one.
    """
    width, classes = params["classifier"]["kernel"].shape
    if settings.C > 0 or classes == 1:
        return params
    train = plan.data.train.at_most(_MAX_FEATURE_VALUES // width)
    features = _features(plan, params, train.x, partial(progress, "features"))
    mean, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    if standardize:
        mean, scale = features.mean(0), features.std(0) + 1e-12
        features = (features - mean) / scale
    weights, bias = pegasos(
        jax.random.key(settings.seed),
        features,
        train.y,
        classes,
        steps=settings.pegasos_steps,
        margin=np.array(cost, np.float32) if cost else 1.0,
        progress=partial(progress, "Pegasos"),
    )
    kernel = np.asarray(weights) / scale[:, None]
    return params | {"classifier": {"kernel": kernel, "bias": np.asarray(bias) - mean @ kernel}}


def fit_codes(plan: Plan, params: Params) -> Params:
    """The mean of an auto-encoder's codes, and a square root of their covariance."""
    codes = _features(plan, params, plan.data.train.at_most(_MEASURED_CODES).x)
    _, lengths, axes = np.linalg.svd(codes - codes.mean(0), full_matrices=False)
    return {"codes": {"mean": codes.mean(0), "factor": lengths[:, None] * axes / len(codes) ** 0.5}}


def fit_imputation(plan: Plan, params: Params) -> Params:
    """How far an auto-encoder's `impute` should believe its network."""
    x = plan.data.train.at_most(_MEASURED_CODES).x
    means = np.ma.masked_invalid(x).mean(0, dtype=np.float64).filled(np.nan)
    inputs = compiled(plan.description, "preprocess")({}, 0, np.vstack([x, means[None]]))
    fit = _compiled_fit(plan.description.model)
    return jax.device_get(fit(params, inputs[:-1], inputs[-1]))


@lru_cache(maxsize=4)
def _compiled_fit(model: Any) -> Any:
    return local.compiled(model.fit_imputation)


def _features(plan: Plan, params: Params, x: np.ndarray, progress: Any = None) -> np.ndarray:
    return compiled(plan.description, "features")(local.placed(params), 0, x, progress=progress)
