"""The settings that the models of Li et al. share, and the stages that they make."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from mmgen.data.dataset import Dataset
from mmgen.data.preprocessing import ContrastNormalized, Pixels, Preprocessing
from mmgen.data.scaling import standardized, white_level
from mmgen.errors import UserError
from mmgen.models.classifier import Hyper
from mmgen.models.cnn import Cnn
from mmgen.nets.architecture import NETWORKS, Architecture, require_images
from mmgen.nets.modules import INITIALIZERS
from mmgen.protocol import Model
from mmgen.recipes import optimizers
from mmgen.recipes.base import Plan, Settings
from mmgen.settings import setting, settings_class
from mmgen.training.stage import Stage

_DROPOUT_BOUNDS = (0, 0.99)


@settings_class
class CnnSettings(Settings):
    """An encoder trained on the hinge. The generative models add to these."""

    C: float = setting(1000.0, "The weight of the hinge.", traced=True, bounds=(1e-9, 1e9))
    margin: float = setting(1.0, "The cost of a wrong class.", traced=True)
    smoothing: float = setting(
        0.3,
        "The share of training over which the hinge's temperature falls from 1 to 0. Without it, "
        "the hinge can collapse from a cold start.",
        traced=True,
        bounds=(0, 1),
    )
    prior_variance: float | None = setting(
        1.0,
        "Of the Gaussian prior on the classifier's weights. Unset, it is the paper's: 1 for the "
        "MLP and 1/C otherwise.",
        traced=True,
        bounds=(1e-9, 1e9),
    )
    weight_decay: float | None = setting(
        0.0,
        "The objective gains half this times the squared norm of the networks' kernels. Unset, it "
        "is the paper's: 1/N for the MLP and C/N otherwise, for N training examples.",
        traced=True,
    )
    optimizer: str = setting("adam", "The update rule.", choices=tuple(optimizers.OPTIMIZERS))
    shrinkage: float = setting(0.0, "Decoupled weight decay, as in AdamW.", traced=True)
    network: str = setting("mnist_convnet", "The architecture.", choices=tuple(NETWORKS))
    initializer: str = setting("he", "Of the hidden layers.", choices=tuple(INITIALIZERS))
    input_noise: float = setting(0.0, "The deviation of Gaussian noise on the encoder's input.")
    masking: float = setting(
        0.0,
        "The mean share of values hidden from the encoder in training, which teaches it to do "
        "without them.",
        bounds=(0, 0.5),
        is_late=True,
    )
    dropout: float = setting(0.5, "The rate inside the encoder.", bounds=_DROPOUT_BOUNDS)
    feature_dropout: float = setting(0.5, "The rate on its last layer.", bounds=_DROPOUT_BOUNDS)
    augment: bool = setting(False, "Shift, shear and warp each image afresh.", is_late=True)
    normalize_contrast: bool = setting(False, "Use global and local contrast normalisation.")

    def resolved(self, data: Dataset) -> Sequence[Self]:
        strength = 1.0 if self.network == "mlp" else self.C
        papers = {
            "weight_decay": strength / len(data.train.y),
            "prior_variance": 1 / (strength or 1),
        }
        unset: dict[str, Any] = {
            name: v for name, v in papers.items() if getattr(self, name) is None
        }
        return [dataclasses.replace(self, **unset)]

    def plan(self, data: Dataset) -> Plan:
        model = Cnn(self.architecture(data), len(data.classes), self.initializer)
        return Plan(data, self.preprocessing(data), (self.stage("cnn", model, data),))

    def architecture(self, data: Dataset, latents: int = 1, heads: int = 1) -> Architecture:
        build = NETWORKS[self.network]
        net = build(data.shape, latents, heads, self.dropout, self.feature_dropout)
        return dataclasses.replace(
            net,
            input_noise=self.input_noise,
            masking=self.masking,
            reads_missing=self.masking > 0 or data.has_missing,
        )

    def preprocessing(self, data: Dataset) -> Preprocessing:
        white = white_level(data)
        if not self.normalize_contrast:
            return Pixels(white) if white else standardized(data)
        require_images(data.shape, "Contrast normalisation")
        if not white or data.has_missing:
            raise UserError(
                "Contrast normalisation needs whole pixels. Pass --nonormalize_contrast."
            )
        return ContrastNormalized(white)

    def stage(self, name: str, model: Model, data: Dataset) -> Stage:
        hyper = partial(type(self).hyper, num_examples=len(data.train.y))
        if self.augment:
            require_images(data.shape, "--augment")
        parts = name, model, CnnSettings.update_rule, hyper, self.epochs or 0, self.batch_size
        return Stage(*parts, precision=self.precision, augments=self.augment)

    def hyper(self, done: Float[Array, ""], num_examples: int) -> Hyper:
        temperature = jnp.where(done < self.smoothing, 1 - done / self.smoothing, 0)
        variance = 1.0 if self.prior_variance is None else self.prior_variance
        decay = 0.0 if self.weight_decay is None else self.weight_decay
        return Hyper(self.C, self.margin, temperature, variance, decay, num_examples)

    def update_rule(self, steps: int) -> optax.GradientTransformation:
        rate = optimizers.schedule(self.schedule, self.learning_rate, steps)
        return optimizers.OPTIMIZERS[self.optimizer](rate, self.shrinkage)
