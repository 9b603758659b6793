"""MMVA: an MLP VAE, trained jointly with a max-margin classifier.

--C=0 is the plain VAE (VA), classified by Pegasos on its frozen features.
"""

from dataclasses import replace
from functools import partial

from mmgen.cli.training import main
from mmgen.data.dataset import Dataset
from mmgen.recipes import defaults
from mmgen.recipes.base import Settings
from mmgen.recipes.max_margin import MaxMarginSettings
from mmgen.report import run_figures
from mmgen.report.comparison import side_by_side, trade_off
from mmgen.sweep.experiment import Experiment

PAPER = MaxMarginSettings(
    network="mlp",
    binarize=True,
    dropout=0.0,
    feature_dropout=0.0,
    validation_share=1 / 6,
    C=15.0,
    margin=3.0,
    weight_decay=None,
    initializer="glorot",
    batch_size=1000,
    schedule="constant",
    pretrain_epochs=3000,
    pretrain_learning_rate=3e-4,
    epochs=1200,
    learning_rate=3e-5,
)
FAST = MaxMarginSettings(
    network="mlp",
    dropout=0.0,
    feature_dropout=0.0,
    input_noise=0.25,
    adversarial=1.5,
    C=300.0,
    margin=3.0,
    smoothing=1.0,
    optimizer="deflated",
    shrinkage=0.05,
    batch_size=500,
    epochs=70,
    learning_rate=1e-2,
)
# With C = 0, only the noise draws the features towards what a class has in common.
PLAIN_VAE = replace(FAST, input_noise=0.35, shrinkage=0.1, epochs=50)


def suited(settings: MaxMarginSettings, data: Dataset, chosen: defaults.Chosen) -> Settings:
    """The recipe for this data, and for this C."""
    is_plain = settings is FAST and chosen.get("C") == 0
    return defaults.max_margin_unless_pixels(PLAIN_VAE if is_plain else settings, data, chosen)


EXPERIMENT = Experiment(
    name="mnist_mmva",
    fast=FAST,
    paper=PAPER,
    figures=(*run_figures.STANDARD, run_figures.embedding),
    summaries=(
        partial(trade_off, "elbo"),
        partial(side_by_side, "samples", 4),
        partial(side_by_side, "embedding", 3),
    ),
    defaults=suited,
)

if __name__ == "__main__":
    main(EXPERIMENT, __doc__)
