"""A trained model in use: NumPy in and out, in the data's own units, shape and label names."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Array, Float, Shaped
from numpy.typing import ArrayLike

from mmgen.data.dataset import ClassName
from mmgen.data.preprocessing import OVERSHOOT, ContrastNormalized
from mmgen.errors import UserError
from mmgen.protocol import Keys, Params
from mmgen.store.description import Description
from mmgen.store.folder import RunFolder
from mmgen.training import devices
from mmgen.training.evaluation import map_examples

Examples = Float[np.ndarray, "examples *shape"]

_NORMALIZED_LIMIT = 10.0  # Contrast normalisation gives values of at most about 5.


def load(run_dir: str | PathLike[str]) -> "TrainedModel":
    """Opens a finished run's folder, or a workdir that holds a single run."""
    return TrainedModel(*RunFolder.find(Path(run_dir)).read_model())


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """Each method takes any number of examples along the first axis, and compiles once.

    Examples may have the shape that they had in training, with or without a grey image's channel
    axis, or be flat. Contrast normalisation cannot be undone, so a model that uses it returns
    images in the normalised space of `preprocess`.

    Attributes:
        description: Its `model` holds the pure functions of `params`, for use in other JAX code.
    """

    description: Description
    params: Params

    @property
    def classes(self) -> tuple[ClassName, ...]:
        """The labels that `predict` returns, in the order of the columns of `scores`."""
        return self.description.classes

    def predict(self, x: ArrayLike) -> Shaped[np.ndarray, " examples"]:
        return np.array(self.classes)[self.scores(x).argmax(-1)]

    def scores(self, x: ArrayLike) -> Float[np.ndarray, "examples classes"]:
        return self._run("scores", self._complete(x))

    def features(self, x: ArrayLike) -> Float[np.ndarray, "examples features"]:
        """What the classifier reads: hidden activations, or an auto-encoder's code."""
        return self._run("features", self._complete(x))

    def reconstruct(self, x: ArrayLike) -> Examples:
        return self._run("reconstruct", self._complete(x)).reshape(np.shape(x))

    def preprocess(self, x: ArrayLike) -> Examples:
        """The values that the networks see."""
        return self._run("preprocess", self._pixels(x)).reshape(np.shape(x))

    def sample(self, n: int, seed: int = 0) -> Examples:
        """The means of p(x|z) for `n` draws from the prior."""
        return self._run("sample", np.zeros(n), seed).reshape(n, *self.description.example_shape)

    def log_likelihood(
        self, x: ArrayLike, *, num_samples: int = 100, seed: int = 0
    ) -> Float[np.ndarray, " examples"]:
        """An estimate of log p(`preprocess(x)`): importance-sampled, or a PBN's own density."""
        return self._run("log_likelihood", self._complete(x), seed, num_samples)

    def impute(
        self, x: ArrayLike, *, method: Literal["fit", "chain"] = "fit", seed: int = 0
    ) -> Examples:
        """Fills NaNs, and leaves every other value as it was.

        "fit" fits q(z) to the observed values. "chain" is the method of Li et al., with about twice
        the error. After contrast normalisation, `x` is in the space of `preprocess`.
        """
        if method not in ("fit", "chain"):
            raise UserError(f'method must be "fit" or "chain", not {method!r}.')
        examples = self._normalized(x) if self._is_normalized else self._pixels(x)
        filled = np.array(x, np.result_type(np.asarray(x), np.float32)).reshape(examples.shape)
        is_missing = np.isnan(filled)
        if (rows := is_missing.any(tuple(range(1, filled.ndim)))).any():
            filled[is_missing] = self._run("impute", examples[rows], seed, method)[is_missing[rows]]
        return filled.reshape(np.shape(x))

    def can(self, method: str) -> bool:
        """Whether this kind of model has a method. A CNN, for one, cannot sample."""
        return method == "preprocess" or hasattr(self.description.model, method)

    @cached_property
    def _placed(self) -> Params:
        return devices.to_local(self.params)

    @property
    def _is_normalized(self) -> bool:
        return isinstance(self.description.preprocessing, ContrastNormalized)

    def _run(self, method: str, x: np.ndarray, seed: int = 0, option: Any = None) -> np.ndarray:
        if not self.can(method):
            kind = type(self.description.model).__name__
            raise UserError(f"This model, a {kind}, has no {method}. MMVA and CMMVA have it.")
        # One blank example stands in for none, to give the result its shape.
        rows = x if len(x) else np.zeros((1, *x.shape[1:]), x.dtype)
        return _compiled(self.description, method, option)(self._placed, seed, rows)[: len(x)]

    def _shaped(self, x: ArrayLike) -> np.ndarray:
        x, own = np.asarray(x), self.description.example_shape
        shape = (*own, 1) if len(own) == 2 else own
        accepted = {own, shape, (math.prod(own),), shape[:-1] if shape[-1] == 1 else own}
        if x.dtype.kind not in "buif" or not x.ndim or x.shape[1:] not in accepted:
            raise UserError(
                f"Expected numbers of shape (examples, {', '.join(map(str, own))}), but got "
                f"{x.dtype} of shape {x.shape}. For a single example, pass x[None]."
            )
        return x.reshape(len(x), *shape)

    def _pixels(self, x: ArrayLike) -> np.ndarray:
        x, white = self._shaped(x), self.description.preprocessing.white
        low, high = _extent(x)
        if low < 0 or high > white * OVERSHOOT or (white > 1 and 0 < high <= OVERSHOOT):
            raise UserError(
                f"This model was trained on pixels from 0 to {white}, but these run from "
                f"{low:g} to {high:g}. Scale them to match."
            )
        return x

    def _normalized(self, x: ArrayLike) -> np.ndarray:
        x = self._shaped(x)
        low, high = _extent(x)
        if max(-low, high) > _NORMALIZED_LIMIT or low == 0 < high:
            raise UserError(
                "This model's contrast normalisation cannot be undone, so it imputes normalised "
                "images. Mark the missing values in model.preprocess(images)."
            )
        return x

    def _complete(self, x: ArrayLike) -> np.ndarray:
        """Pixels with any NaNs imputed."""
        x = self._pixels(x)
        if x.dtype.kind != "f" or not np.isnan(x).any():
            return x
        if self._is_normalized or not self.can("impute"):
            raise UserError("This model cannot take pixels that are NaN. Fill them in first.")
        return self.impute(x)


def _extent(x: np.ndarray) -> tuple[float, float]:
    """The least and greatest of zero and the values that are not NaN."""
    return float(np.fmin.reduce(x, None, initial=0)), float(np.fmax.reduce(x, None, initial=0))


@lru_cache(maxsize=32)
def _compiled(description: Description, method: str, option: Any) -> Callable[..., np.ndarray]:
    """Shared by all models of one description, such as the members of a sweep."""
    model, preprocess = description.model, description.preprocessing

    def apply(params: Params, keys: Keys, x: Array) -> Array:
        match method:
            case "preprocess":
                return preprocess(x)
            case "sample":
                return preprocess.invert(model.sample(params, keys))
            case "reconstruct":
                return preprocess.invert(model.reconstruct(params, preprocess(x)))
            case "log_likelihood":
                return model.log_likelihood(params, preprocess(x), keys, option)
            case "impute":
                x = x if isinstance(preprocess, ContrastNormalized) else preprocess(x)
                return preprocess.invert(model.impute(params, x, keys, option))
        return getattr(model, method)(params, preprocess(x))

    return map_examples(apply, model.cpu_batch)
