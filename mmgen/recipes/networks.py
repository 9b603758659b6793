"""The settings that the models of Li et al. share, and the stages that they make."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import flax.linen as nn
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from mmgen.data.dataset import Dataset
from mmgen.data.preprocessing import ContrastNormalized, Pixels, Preprocessing
from mmgen.data.scaling import standardized, white_level
from mmgen.errors import UserError
from mmgen.models.classifier import Hyper
from mmgen.models.cnn import Cnn
from mmgen.nets.augmentation import KINDS, Augmentation
from mmgen.nets.modules import INITIALIZERS
from mmgen.nets.papers import NETWORKS, Networks, Sizes, require_images
from mmgen.protocol import Model
from mmgen.recipes import class_weights, costs, optimizers
from mmgen.recipes.base import Plan, Settings
from mmgen.settings import setting, settings_class
from mmgen.training.few_labels import FewLabels
from mmgen.training.stage import Partial, Stage

COLUMNS = "columns"  # The networks that treat each column of a table by its kind.

_DROPOUT_BOUNDS = (0, 0.99)


def flax_module(value: Any) -> nn.Module:
    """Refuses anything else as an encoder or a decoder."""
    if isinstance(value, type):
        raise UserError(f"Pass an instance of the network, as {value.__name__}(), not its class.")
    if not isinstance(value, nn.Module):
        raise UserError(
            f"A network must be a flax.linen.Module, and a {type(value).__name__} is not one. "
            "Call an NNX module from one, through flax.nnx.bridge.to_linen."
        )
    return value


@settings_class
class CnnSettings(Settings):
    """An encoder trained on the hinge. The generative models add to these."""

    C: float = setting(1000.0, "The weight of the hinge.", traced=True, bounds=(1e-9, 1e9))
    margin: float = setting(1.0, "The cost of a wrong class.", traced=True)
    cost: tuple[tuple[float, ...], ...] = setting(
        (),
        "Instead of --margin, each true class's cost for each prediction, in the order of the "
        "classes: rows such as '0,1;5,0', or a .csv or .npy file.",
        sweeps=False,
        parse=costs.parse,
    )
    class_weight: str = setting("none", class_weights.HELP, sweeps=False, parse=class_weights.parse)
    smoothing: float = setting(
        0.3,
        "The share of training over which the hinge's temperature falls from 1 to 0. Without it, "
        "the hinge can collapse from a cold start.",
        traced=True,
        bounds=(0, 1),
    )
    final_temperature: float = setting(
        0.0, "The least that the hinge's temperature falls to.", traced=True, bounds=(0, 1)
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
    network: str = setting("mnist_convnet", "The architecture.", choices=(*NETWORKS, COLUMNS))
    width: int = setting(
        0,
        "The units of a dense network's layers, or the channels of a convolutional one's first "
        "layer, to which the others keep their ratio; 0 is the network's own.",
        bounds=(0, 2**14),
    )
    depth: int = setting(
        0,
        "A dense network's hidden layers, or a convolutional one's layers between two poolings; 0 "
        "is the network's own.",
        bounds=(0, 64),
    )
    encoder: nn.Module | None = setting(
        None, "A Flax module in place of the network's.", is_flag=False, parse=flax_module
    )
    initializer: str = setting("he", "Of the hidden layers.", choices=tuple(INITIALIZERS))
    input_noise: float = setting(0.0, "The deviation of Gaussian noise on the encoder's input.")
    masking: float = setting(
        0.0,
        "The mean share of values hidden from the encoder in training, which teaches it to do "
        "without them.",
        bounds=(0, 0.5),
    )
    dropout: float = setting(0.5, "The rate inside the encoder.", bounds=_DROPOUT_BOUNDS)
    feature_dropout: float = setting(0.5, "The rate on its last layer.", bounds=_DROPOUT_BOUNDS)
    adversarial: float = setting(
        0.0,
        "The length of a step that moves the encoder's input towards a wrong class, in training.",
    )
    augment: bool = setting(False, "Distort each image afresh, as --augmentation says.")
    augmentation: str = setting(
        "warp",
        "warp shifts, shears and bends. strokes also sharpens, thickens and thins. photo shifts, "
        "zooms and lowers the contrast.",
        choices=tuple(KINDS),
    )
    augment_strength: float = setting(1.0, "Multiplies the size of the distortions.", bounds=(0, 8))
    mirror: bool = setting(
        False, "With --augment, also mirror half of the images, but for the last fifth of training."
    )
    labelled_share: float = setting(
        0.1, "With unlabelled examples, the least share of a batch that has labels.", bounds=(0, 1)
    )
    consistency: float = setting(
        0.0,
        "The weight of the hinge on an unlabelled example, with its noise and distortions, against "
        "the class that the model guesses without them. The labelled examples' hinge has weight 1.",
        traced=True,
    )
    hat: float = setting(0.0, "The weight of an unlabelled example's hat loss.", traced=True)
    balance: float = setting(
        0.0,
        "The weight of the pull that keeps each class's share of the guesses near its share of the "
        "labels.",
        traced=True,
    )
    balance_slack: float = setting(
        0.25,
        "By how much, as a log ratio, a class's share may be off before it pulls.",
        traced=True,
    )
    guess_after: float = setting(
        0.0,
        "The share of training before guesses count. The balance also accepts the classes' shares "
        "of the guesses at that point.",
        traced=True,
        bounds=(0, 1),
    )
    ramp: float = setting(
        0.1,
        "The share of training over which --consistency, --hat and --adversarial rise from zero.",
        traced=True,
        bounds=(1e-9, 1),
    )
    normalize_contrast: bool = setting(False, "Use global and local contrast normalisation.")

    def resolved(self, data: Dataset) -> Sequence[Self]:
        strength = 1.0 if self.network == "mlp" else self.C
        papers = {
            "weight_decay": strength / len(data.examples.y),
            "prior_variance": 1 / (strength or 1),
        }
        unset: dict[str, Any] = {
            name: v for name, v in papers.items() if getattr(self, name) is None
        }
        return [dataclasses.replace(self, **unset)]

    def plan(self, data: Dataset) -> Plan:
        return Plan(data, self.preprocessing(data), (self.stage("cnn", self.cnn(data), data),))

    def cnn(self, data: Dataset) -> Cnn:
        """The encoder with a classifier."""
        return Cnn(
            encoder=self.encoder or self.networks(data)[0],
            shape=self.input_shape(data),
            classes=len(data.classes),
            input_noise=self.input_noise,
            masking=self.masking,
            adversarial=self.adversarial,
        )

    def networks(self, data: Dataset, heads: int = 1) -> Networks:
        """Those that `network` names, whose decoder has `heads` outputs for each value."""
        if self.network == COLUMNS:
            raise UserError("--network=columns is for MMVA alone. Pass --network=table.")
        sizes = Sizes(
            self.input_shape(data),
            heads,
            self.dropout,
            self.feature_dropout,
            self.width,
            self.depth,
            self.initializer,
            self.masking > 0 or data.has_missing,
        )
        return NETWORKS[self.network](sizes)

    def input_shape(self, data: Dataset) -> tuple[int, ...]:
        """Of a preprocessed example. Each of a table's categories becomes a value of its own."""
        return (sum(len(c.categories) or 1 for c in data.schema),) if data.schema else data.shape

    def preprocessing(self, data: Dataset) -> Preprocessing:
        """Scales pixels, and standardises anything else."""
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
        """Trains `model` for `epochs`, with these settings' objective and optimiser."""
        costs.check(self.cost, data.classes)
        hyper = Partial(type(self).hyper, num_examples=len(data.examples.y))
        weighted = class_weights.applied(hyper, self.class_weight, data)
        parts = name, model, CnnSettings.update_rule, weighted, self.epochs or 0, self.batch_size
        return Stage(
            *parts,
            precision=self.precision,
            augmentation=self.distortions(data),
            few_labels=FewLabels.of(data, self.labelled_share),
        )

    def distortions(self, data: Dataset) -> Augmentation | None:
        """What `augment` asks for."""
        if not self.augment:
            return None
        require_images(data.shape, "--augment")
        return Augmentation(self.augmentation, self.augment_strength, self.mirror)

    def hyper(self, done: Float[Array, ""], num_examples: int) -> Hyper:
        """The objective's values when this share of the stage is done."""
        temperature = jnp.maximum(self.coldness(done), self.final_temperature)
        variance = 1.0 if self.prior_variance is None else self.prior_variance
        decay = 0.0 if self.weight_decay is None else self.weight_decay
        margin = jnp.array(self.cost) if self.cost else self.margin
        # At first the model is no better than chance.
        trust = jnp.clip((done - self.guess_after) / self.ramp, 0, 1)
        return Hyper(
            *(self.C, margin, temperature, variance, decay, num_examples),
            consistency=trust * self.consistency,
            hat=trust * self.hat,
            balance=self.balance,
            balance_slack=self.balance_slack,
            guesses_count=done >= self.guess_after,
            attack=jnp.minimum(done / self.ramp, 1),
        )

    def coldness(self, done: Float[Array, ""]) -> Float[Array, ""]:
        """Falls from 1 to 0 over `smoothing`, which covers a cold start."""
        return jnp.where(done < self.smoothing, 1 - done / self.smoothing, 0)

    def update_rule(self, steps: int) -> optax.GradientTransformation:
        """The optimiser, with its schedule over this many steps."""
        rate = optimizers.schedule(self.schedule, self.learning_rate, steps)
        return optimizers.OPTIMIZERS[self.optimizer](rate, self.shrinkage)
