"""MMVA: an MLP VAE, pre-trained without labels, then trained jointly with a max-margin classifier.

--C=0 is the plain VAE (VA), classified by Pegasos on its frozen features.
"""

from dataclasses import replace
from functools import partial

from mmgen.cli.training import main
from mmgen.recipes import defaults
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
FAST = replace(
    PAPER,
    batch_size=500,
    schedule="linear",
    initializer="he",  # From Glorot's, steps this large switch every softplus off.
    input_noise=0.4,
    C=30.0,
    weight_decay=1e-4,
    pretrain_epochs=20,
    pretrain_learning_rate=3e-3,
    epochs=140,
    learning_rate=3e-3,
)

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
    defaults=defaults.max_margin_unless_pixels,
)

if __name__ == "__main__":
    main(EXPERIMENT, __doc__)
