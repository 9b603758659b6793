"""VA + class-conditional VA: Kingma et al.'s M1 + M2, trained on every label."""

from dataclasses import replace

from experiments import mnist_mmva
from mmgen.cli.training import main
from mmgen.recipes import defaults
from mmgen.recipes.conditional_va import ConditionalVaSettings
from mmgen.sweep.experiment import Experiment

PAPER = replace(ConditionalVaSettings.like(mnist_mmva.PAPER), C=1.0, learning_rate=3e-4)
# q(y|u) does better on this VAE's latents than on those of the one that suits Pegasos.
FAST = replace(
    PAPER,
    batch_size=500,
    schedule="linear",
    initializer="he",  # From Glorot's, steps this large switch every softplus off.
    weight_decay=1e-5,
    pretrain_epochs=100,
    pretrain_learning_rate=3e-3,
    C=30.0,
    epochs=60,
    learning_rate=1e-2,
)

EXPERIMENT = Experiment(
    name="mnist_conditional_va",
    fast=FAST,
    paper=PAPER,
    defaults=defaults.max_margin_unless_pixels,
)

if __name__ == "__main__":
    main(EXPERIMENT, __doc__)
