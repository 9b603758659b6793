"""A linear SVM as an experiment of its own, with flags, sweeps and checkpoints."""

from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jax import Array

from mmgen import losses
from mmgen.cli.training import main
from mmgen.data.dataset import Dataset
from mmgen.data.scaling import standardized
from mmgen.protocol import Batch, Keys, Metrics, Params
from mmgen.recipes.base import Plan, Settings
from mmgen.report.run_figures import curves
from mmgen.settings import setting, settings_class
from mmgen.sweep.experiment import Experiment
from mmgen.training.stage import Stage


@dataclass(frozen=True)
class Svm:
    classes: int
    cpu_batch: int = 1000

    def init(self, key: Array, x: Array) -> Params:
        return {"kernel": jnp.zeros((x[0].size, self.classes))}

    def scores(self, params: Params, x: Array) -> Array:
        return x.reshape(x.shape[0], -1) @ params["kernel"]

    def loss(self, params: Params, batch: Batch, keys: Keys, hyper: Array) -> tuple[Array, Metrics]:
        hinge = losses.hinge_loss(self.scores(params, batch.x), batch.y)
        return hinge, self.evaluate(params, batch, keys)

    def penalty(self, params: Params, hyper: Array) -> Array:
        return jnp.sum(params["kernel"] ** 2) / (2 * hyper)

    def evaluate(self, params: Params, batch: Batch, keys: Keys) -> Metrics:
        return {"error": 1.0 * (self.scores(params, batch.x).argmax(-1) != batch.y)}


@settings_class
class SvmSettings(Settings):
    C: float = setting(100.0, "The inverse of the regulariser.", traced=True, bounds=(1e-9, 1e9))

    def plan(self, data: Dataset) -> Plan:
        stage = Stage(
            name="svm",
            model=Svm(len(data.classes)),
            optimizer=lambda settings, steps: optax.adam(settings.learning_rate),
            hyper=lambda settings, done: settings.C,
            epochs=self.epochs or 0,
            batch_size=self.batch_size,
        )
        return Plan(data, standardized(data), (stage,))


EXPERIMENT = Experiment("svm", fast=SvmSettings(epochs=10), paper=None, figures=(curves,))

if __name__ == "__main__":
    main(EXPERIMENT, __doc__)
