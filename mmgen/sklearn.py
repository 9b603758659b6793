"""scikit-learn estimators over the same trainer. They take NaN for a missing value.

A parameter that is None follows from the data, as in `mmgen train`.
"""

from typing import Any, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from mmgen.fitting import fit
from mmgen.inference.trained import TrainedModel

Table = Float[np.ndarray, "examples values"]

_NUMBERS: dict[str, Any] = {"dtype": np.float32, "ensure_all_finite": "allow-nan"}


class _Estimator(BaseEstimator):
    model_: TrainedModel
    random_state: Any

    def impute(self, X: ArrayLike) -> Table:
        """X with its NaNs filled, and every other value as it was."""
        filled, X = self._apply("impute", X), np.asarray(X, float)
        return np.where(np.isnan(X), filled, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, model: str, x: np.ndarray, y: np.ndarray | None) -> Self:
        given = {name: value for name, value in self.get_params().items() if value is not None}
        settings = {n: v for n, v in given.items() if n not in ("image_shape", "random_state")}
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        self.model_ = fit(model, x, y, progress=False, seed=seed, **settings)
        return self

    def _apply(self, method: str, X: ArrayLike) -> Any:
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, **_NUMBERS)
        # A lone row has a faster path that rounds differently, which scikit-learn does not allow.
        return getattr(self.model_, method)(x.repeat(2, 0) if len(x) == 1 else x)[: len(x)]


class MaxMarginClassifier(ClassifierMixin, _Estimator):
    """MMVA, or CMMVA if each row is an image of `image_shape`.

    Attributes:
        model_: What `mmgen.load` would give, with the classes as indices into `classes_`.
    """

    def __init__(
        self,
        C: float | None = None,
        *,
        latents: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        image_shape: tuple[int, ...] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.C, self.latents, self.epochs, self.batch_size = C, latents, epochs, batch_size
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.image_shape, self.random_state = image_shape, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        x, y = validate_data(self, X, y, **_NUMBERS)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if self.image_shape:
            x = x.reshape(len(x), *(*self.image_shape, 1)[:3])
        return self._fit("cmmva", x, indices)

    def decision_function(self, X: ArrayLike) -> Float[np.ndarray, "examples ..."]:
        """A score for each class. With two classes, the second's less the first's."""
        scores = self._apply("scores", X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: ArrayLike) -> Float[np.ndarray, "examples classes"]:
        """The calibrated probability of each of `classes_`."""
        return self._apply("probabilities", X)

    def predict(self, X: ArrayLike) -> Shaped[np.ndarray, " examples"]:
        indices = self._apply("predict", X)
        return self.classes_[indices]


class MaxEntAutoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    """D-PBN. `layers` is a size, or several as "48-24" or (48, 24)."""

    def __init__(
        self,
        layers: int | str | tuple[int, ...] | None = None,
        *,
        data_range: str | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.layers, self.data_range, self.epochs = layers, data_range, epochs
        self.batch_size, self.learning_rate = batch_size, learning_rate
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        x = validate_data(self, X, ensure_min_features=2, **_NUMBERS)
        self._fit("dpbn", x, None)
        self._n_features_out = self.model_.description.model.sizes[-1]
        return self

    def transform(self, X: ArrayLike) -> Float[np.ndarray, "examples code"]:
        return self._apply("features", X)

    def inverse_transform(self, X: ArrayLike) -> Table:
        check_is_fitted(self)
        return self.model_.decode(check_array(X, dtype=np.float32))

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Minus the mean squared error of reconstruction, in the data's units."""
        return -float(np.nanmean((self._apply("reconstruct", X) - np.asarray(X, float)) ** 2))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
