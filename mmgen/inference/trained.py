"""A trained model in use: NumPy in and out, in the data's own units, shape and label names."""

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
from mmgen.data.tables import frames
from mmgen.errors import UserError
from mmgen.inference import inputs
from mmgen.models.autoencoder import Autoencoder
from mmgen.protocol import Keys, Params
from mmgen.store.description import Description
from mmgen.store.folder import RunFolder
from mmgen.training import devices
from mmgen.training.evaluation import map_examples

Examples = Float[np.ndarray, "examples *shape"]


def load(run_dir: str | PathLike[str]) -> "TrainedModel":
    """Opens a trained model.

    Args:
        run_dir: A finished run's folder, or a workdir that holds a single run.

    Returns:
        The model, which takes and returns NumPy arrays in the training data's units.
    """
    return TrainedModel(*RunFolder.find(Path(run_dir)).read_model())


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel:
    """Each method takes any number of examples along the first axis, with NaN for a missing value.

    Examples may have the shape that they had in training, with or without a grey image's channel
    axis, or be flat. A DataFrame's columns are matched to `columns` by name. Contrast normalisation
    cannot be undone, so a model that uses it returns images in the space of `preprocess`.

    No answer is ever NaN. Examples in other units than the training data's, or with a value that
    the model cannot answer for, raise a `UserError`.

    Attributes:
        description: Its `model` holds the pure functions of `params`, for use in other JAX code.
    """

    description: Description
    params: Params

    @property
    def classes(self) -> tuple[ClassName, ...]:
        """The labels that `predict` returns, in the order of the columns of `scores`."""
        return self.description.classes

    @property
    def columns(self) -> tuple[str, ...]:
        """The name of each value, if the model was trained on a CSV file."""
        return self.description.columns

    def predict(self, x: ArrayLike) -> Shaped[np.ndarray, " examples"]:
        """The label of the class with the highest score."""
        return np.array(self.classes)[self.scores(x).argmax(-1)]

    def scores(self, x: ArrayLike) -> Float[np.ndarray, "examples classes"]:
        """The classifier's score for each of `classes`. They are margins, not probabilities."""
        return self._answer("scores", self._readable(x))

    def features(self, x: ArrayLike) -> Float[np.ndarray, "examples features"]:
        """What the classifier reads: hidden activations, or an auto-encoder's code."""
        return self._answer("features", self._readable(x))

    def reconstruct(self, x: ArrayLike) -> Examples:
        """Each example after encoding and decoding it, in the shape that it was given in."""
        x = inputs.as_array(x, self.columns)
        return self._answer("reconstruct", self._readable(x)).reshape(x.shape)

    def decode(self, code: ArrayLike) -> Examples:
        """The examples that an auto-encoder's `features`, or a VAE's latents, stand for."""
        self._require("generate")
        code = inputs.shaped(np.asarray(code), (self.description.model.latents,))
        examples = self._run("generate", code)
        inputs.check_answers(code, np.isfinite(examples))
        return examples.reshape(len(code), *self.description.example_shape)

    def preprocess(self, x: ArrayLike) -> Examples:
        """The values that the networks see."""
        x = inputs.as_array(x, self.columns)
        return self._run("preprocess", self._checked(x)).reshape(x.shape)

    def sample(self, n: int, seed: int = 0) -> Examples:
        """The means of p(x|z) for `n` draws from the prior, or from an auto-encoder's codes."""
        if n < 0:
            raise UserError(f"The number of samples cannot be {n}.")
        samples = self._run("sample", np.zeros(n), seed)
        if not np.isfinite(samples).all():
            raise UserError("This model's samples are not finite. Train it again.")
        return samples.reshape(n, *self.description.example_shape)

    def log_likelihood(
        self, x: ArrayLike, *, num_samples: int = 100, seed: int = 0
    ) -> Float[np.ndarray, " examples"]:
        """An estimate of log p(`preprocess(x)`): importance-sampled, or a PBN's own density.

        A VAE leaves missing values out. A PBN cannot, and takes them as it would impute them. It
        gives -∞ to an example on which its solve fails.
        """
        self._require("log_likelihood")
        x = self._readable(x) if self._is_autoencoder else self._checked(x)
        estimates = self._run("log_likelihood", x, seed, num_samples)
        with inputs.naming_cells(self.description):
            inputs.check_answers(x, estimates < np.inf)
        return estimates

    def impute(self, x: Any, *, method: Literal["fit", "chain"] = "fit", seed: int = 0) -> Any:
        """Fills NaNs, and leaves every other value as it was. A DataFrame comes back as one.

        "fit" fits q(z) to the observed values. "chain" is the method of Li et al., with about twice
        the error. After contrast normalisation, `x` is in the space of `preprocess`.
        """
        if method not in ("fit", "chain"):
            raise UserError(f'method must be "fit" or "chain", not {method!r}.')
        given = inputs.as_array(x, self.columns)
        examples = inputs.checked(given, self.description, inverted=True)
        filled = np.array(examples, np.result_type(given, np.float32))
        is_missing = np.isnan(filled)
        if (rows := is_missing.any(tuple(range(1, filled.ndim)))).any():
            filled[is_missing] = self._run("impute", examples[rows], seed, method)[is_missing[rows]]
            with inputs.naming_cells(self.description):
                inputs.check_answers(examples, np.isfinite(filled))
        return frames.like(x, filled.reshape(given.shape), self.columns)

    def can(self, method: str) -> bool:
        """Whether this kind of model has a method. A CNN, for one, cannot sample."""
        if method == "sample" and self._is_autoencoder:
            return "codes" in self.params  # Runs of format 1 did not record their codes' spread.
        return method in ("preprocess", "predict") or hasattr(self.description.model, method)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.description, self.params)  # Without the copy on the devices.

    @cached_property
    def _placed(self) -> Params:
        return devices.to_local(self.params)

    @property
    def _is_autoencoder(self) -> bool:
        return isinstance(self.description.model, Autoencoder)

    def _require(self, method: str) -> None:
        if not self.can(method):
            kind = type(self.description.model).__name__
            raise UserError(f"This run's {kind} has no {method}. A new MMVA, CMMVA or D-PBN has.")

    def _run(self, method: str, x: np.ndarray, seed: int = 0, option: Any = None) -> np.ndarray:
        self._require(method)
        # One blank example stands in for none, to give the result its shape.
        rows = x if len(x) else np.zeros((1, *x.shape[1:]), x.dtype)
        return _compiled(self.description, method, option)(self._placed, seed, rows)[: len(x)]

    def _answer(self, method: str, x: np.ndarray) -> np.ndarray:
        """As `_run`, but an answer that is not finite raises an error that names the example."""
        answers = self._run(method, x)
        with inputs.naming_cells(self.description):
            inputs.check_answers(x, np.isfinite(answers))
        return answers

    def _checked(self, x: ArrayLike) -> np.ndarray:
        return inputs.checked(inputs.as_array(x, self.columns), self.description)

    def _readable(self, x: ArrayLike) -> np.ndarray:
        """With any NaNs imputed, unless the encoder was trained to do without those values."""
        x, model = self._checked(x), self.description.model
        if model.does_without_values or x.dtype.kind != "f" or not np.isnan(x).any():
            return x
        return self.impute(x) if self.can("impute") else x


@lru_cache(maxsize=32)
def _compiled(description: Description, method: str, option: Any) -> Callable[..., np.ndarray]:
    """Shared by all models of one description, such as the members of a sweep."""
    model, preprocess, own = description.model, description.preprocessing, description.example_shape

    def restored(x: Array) -> Array:
        return preprocess.invert(x.reshape(x.shape[0], *inputs.with_channels(own)))

    def apply(params: Params, keys: Keys, x: Array) -> Array:
        match method:
            case "preprocess":
                return preprocess(x)
            case "sample":
                return restored(model.sample(params, keys))
            case "generate":
                return restored(model.generate(params, x))
            case "reconstruct":
                return restored(model.reconstruct(params, preprocess(x)))
            case "log_likelihood":
                return model.log_likelihood(params, preprocess(x), keys, option)
            case "impute":
                x = preprocess(x) if preprocess.is_invertible else x
                return restored(model.impute(params, x, keys, option))
        return getattr(model, method)(params, preprocess(x))

    return map_examples(apply, model.cpu_batch)
