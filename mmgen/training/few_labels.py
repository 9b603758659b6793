"""Training on examples of which only some have a label."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from mmgen.data.dataset import UNLABELLED, Dataset
from mmgen.errors import UserError
from mmgen.models.classifier import Guesses, Hyper, Scalar
from mmgen.protocol import Batch, Keys, Params

ByClass = Float[Array, " classes"]

_SHARPENING = 0.5  # The guesses' temperature, as a share of the hinge's.
_MEMORY = 4000  # About how many guesses the running shares cover.


class Shares(NamedTuple):
    """Each class's share of the guesses.

    Attributes:
        running: Of the latest ones.
        unaided: The same, as it last stood before the model learned from any guess.
    """

    running: ByClass
    unaided: ByClass

    def updated(self, total: ByClass, hyper: Hyper) -> Shares:
        """After a step, whose guesses add up to `total`."""
        running = (_MEMORY * self.running + total) / (_MEMORY + total.sum())
        return Shares(running, jnp.where(hyper.guesses_count, self.unaided, running))


@dataclass(frozen=True)
class FewLabels:
    """How a stage divides its batches, and guesses the labels that are missing.

    Each example is weighted so that a batch still estimates the mean over all examples, however
    far the labelled ones are over-represented in it.

    Attributes:
        counts: Of each class's labelled examples. They come first among the examples.
        unlabelled: How many others there are.
        least_share: The least share of a batch that has labels.
        guesses: False if the stage has no use for the class of an unlabelled example.
    """

    counts: tuple[int, ...]
    unlabelled: int
    least_share: float = 0.1
    guesses: bool = True

    @classmethod
    def of(cls, data: Dataset, least_share: float = 0.1, guesses: bool = True) -> Self | None:
        """For this data, or None if all of it has labels."""
        if data.unlabelled is None:
            return None
        counts = np.bincount(data.train.y, minlength=len(data.classes))
        return cls(tuple(counts.tolist()), len(data.unlabelled.y), least_share, guesses)

    @property
    def labelled(self) -> int:
        """How many examples have a label."""
        return sum(self.counts)

    @property
    def label_shares(self) -> ByClass:
        """Each class's share of the labels."""
        return jnp.array(self.counts, float) / self.labelled

    def split(self, batch_size: int) -> tuple[int, int]:
        """How many examples of a batch have a label, and how many have none."""
        if batch_size < 2:
            raise UserError("With unlabelled examples, --batch_size must be at least 2.")
        total = self.labelled + self.unlabelled
        size = min(batch_size, total)
        labelled = max(min(round(size * max(self.least_share, self.labelled / total)), size - 1), 1)
        return labelled, size - labelled

    def weights(self, labels: Int[Array, " batch"], batch_size: int) -> Float[Array, " batch"]:
        """Each example's share of the data over its share of a batch."""
        among_all = np.array([self.labelled, self.unlabelled]) / (self.labelled + self.unlabelled)
        in_batch = np.array(self.split(batch_size)) / sum(self.split(batch_size))
        with_label, without = (among_all / in_batch).tolist()
        return jnp.where(labels == UNLABELLED, without, with_label)

    def guess(
        self, model: Any, params: Params, batch: Batch, keys: Keys, hyper: Hyper, shares: Shares
    ) -> tuple[Hyper, ByClass]:
        """Draws a class for each example from the model's sharpened scores.

        Args:
            model: Scores the examples as it does in use, with no dropout or noise.
            params: Its weights, which get no gradient from this.
            batch: The examples before any augmentation.
            keys: For the draws.
            hyper: This step's values.
            shares: Of the guesses so far.

        Returns:
            `hyper` with the guesses, and the sum of the unlabelled examples' probabilities.
        """
        logits = jnp.zeros((len(batch.y), len(self.counts)))
        if self.guesses:
            scores = model.scores(lax.stop_gradient(params), batch.x)
            logits = scores / jnp.maximum(_SHARPENING * hyper.temperature, 1e-3)
        is_counted = (batch.y == UNLABELLED) & (batch.weights > 0)
        total = jnp.sum(jax.nn.softmax(logits), axis=0, where=is_counted[:, None])
        # The labelled examples count as a whole, however few. The others count as much, or each
        # as much as a labelled one if they are the fewer.
        examples = self.labelled + self.unlabelled
        guesses = Guesses(
            labels=jax.vmap(jax.random.categorical)(keys, logits),
            clean=batch.x,
            excess=self._excess(shares, hyper.balance_slack),
            labelled_weight=examples / self.labelled,
            unlabelled_weight=examples / max(self.labelled, self.unlabelled),
        )
        return hyper._replace(guesses=guesses), total

    def _excess(self, shares: Shares, slack: Scalar) -> ByClass:
        """The log ratio by which each running share lies outside the two that are plausible."""
        running, *plausible = jnp.log(jnp.stack([*shares, self.label_shares]) + 1e-4)
        least, most = jnp.minimum(*plausible) - slack, jnp.maximum(*plausible) + slack
        return running - jnp.clip(running, least, most)
