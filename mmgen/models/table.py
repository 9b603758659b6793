"""MMVA for tables: every column is a categorical, and the encoder does without any of them."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from mmgen import losses
from mmgen.models.max_margin import Encoding, MaxMarginVae
from mmgen.nets import noise
from mmgen.nets.columns import Cells, Logits, blocks
from mmgen.protocol import Keys, Params, fold_keys

_LABEL = 2**14  # The stream of noise that decides whether q(z) is told the label.
_LABEL_SHARE = 0.5
_AVERAGED_DRAWS = 8


@dataclass(frozen=True)
class Categorical:
    """p(x|z) as a categorical for each column. `levels` and `bins` are as in `nets.columns`."""

    levels: tuple[int, ...]
    bins: int

    def log_likelihood(
        self, outputs: Logits, x: Cells, where: Bool[Array, "batch columns 3"] | None = None
    ) -> Float[Array, " batch"]:
        """Of the cells that are not missing."""
        each = (
            losses.categorical_log_likelihood(
                logits, jnp.nan_to_num(own).astype(int), where=~jnp.isnan(own)
            )
            for logits, columns in zip(outputs, blocks(self.levels, self.bins), strict=True)
            for own in [x[:, columns, 0]]
        )
        return sum(each, jnp.zeros(()))

    def mean(self, outputs: Logits) -> Logits:
        """Each bin's probability."""
        return tuple(jax.nn.softmax(logits) for logits in outputs)

    initial_bias: ClassVar[None] = None  # The decoder counts the bins itself.


@dataclass(frozen=True, kw_only=True)
class TableVae(MaxMarginVae):
    """Minimises -ELBO + C · hinge, with random cells hidden from the encoder.

    The likelihood still covers those cells, so the decoder learns each one's distribution given any
    others. Half the time q(z) is also told the label, which the classifier never is, and so rows
    can be drawn for a class.
    """

    @property
    def handles_missing(self) -> bool:
        return True

    def init(self, key: Key[Array, ""], x: Cells) -> Params:
        labels = jnp.zeros((self.classes, self.latents))
        return MaxMarginVae.init(self, key, x) | {"labels": labels}

    def conditionals(
        self, params: Params, x: Cells, keys: Keys, labels: Int[Array, " batch"]
    ) -> Logits:
        """Each bin's probability under p(x|z), for a draw from q(z|x, y). A label of -1 is none."""
        q = self._told(params, self.posterior(params, x), labels)
        return self.generate(params, losses.gaussian_sample(keys, q.mean, q.log_var)[0])  # type: ignore[return-value]

    def impute(self, params: Params, x: Cells, keys: Keys, method: str, steps: int = 0) -> Any:
        """Each bin's probability, averaged over q(z|x). One pass does it, whatever the `method`."""
        q = self.posterior(params, x)
        draws = losses.gaussian_sample(keys, q.mean, q.log_var, _AVERAGED_DRAWS // 2)
        paired = jnp.concatenate([draws, 2 * q.mean - draws])
        shares = jax.lax.map(lambda z: self.generate(params, z), paired)
        return jax.tree.map(lambda each: each.mean(0), shares)

    def _training_posterior(self, params: Params, x: Cells, y: Array, keys: Keys) -> Encoding:
        is_told = noise.uniform(fold_keys(keys, _LABEL), y.shape) < _LABEL_SHARE
        return self._told(params, self.posterior(params, x, keys), jnp.where(is_told, y, -1))

    def _told(self, params: Params, q: Encoding, labels: Int[Array, " batch"]) -> Encoding:
        return q._replace(mean=q.mean + jax.nn.one_hot(labels, self.classes) @ params["labels"])

    def _corrupted(self, keys: Keys, x: Cells) -> Cells:
        """A row loses any share of its cells, up to all, and on average `masking` of them."""
        rows, columns, _ = x.shape
        if self.input_noise:  # A rank's own standard deviation is about 0.3.
            shift = self.input_noise * noise.normal(keys, (rows, columns, 1))
            x += shift * jnp.array([0, 0.3, 1])
        shares = noise.uniform(fold_keys(keys, 0), (rows, 1, 1)) ** (
            1 / max(self.masking, 1e-6) - 1
        )
        return jnp.where(noise.uniform(fold_keys(keys, 1), (rows, columns, 1)) < shares, jnp.nan, x)

    def _checked(self, outputs: Any, batch: int) -> Any:
        return outputs
