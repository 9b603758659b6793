"""D-PBN and its baselines: directly from PCA, or by the paper's route through RBMs and the PBN."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import ClassVar, Self

import optax
from jaxtyping import Array, Float

from mmgen.data.dataset import Dataset
from mmgen.data.preprocessing import Ranged, dithered, white_level
from mmgen.data.splits import Selection
from mmgen.errors import UserError
from mmgen.models.autoencoder import Autoencoder
from mmgen.models.classifier import Hyper
from mmgen.models.dpbn import Dpbn, Pbn
from mmgen.models.rbm import Rbm
from mmgen.models.tied import TiedAutoencoder
from mmgen.models.untied_vae import UntiedVae
from mmgen.recipes import optimizers
from mmgen.recipes.base import Plan, Settings
from mmgen.recipes.frozen_features import fit_classifier
from mmgen.settings import setting, settings_class
from mmgen.training.stage import Stage

_MODELS = {"dpbn": Dpbn, "pbn": Pbn, "aec": TiedAutoencoder, "vae": UntiedVae, "rbm": Rbm}
_RANGES = ("real", "positive", "unit")
_DEEP_EXAMPLES_PER_CLASS = 500
_DEEP_VALIDATION_SHARE = 0.1


@settings_class
class DpbnSettings(Settings):
    headline: ClassVar[tuple[str, ...]] = ("model", "data_range", "layers", "C", "seed")
    tuned: ClassVar[tuple[str, ...]] = ("weight_decay",)
    tasks: ClassVar[tuple[str, ...]] = (
        *Settings.tasks,
        "model",
        "data_range",
        "unit_map",
        "layers",
    )
    criterion: ClassVar[str] = "val_mse"

    model: str = setting("dpbn", "aec is the tied auto-encoder.", choices=tuple(_MODELS))
    data_range: str = setting("unit", "The range that pixels are mapped to.", choices=_RANGES)
    unit_map: str = setting(
        "sigmoid", "How logits become the unit range.", choices=("sigmoid", "ted")
    )
    layers: str = setting("24", "Each layer's number of features, such as 48-24-12.")
    hidden_range: str = setting(
        "same", "The range of the hidden layers' activations.", choices=("same", *_RANGES)
    )
    train_size: int | None = setting(
        None,
        "Keep this many training examples, equally from each class; 0 keeps all. Unset, it is all "
        "for one layer and 500 per class for several, as in the paper.",
    )
    validation_share: float | None = setting(
        None, "The share to hold out. Unset: none for one layer, else 0.1.", bounds=(0, 1)
    )
    epochs: int | None = setting(
        None, "Passes over the training data. Unset, enough to converge.", bounds=(0, 10**6)
    )
    learning_rate: float | None = setting(
        None, "The peak step size, relative to each array's own size.", traced=True
    )
    C: float = setting(
        0.0,
        "The weight of the hinge on the code, against the summed squared error. With 0, Pegasos "
        "classifies afterwards.",
        traced=True,
    )
    margin: float = setting(1.0, "The cost of a wrong class.", traced=True)
    weight_decay: float | None = setting(
        None,
        "The objective gains half this times the squared norm of the kernels. Unset, it is 0, but "
        "an auto-encoder with validation data tries several values.",
        traced=True,
    )
    epsilon: float = setting(
        1e-3, "The solve's ε at the start of training; 0 drops failed examples.", traced=True
    )
    epsilon_decay: float = setting(
        1e-3, "The share of ε left at the end.", traced=True, bounds=(1e-9, 1)
    )
    pretrain_epochs: int = setting(
        0, "For D-PBN, epochs of each RBM and then of the PBN, before it.", bounds=(0, 10**6)
    )
    pegasos_steps: int = setting(200_000, "Used when C is 0.", bounds=(1, 10**8))

    @property
    def sizes(self) -> tuple[int, ...]:
        if not re.fullmatch(r"[1-9]\d{0,5}(-[1-9]\d{0,5})*", self.layers):
            raise UserError(
                f"--layers takes sizes joined by hyphens, as 48-24, not {self.layers!r}."
            )
        return tuple(map(int, self.layers.split("-")))

    def selection(self) -> Selection:
        selection, is_deep = Settings.selection(self), len(self.sizes) > 1
        if is_deep and self.validation_share is None:
            selection = selection._replace(validation_share=_DEEP_VALIDATION_SHARE)
        if is_deep and self.train_size is None:
            selection = selection._replace(most_per_class=_DEEP_EXAMPLES_PER_CLASS)
        return selection

    def resolved(self, data: Dataset) -> Sequence[Self]:
        if any(below <= above for below, above in pairwise((math.prod(data.shape), *self.sizes))):
            raise UserError(
                f"Each of --layers={self.layers} must be smaller than the one before, and the "
                f"first smaller than an example's {math.prod(data.shape)} values."
            )
        steps, rate = _TUNED[self.model]
        epochs = math.ceil(steps / math.ceil(len(data.train.y) / self.batch_size))
        own = replace(
            self,
            epochs=epochs if self.epochs is None else self.epochs,
            learning_rate=rate if self.learning_rate is None else self.learning_rate,
        )
        if self.weight_decay is not None:
            return [own]
        tries = _DECAYS if self.model == "aec" and len(data.validation.y) else (0.0,)
        return [replace(own, weight_decay=decay) for decay in tries]

    def plan(self, data: Dataset) -> Plan:
        hidden = self.data_range if self.hidden_range == "same" else self.hidden_range
        ranges = (self.data_range, *[hidden] * (len(self.sizes) - 1))
        shape = self.sizes, ranges, len(data.classes)

        def stage(name: str, model: Autoencoder, epochs: int, is_last: bool) -> Stage:
            hyper = partial(DpbnSettings.hyper, num_examples=len(data.train.y), has_hinge=is_last)
            return Stage(name, model, DpbnSettings.update_rule, hyper, epochs, self.batch_size)

        rbms = {f"rbm{index + 1}": Rbm(*shape, index) for index in range(len(self.sizes))}
        models: dict[str, Autoencoder] = {self.model: _MODELS[self.model](*shape)}
        if self.model == "rbm":
            models = {**rbms}
        elif self.model == "dpbn" and self.pretrain_epochs:
            models = {**rbms, "pbn": Pbn(*shape), **models}
        last = list(models)[-1]
        stages = tuple(
            stage(
                name,
                model,
                (self.epochs or 0) if name.startswith(self.model) else self.pretrain_epochs,
                name == last,
            )
            for name, model in models.items()
        )
        white = white_level(data)
        is_sigmoid = self.data_range == "unit" and self.unit_map == "sigmoid"
        preprocessing = Ranged(white, "sigmoid" if is_sigmoid else self.data_range)
        finish = partial(fit_classifier, standardize=True)
        return Plan(dithered(data, white), preprocessing, stages, finish)

    def hyper(self, done: Float[Array, ""], num_examples: int, has_hinge: bool) -> Hyper:
        return Hyper(
            C=self.C if has_hinge else 0.0,
            margin=self.margin,
            temperature=(1 - done / 0.3).clip(0),
            prior_variance=1.0,
            weight_decay=0.0 if self.weight_decay is None else self.weight_decay,
            num_examples=num_examples,
            epsilon=self.epsilon * self.epsilon_decay**done,
        )

    def update_rule(self, steps: int) -> optax.GradientTransformation:
        return optimizers.relative_adam(
            optimizers.schedule(self.schedule, self.learning_rate, steps)
        )


_TUNED = {
    "dpbn": (2000, 0.03),
    "pbn": (2000, 0.01),
    "aec": (10000, 0.03),
    "vae": (10000, 0.03),
    "rbm": (10000, 0.003),
}
_DECAYS = (0.0, 1e-3, 1e-2, 1e-1)
