"""MMVA for tables: every column is a categorical, and the encoder does without any of them."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Key

from mmgen import losses
from mmgen.models.max_margin import Encoding, MaxMarginVae
from mmgen.nets import noise
from mmgen.nets.columns import Cells, Guesses, blocks, in_column_order
from mmgen.protocol import Keys, Params, fold_keys

_LABEL = 2**14  # The stream of noise that decides whether q(z) is told the label.
_LABEL_SHARE = 0.5
_AVERAGED_DRAWS = 8
_MOST_ROUNDS = 20


@dataclass(frozen=True)
class Categorical:
    """p(x|z) as a categorical for each column. `levels` and `bins` are as in `nets.columns`."""

    levels: tuple[int, ...]
    bins: int

    def log_likelihood(
        self, outputs: Guesses, x: Cells, where: Bool[Array, "batch columns 3"] | None = None
    ) -> Float[Array, " batch"]:
        """Of the cells that are not missing."""
        return self.by_cell(outputs, x).sum(1)

    def by_cell(self, outputs: Guesses, x: Cells) -> Float[Array, "batch columns"]:
        """The log-probability of each cell's bin, and zero where it is missing."""
        parts = [
            losses.categorical_log_likelihood(
                logits, jnp.nan_to_num(own).astype(int), event_ndims=0, where=~jnp.isnan(own)
            )
            for logits, columns in zip(outputs.bins, blocks(self.levels, self.bins), strict=True)
            for own in [x[:, columns, 0]]
        ]
        return in_column_order(parts, self.levels, self.bins)

    def mean(self, outputs: Guesses) -> Guesses:
        """Each bin's probability."""
        return outputs._replace(bins=tuple(jax.nn.softmax(logits) for logits in outputs.bins))

    initial_bias: ClassVar[None] = None  # The decoder counts the bins itself.


@dataclass(frozen=True, kw_only=True)
class TableVae(MaxMarginVae):
    """Minimises -ELBO + C · hinge, with random cells hidden from the encoder.

    The likelihood still covers those cells, so the decoder learns each one's distribution given any
    others. Half the time q(z) is also told the label, which the classifier never is, and so rows
    can be drawn for a class.

    Attributes:
        visible_weight: Of the likelihood of a cell that the encoder saw, which is easy to copy.
        mean_weight: Of the squared error of each number's z-score, which is a Gaussian factor of
            its likelihood. A categorical alone takes a near bin to be as wrong as a far one.
    """

    likelihood: Any
    visible_weight: float = 0.3
    mean_weight: float = 4.0

    is_light: ClassVar[bool] = True

    @property
    def handles_missing(self) -> bool:
        return True

    def init(self, key: Key[Array, ""], x: Cells) -> Params:
        labels = 0.5 * jax.random.normal(jax.random.fold_in(key, 0), (self.classes, self.latents))
        return MaxMarginVae.init(self, key, x) | {"labels": labels}

    def conditionals(
        self, params: Params, x: Cells, keys: Keys, labels: Int[Array, " batch"]
    ) -> Guesses:
        """Each bin's probability under p(x|z), for a draw from q(z|x, y). A label of -1 is none."""
        # With its dropout on. Without, it is too sure of new rows, and draws vary too little.
        q = self._told(params, replace(self, masking=0.0).posterior(params, x, keys), labels)
        return self.generate(params, losses.gaussian_sample(keys, q.mean, q.log_var)[0])  # type: ignore[return-value]

    def impute(self, params: Params, x: Cells, keys: Keys, method: str, steps: int = 0) -> Any:
        """Each bin's probability, averaged over q(z|x). One pass does it, whatever the `method`."""
        q = self.posterior(params, x)
        draws = losses.gaussian_sample(keys, q.mean, q.log_var, _AVERAGED_DRAWS // 2)
        paired = jnp.concatenate([draws, 2 * q.mean - draws])
        shares = jax.lax.map(lambda z: self.generate(params, z), paired)
        return jax.tree.map(lambda each: each.mean(0), shares)

    def log_likelihood(
        self, params: Params, x: Cells, keys: Keys, num_samples: int
    ) -> Float[Array, " batch"]:
        """Of the bins, as rows are drawn: a few cells at a time, each given those before it.

        It averages over orders of the columns, in about `num_samples` passes. Importance sampling
        would be mostly noise, since a small `kl_weight` lets q(z) stray far from the prior.
        """
        rounds = min(x.shape[1], _MOST_ROUNDS)
        orders = max(num_samples // rounds, 1)

        def one_pass(index: Array) -> Float[Array, " batch"]:
            order, turn = jnp.divmod(index, rounds)
            turns = jax.random.permutation(jax.random.key(order), x.shape[1]) % rounds
            q = self.posterior(params, jnp.where((turns < turn)[:, None], x, jnp.nan))
            z = losses.gaussian_sample(fold_keys(keys, index), q.mean, q.log_var)[0]
            return jnp.sum(
                self.likelihood.by_cell(self.decode(params, z), x), 1, where=turns == turn
            )

        each = jax.lax.map(one_pass, jnp.arange(orders * rounds)).reshape(orders, rounds, -1).sum(1)
        return jax.nn.logsumexp(each, axis=0) - np.log(orders)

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
        guesses: Any = self.decode(params, z)
        is_number = ~jnp.isnan(x[..., 2]) & (np.array(self.likelihood.levels) == 0)
        misses = jnp.where(is_number, guesses.z_scores - x[..., 2], 0)
        fits = self.likelihood.by_cell(guesses, x) - self.mean_weight * misses**2
        return jnp.sum(weights * fits, axis=1)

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
