"""How much each class's hinge counts, as `--class_weight` gives it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mmgen.data.dataset import Dataset
from mmgen.errors import UserError
from mmgen.models.classifier import Hyper
from mmgen.training.stage import Partial

HELP = (
    "Weights each class's hinge: balanced, by the inverse of its size; mild, by the eighth root of "
    'that; none; or as in {"a": 5, "b": 1}.'
)

_POWERS = {"none": 0.0, "mild": 0.125, "balanced": 1.0}


def parse(value: Any) -> str:
    """One of the names, or a mapping from labels to weights as JSON."""
    if value is None or (isinstance(value, str) and value in _POWERS):
        return value or "none"
    try:
        given: Mapping = json.loads(value) if isinstance(value, str) else value
        weights = {str(label): float(weight) for label, weight in given.items()}
        if min(weights.values()) < 0:
            raise ValueError
        return json.dumps(weights, sort_keys=True, allow_nan=False)
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(
            f"--class_weight takes {', '.join(_POWERS)}, or a mapping from labels to weights that "
            f"are not negative, and {value!r} is none of these."
        ) from error


def of(choice: str, data: Dataset) -> tuple[float, ...]:
    """Each class's weight, with a mean of one over the examples. Empty if all are alike."""
    counts = np.bincount(data.train.y, minlength=len(data.classes)).clip(1)
    if choice in _POWERS:
        weights = counts ** -_POWERS[choice]
    else:
        given, names = json.loads(choice), [str(name) for name in data.classes]
        if unknown := [label for label in given if label not in names]:
            raise UserError(
                f"--class_weight names {unknown[0]!r}, which is not one of the classes."
            )
        weights = np.array([given.get(name, 1.0) for name in names])
    if not weights.any():
        raise UserError("--class_weight is zero for every class. Give some class a weight.")
    # Rounded, so that the folds of a search agree on them and compile once.
    rounded = tuple(
        float(f"{weight:.2g}") for weight in weights / np.average(weights, None, counts)
    )
    return rounded if len(set(rounded)) > 1 else ()


def applied(hyper: Callable[..., Hyper], choice: str, data: Dataset) -> Callable[..., Hyper]:
    """A stage's `hyper`, with the weights of the classes."""
    return Partial(_with_weights, hyper, of(choice, data))


def _with_weights(hyper: Callable[..., Hyper], weights: tuple[float, ...], *given: Any) -> Hyper:
    return hyper(*given)._replace(class_weights=weights)
