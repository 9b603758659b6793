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


def cell_log_likelihood(logits: Array, x: Cells) -> Float[Array, "batch columns"]:
    """Of each cell's bin, and zero where it is missing."""
    bins = x[..., 0]
    return losses.categorical_log_likelihood(
        logits, jnp.nan_to_num(bins).astype(int), event_ndims=0, where=~jnp.isnan(bins)
    )


@dataclass(frozen=True)
class Categorical:
    """p(x|z) as a categorical for each column. `levels` and `bins` are as in `nets.columns`."""

    levels: tuple[int, ...]
    bins: int

    def log_likelihood(
        self, outputs: Logits, x: Cells, where: Bool[Array, "batch columns 3"] | None = None
    ) -> Float[Array, " batch"]:
        """Of the cells that are not missing."""
        each = (cell_log_likelihood(*block) for block in zip(outputs, self.split(x), strict=True))
        return sum((cells.sum(1) for cells in each), jnp.zeros(()))

    def split(self, x: Float[Array, "batch columns ..."]) -> list[Array]:
        """The columns of each block of logits."""
        return [x[:, columns] for columns in blocks(self.levels, self.bins)]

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

    Attributes:
        visible_weight: Of the likelihood of a cell that the encoder saw, which is easy to copy.
        mean_weight: Of the squared error of each number's mean z-score, which training subtracts
            from its likelihood. A categorical alone takes a near bin to be as wrong as a far one.
    """

    likelihood: Any
    visible_weight: float = 0.3
    mean_weight: float = 4.0

    is_light: ClassVar[bool] = True

    @property
    def handles_missing(self) -> bool:
        return True

    def init(self, key: Key[Array, ""], x: Cells) -> Params:
        own = self.likelihood.split(x)[0]  # Every column of numbers is in the first block.
        is_in = own[..., :1] == jnp.arange(self.likelihood.bins)
        centres = jnp.where(is_in, own[..., 2:], 0).sum(0) / jnp.maximum(is_in.sum(0), 1)
        labels = jnp.zeros((self.classes, self.latents))
        # Each bin's mean z-score is a constant. Flat, it is spared the decay of kernels.
        return MaxMarginVae.init(self, key, x) | {"labels": labels, "centres": centres.ravel()}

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

    def _training_log_likelihood(self, params: Params, x: Cells, keys: Keys, z: Array) -> Array:
        """Hidden cells count for more in a row that has few, or full rows would teach little."""
        is_hidden = self._is_hidden(self._corruption_keys(params, keys), x) & ~jnp.isnan(x[..., 0])
        share = jnp.maximum(is_hidden.sum(1, keepdims=True), 1) / x.shape[1]
        visible_weight = self.visible_weight if self.masking else 1
        weights = jnp.where(is_hidden, jnp.sqrt(self.masking / share), visible_weight)
        logits, cells = self.decode(params, z), self.likelihood.split(x)
        fits = [cell_log_likelihood(*block) for block in zip(logits, cells, strict=True)]
        if 0 in self.likelihood.levels:
            centres = jax.lax.stop_gradient(params["centres"]).reshape(logits[0].shape[1:])
            misses = jnp.sum(jax.nn.softmax(logits[0]) * centres, -1) - cells[0][..., 2]
            fits[0] -= self.mean_weight * jnp.where(jnp.isnan(misses), 0, misses) ** 2
        return jnp.sum(jnp.hstack(fits) * jnp.hstack(self.likelihood.split(weights)), axis=1)

    def _corrupted(self, keys: Keys, x: Cells) -> Cells:
        if self.input_noise:  # A rank's own standard deviation is about 0.3.
            x += self.input_noise * noise.normal(keys, (*x.shape[:2], 1)) * jnp.array([0, 0.3, 1])
        return jnp.where(self._is_hidden(keys, x)[..., None], jnp.nan, x)

    def _is_hidden(self, keys: Keys, x: Cells) -> Bool[Array, "batch columns"]:
        """A row loses any share of its cells, up to all, and on average `masking` of them."""
        shares = noise.uniform(fold_keys(keys, 0), (len(x), 1)) ** (1 / max(self.masking, 1e-6) - 1)
        return noise.uniform(fold_keys(keys, 1), x.shape[:2]) < shares

    def _checked(self, outputs: Any, batch: int) -> Any:
        return outputs
