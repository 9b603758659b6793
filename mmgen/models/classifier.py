"""The linear max-margin classifier that any model can put on its features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key

from mmgen import losses
from mmgen.protocol import STATISTICS, Params

Scalar = Float[Array, ""] | float


class Hyper(NamedTuple):
    """The objective's values at one step.

    Attributes:
        C: The weight of the hinge.
        margin: The cost of a wrong class: a number, or a [true, predicted] matrix.
        temperature: Of the hinge's smoothed max.
        prior_variance: Of the classifier's weights.
        weight_decay: On the other kernels.
        num_examples: In the whole training set.
        epsilon: Of D-PBN's solve.
        kl_weight: Of a VAE's KL term.
        class_weights: Of each class's hinge. Empty if they are all one.
    """

    C: Scalar
    margin: Scalar
    temperature: Scalar
    prior_variance: Scalar
    weight_decay: Scalar
    num_examples: int
    epsilon: Scalar = 0.0
    kl_weight: Scalar = 1.0
    class_weights: tuple[float, ...] = ()


def init(key: Key[Array, ""], features: int, classes: int) -> Params:
    """Small random weights."""
    return {
        "kernel": 0.01 * jax.random.normal(key, (features, classes)),
        "bias": jnp.zeros(classes),
    }


def scores(params: Params, features: Float[Array, "batch features"]) -> Float[Array, "batch k"]:
    """Each class's score, from a model's whole `params`."""
    return features @ params["classifier"]["kernel"] + params["classifier"]["bias"]


def hinge(
    scores: Float[Array, "batch classes"], labels: Int[Array, " batch"], hyper: Hyper
) -> Float[Array, " batch"]:
    """Each example's hinge loss at this step."""
    return losses.hinge_loss(scores, labels, cost=hyper.margin, temperature=hyper.temperature)


def weight(labels: Int[Array, " batch"], hyper: Hyper) -> Float[Array, " batch"] | Scalar:
    """What each example's hinge is multiplied by: C, and the weight of its class."""
    return hyper.C * jnp.array(hyper.class_weights)[labels] if hyper.class_weights else hyper.C


def error(
    scores: Float[Array, "batch classes"], labels: Int[Array, " batch"]
) -> Float[Array, " batch"]:
    """One for each example that is misclassified, and zero for the others."""
    return (scores.argmax(-1) != labels).astype(scores.dtype)


def penalty(params: Params, hyper: Hyper) -> Float[Array, ""]:
    """The classifier's Gaussian prior, and the decay of every other kernel."""
    prior = losses.classifier_penalty(
        params["classifier"]["kernel"],
        num_examples=hyper.num_examples,
        prior_variance=hyper.prior_variance,
    )
    networks = {
        name: part for name, part in params.items() if name not in ("classifier", STATISTICS)
    }
    return prior + decay(networks, hyper.weight_decay)


def decay(params: Params, rate: Scalar) -> Float[Array, ""]:
    """rate / 2 times the squared norm of the kernels. Biases are free."""
    kernels = [leaf for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
    return 0.5 * rate * optax.tree.norm(kernels, squared=True)
