"""A stage of training. A recipe is a tuple of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from mmgen.protocol import Model, Params


def carry_over(fresh: Params, previous: Params) -> Params:
    """Takes every part that the stage before had in the same shape."""

    def shapes(part: Any) -> Any:
        return jax.tree.map(jnp.shape, part)

    kept = {
        name: part for name, part in previous.items() if shapes(part) == shapes(fresh.get(name))
    }
    return fresh | kept


@dataclass(frozen=True, eq=False)
class Stage:
    """One model trained by one optimiser.

    Attributes:
        optimizer: From the settings, which are traced, and the number of steps.
        hyper: The values that the model's loss takes, from the settings and the share of the
            stage that is done.
        hand_over: The starting parameters, from fresh ones and those of the stage before.
        classifies: Whether the hinge has any weight here, given a C above zero.
    """

    name: str
    model: Model
    optimizer: Callable[[Any, int], optax.GradientTransformation]
    hyper: Callable[[Any, Float[Array, ""]], Any]
    epochs: int
    batch_size: int
    hand_over: Callable[[Params, Params], Params] = carry_over
    classifies: bool = True
    precision: str = "float32"
    augments: bool = False

    def steps_per_epoch(self, examples: int) -> int:
        return math.ceil(examples / self.batch_size)

    def steps(self, examples: int) -> int:
        return self.epochs * self.steps_per_epoch(examples)
