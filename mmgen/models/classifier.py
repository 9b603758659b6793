"""The linear max-margin classifier that any model can put on its features."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key

from mmgen import losses
from mmgen.protocol import STATISTICS, Masked, Metrics, Params

Scalar = Float[Array, ""] | float

_LEAST_SOFTNESS = 0.25  # A harder softmax would leave the balance almost no gradient.


class Guesses(NamedTuple):
    """What stands in for the labels that a batch lacks. Those are below zero in `Batch.y`.

    Attributes:
        labels: A class for each example, drawn from the model's own scores.
        clean: The examples before any augmentation.
        excess: By how much, as a log ratio, each class has lately been guessed too often.
        labelled_weight: Of a labelled example's hinge.
        unlabelled_weight: Of the terms that stand in for it.
    """

    labels: Int[Array, " batch"]
    clean: Float[Array, "batch *shape"]
    excess: Float[Array, " classes"]
    labelled_weight: float
    unlabelled_weight: float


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
        consistency: The weight of an unlabelled example's hinge against its guessed class.
        hat: The weight of its hat loss.
        balance: The weight of its pull towards the classes that are guessed too seldom.
        balance_slack: By how much, as a log ratio, a class's share may be off before it pulls.
        guesses_count: False while the labels alone train the classifier.
        attack: The share of its full length that an adversarial step has.
        guesses: None if every example has a label.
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
    consistency: Scalar = 0.0
    hat: Scalar = 0.0
    balance: Scalar = 0.0
    balance_slack: Scalar = 0.25
    guesses_count: Bool[Array, ""] | bool = True
    attack: Scalar = 1.0
    guesses: Guesses | None = None


def init(key: Key[Array, ""], features: int, classes: int) -> Params:
    """Small random weights."""
    return {
        "kernel": 0.01 * jax.random.normal(key, (features, classes)),
        "bias": jnp.zeros(classes),
    }


def scores(params: Params, features: Float[Array, "batch features"]) -> Float[Array, "batch k"]:
    """Each class's score, from a model's whole `params`."""
    return features @ params["classifier"]["kernel"] + params["classifier"]["bias"]


def targets(labels: Int[Array, " batch"], hyper: Hyper) -> Int[Array, " batch"]:
    """Each example's label, or else its guess."""
    return jnp.where(labels < 0, hyper.guesses.labels, labels) if hyper.guesses else labels


def objective(
    scores: Float[Array, "batch classes"],
    labels: Int[Array, " batch"],
    hyper: Hyper,
    hinge: Float[Array, " batch"] | None = None,
) -> tuple[Float[Array, " batch"], Metrics]:
    """The classifier's part of each example's loss, and its metrics.

    Args:
        scores: In training, with any noise.
        labels: Below zero for an example that has none, if `hyper` has guesses.
        hyper: This step's values.
        hinge: Against `targets`, if it is not simply that of `scores`.
    """
    wanted, guesses = targets(labels, hyper), hyper.guesses
    if hinge is None:
        hinge = losses.hinge_loss(scores, wanted, cost=hyper.margin, temperature=hyper.temperature)
    errors = error(scores, wanted)
    if not guesses:
        return weight(labels, hyper) * hinge, {"hinge": hinge, "error": errors}
    # The gradient of KL(guessed shares | labelled shares), with the running shares as constants.
    softness = jnp.maximum(hyper.temperature, _LEAST_SOFTNESS)
    imbalance = softness * jax.nn.softmax(scores / softness) @ guesses.excess
    hat = losses.hat_loss(scores, cost=jnp.max(hyper.margin))
    without_label = hyper.consistency * hinge + hyper.hat * hat + hyper.balance * imbalance
    has_label = labels >= 0
    loss = jnp.where(
        has_label,
        guesses.labelled_weight * weight(wanted, hyper) * hinge,
        guesses.unlabelled_weight * hyper.C * without_label,
    )
    metrics = {"hinge": Masked(hinge, has_label), "error": Masked(errors, has_label)}
    return loss, metrics | {"disagreement": Masked(errors, ~has_label)}


def attacked(
    scores_of: Callable[[Array], Float[Array, "batch classes"]],
    x: Float[Array, "batch *shape"],
    labels: Int[Array, " batch"],
    length: Scalar,
) -> Float[Array, "batch *shape"]:
    """Moves each example by `length`, the way in which its class loses its lead fastest."""

    def deficit(x: Array) -> Float[Array, ""]:
        own = scores_of(x)
        is_true = jax.nn.one_hot(labels, own.shape[-1], dtype=bool)
        return jax.nn.logsumexp(own, -1, where=~is_true).sum() - own.sum(where=is_true)

    slope = jnp.nan_to_num(jax.grad(deficit)(x))
    norm = jnp.sqrt(jnp.sum(slope**2, tuple(range(1, x.ndim)), keepdims=True))
    return x + length * slope / (norm + 1e-20)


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
