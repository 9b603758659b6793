"""The linear max-margin classifier that any model can put on its features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key

from mmgen import losses
from mmgen.protocol import Params

Scalar = Float[Array, ""] | float


class Hyper(NamedTuple):
    """The objective's values at one step. Only D-PBN's solve has an `epsilon`."""

    C: Scalar
    margin: Scalar
    temperature: Scalar
    prior_variance: Scalar
    weight_decay: Scalar
    num_examples: int
    epsilon: Scalar = 0.0


def init(key: Key[Array, ""], features: int, classes: int) -> Params:
    return {
        "kernel": 0.01 * jax.random.normal(key, (features, classes)),
        "bias": jnp.zeros(classes),
    }


def scores(params: Params, features: Float[Array, "batch features"]) -> Float[Array, "batch k"]:
    return features @ params["classifier"]["kernel"] + params["classifier"]["bias"]


def hinge(
    scores: Float[Array, "batch classes"], labels: Int[Array, " batch"], hyper: Hyper
) -> Float[Array, " batch"]:
    return losses.hinge_loss(scores, labels, cost=hyper.margin, temperature=hyper.temperature)


def error(
    scores: Float[Array, "batch classes"], labels: Int[Array, " batch"]
) -> Float[Array, " batch"]:
    return (scores.argmax(-1) != labels).astype(scores.dtype)


def penalty(params: Params, hyper: Hyper) -> Float[Array, ""]:
    """The classifier's Gaussian prior, and the decay of every other kernel."""
    prior = losses.classifier_penalty(
        params["classifier"]["kernel"],
        num_examples=hyper.num_examples,
        prior_variance=hyper.prior_variance,
    )
    networks = {name: part for name, part in params.items() if name != "classifier"}
    return prior + decay(networks, hyper.weight_decay)


def decay(params: Params, rate: Scalar) -> Float[Array, ""]:
    """rate / 2 times the squared norm of the kernels. Biases are free."""
    kernels = [leaf for leaf in jax.tree.leaves(params) if leaf.ndim > 1]
    return 0.5 * rate * optax.tree.norm(kernels, squared=True)
