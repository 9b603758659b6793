"""The encoder and the hinge alone: a baseline, and a way to pre-train CMMVA's encoder."""

from dataclasses import dataclass

import jax
from jaxtyping import Array, Float, Key

from mmgen.models import classifier
from mmgen.models.likelihoods import Inputs
from mmgen.nets.architecture import Architecture
from mmgen.nets.modules import INITIALIZERS, Encoder, apply
from mmgen.protocol import Batch, Keys, Metrics, Params


@dataclass(frozen=True)
class Cnn:
    architecture: Architecture
    classes: int
    initializer: str = "he"

    @property
    def cpu_batch(self) -> int:
        return self.architecture.cpu_batch

    @property
    def does_without_values(self) -> bool:
        return self.architecture.masking > 0

    def init(self, key: Key[Array, ""], x: Inputs) -> Params:
        encoder_key, classifier_key = jax.random.split(key)
        encoder = Encoder(self.architecture, INITIALIZERS[self.initializer])
        (features, _), variables = encoder.init_with_output(encoder_key, x[:1])
        return {
            "encoder": variables["params"],
            "classifier": classifier.init(classifier_key, features.shape[-1], self.classes),
        }

    def loss(
        self, params: Params, batch: Batch, keys: Keys, hyper: classifier.Hyper
    ) -> tuple[Float[Array, " batch"], Metrics]:
        scores = classifier.scores(params, self.features(params, batch.x, keys))
        hinge = classifier.hinge(scores, batch.y, hyper)
        return hyper.C * hinge, {"hinge": hinge, "error": classifier.error(scores, batch.y)}

    def penalty(self, params: Params, hyper: classifier.Hyper) -> Float[Array, ""]:
        return classifier.penalty(params, hyper)

    def evaluate(self, params: Params, batch: Batch, keys: Keys) -> Metrics:
        return {"error": classifier.error(self.scores(params, batch.x), batch.y)}

    def features(
        self, params: Params, x: Inputs, dropout_keys: Keys | None = None
    ) -> Float[Array, "batch features"]:
        return apply(Encoder(self.architecture), params["encoder"], x, dropout_keys)[0]

    def scores(self, params: Params, x: Inputs) -> Float[Array, "batch classes"]:
        return classifier.scores(params, self.features(params, x))
