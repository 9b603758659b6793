"""MMVA and CMMVA: optional pre-training, joint training, and Pegasos if C is zero."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float

from mmgen.data.dataset import Dataset
from mmgen.data.preprocessing import ContrastNormalized, Pixels, Standardized
from mmgen.errors import UserError
from mmgen.losses.gaussian import Estimator
from mmgen.models.classifier import Hyper
from mmgen.models.cnn import Cnn
from mmgen.models.likelihoods import Bernoulli, Gaussian, Likelihood
from mmgen.models.max_margin import MaxMarginVae
from mmgen.protocol import Params
from mmgen.recipes.base import Plan
from mmgen.recipes.frozen_features import fit_classifier
from mmgen.recipes.networks import CnnSettings
from mmgen.settings import setting, settings_class
from mmgen.store import weights
from mmgen.store.folder import RunFolder
from mmgen.training.stage import Stage, carry_over

_LEAST_VARIANCE = 0.05  # Or a column that is mostly one value has an unbounded likelihood.
_VAE_PARTS = ("encoder", "posterior", "decoder")


@settings_class
class MaxMarginSettings(CnnSettings):
    headline: ClassVar[tuple[str, ...]] = ("C", "seed")

    C: float = setting(
        1000.0, "The weight of the hinge. 0 is a plain VAE, classified by Pegasos.", traced=True
    )
    C_start: float = setting(
        1.0,
        "The hinge's weight starts at this share of C, and rises geometrically over --smoothing.",
        traced=True,
        bounds=(1e-9, 1),
    )
    classifier_dropout: float = setting(
        0.0,
        "The rate on the hidden features or E[z] as the classifier reads them.",
        bounds=(0, 0.99),
    )
    latents: int = setting(50, "The size of z.", bounds=(1, 2**16))
    binarize: bool = setting(False, "Draw binary pixels afresh for each batch.")
    features: str = setting(
        "hidden",
        "What the classifier reads: hidden layers, E[z], or the mean of the draws of z.",
        choices=("hidden", "mean", "samples"),
    )
    num_samples: int = setting(1, "Draws of z per example.", bounds=(1, 1024))
    estimator: str = setting("reparameterized", "Of gradients.", choices=get_args(Estimator))
    analytic_kl: bool = setting(True, "False estimates the KL from the draws.")
    pretrain: str = setting(
        "vae", "What is trained first, for --pretrain_epochs.", choices=("vae", "cnn")
    )
    pretrain_epochs: int = setting(0, "0 starts from scratch.", bounds=(0, 10**6))
    pretrain_learning_rate: float = setting(1e-3, "Its peak step size.", traced=True)
    init_from: str = setting(
        "", "Start from this run folder or .npz of weights instead of pre-training.", is_path=True
    )
    pegasos_steps: int = setting(200_000, "Used when C is 0.", bounds=(1, 10**8))

    def resolved(self, data: Dataset) -> Sequence[Self]:
        # With C = 0 no label may reach the networks.
        skips = self.init_from or (self.pretrain == "cnn" and self.C == 0)
        own = replace(self, pretrain_epochs=0) if skips else self
        return CnnSettings.resolved(own, data)

    def start(self) -> Params:
        if not self.init_from:
            return {}
        path = Path(self.init_from).expanduser()
        params = weights.read(path) if path.is_file() else RunFolder.find(path).read_model()[1]
        if not (parts := {name: params[name] for name in _VAE_PARTS if name in params}):
            raise UserError(
                f"--init_from={path} holds no encoder or decoder. Name a VAE's weights."
            )
        return parts

    def plan(self, data: Dataset) -> Plan:
        model = self.vae(data)
        start = partial(_fitting_start, self, model)
        joint = self.stage("max-margin", model, data)
        if self.init_from or (self.pretrain_epochs and self.pretrain == "vae"):
            joint = replace(joint, hand_over=_with_zero_classifier)
        stages = (*self.pretraining(data), joint)
        return Plan(data, self.preprocessing(data), stages, fit_classifier, start)

    def vae(self, data: Dataset) -> MaxMarginVae:
        preprocessing = self.preprocessing(data)
        if self.binarize and not isinstance(preprocessing, Pixels):
            raise UserError("--binarize needs plain pixels, which these values are not.")
        likelihoods: dict[type, Likelihood] = {
            Pixels: Bernoulli(),
            ContrastNormalized: Gaussian(),
            Standardized: Gaussian(_LEAST_VARIANCE),
        }
        likelihood = likelihoods[type(preprocessing)]
        estimator: Any = self.estimator
        return MaxMarginVae(
            architecture=self.architecture(data, self.latents, likelihood.heads),
            likelihood=likelihood,
            classes=len(data.classes),
            feature_source=self.features,
            estimator=estimator,
            num_samples=self.num_samples,
            analytic_kl=self.analytic_kl,
            binarize=self.binarize,
            initializer=self.initializer,
            classifier_dropout=self.classifier_dropout,
        )

    def pretraining(self, data: Dataset) -> tuple[Stage, ...]:
        if not self.pretrain_epochs:
            return ()
        model: Cnn | MaxMarginVae = self.vae(data)
        if self.pretrain == "cnn":
            without_dropout = replace(self, dropout=0.0, feature_dropout=0.0).architecture(data)
            model = Cnn(without_dropout, len(data.classes), self.initializer)
        stage = Stage(
            name=self.pretrain,
            model=model,
            optimizer=_pretraining_rule,
            hyper=partial(_pretraining_hyper, num_examples=len(data.train.y)),
            epochs=self.pretrain_epochs,
            batch_size=self.batch_size,
            classifies=self.pretrain == "cnn",
            precision=self.precision,
            augments=self.augment,
        )
        return (stage,)

    def hyper(self, done: Float[Array, ""], num_examples: int) -> Hyper:
        hyper = CnnSettings.hyper(self, done, num_examples)
        # Only a cold start collapses, so features that are already trained get the exact hinge.
        is_warm = (self.pretrain_epochs or self.init_from) and self.features == "hidden"
        C = self.C * self.C_start**hyper.temperature
        return hyper._replace(C=C, temperature=0.0 if is_warm else hyper.temperature)


def _pretraining_rule(settings: MaxMarginSettings, steps: int) -> optax.GradientTransformation:
    return replace(settings, learning_rate=settings.pretrain_learning_rate).update_rule(steps)


def _pretraining_hyper(settings: MaxMarginSettings, done: Array, num_examples: int) -> Hyper:
    hyper = CnnSettings.hyper(settings, done, num_examples)
    return hyper if settings.pretrain == "cnn" else hyper._replace(C=0.0)


def _with_zero_classifier(fresh: Params, previous: Params) -> Params:
    return carry_over(fresh, previous) | {"classifier": optax.tree.zeros_like(fresh["classifier"])}


def _fitting_start(settings: MaxMarginSettings, model: MaxMarginVae) -> Params:
    start, origin = settings.start(), settings.init_from
    if not start:
        return start
    example = jnp.zeros((1, *model.architecture.shape))
    fresh = jax.eval_shape(model.init, jax.random.key(0), example)
    given, wanted = (
        {name: leaf.shape for name, leaf in flatten_dict(params, sep="/").items()}
        for params in (start, {part: fresh[part] for part in start})
    )
    for name in sorted(given.keys() | wanted.keys()):
        if given.get(name) != wanted.get(name):
            raise UserError(
                f"--init_from={origin} does not fit this network: its {name} is "
                f"{given.get(name, 'absent')}, and the network's is {wanted.get(name, 'absent')}. "
                "Use the same --network, --latents and image size."
            )
    return start
