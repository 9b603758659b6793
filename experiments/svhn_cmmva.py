"""CMMVA on SVHN: contrast normalisation, a Gaussian decoder, and an encoder pre-trained as a CNN.

--C=0 is the plain VAE (CVA), classified by Pegasos on its frozen features.
"""

from dataclasses import replace
from functools import partial

from mmgen.cli.training import main
from mmgen.recipes import defaults
from mmgen.recipes.max_margin import MaxMarginSettings
from mmgen.report.comparison import side_by_side, trade_off
from mmgen.sweep.experiment import Experiment

PAPER = MaxMarginSettings(
    dataset="svhn_cropped",
    extra=True,
    validation_size=6000,
    network="svhn_convnet",
    normalize_contrast=True,
    latents=256,
    dropout=0.3,
    feature_dropout=0.0,
    C=10_000.0,
    margin=10.0,
    weight_decay=2e-6,
    initializer="glorot",
    pretrain="cnn",
    pretrain_epochs=10,
    epochs=80,
    batch_size=500,
    schedule="paper_svhn",
)
FAST = replace(
    PAPER,
    extra=False,
    validation_size=None,
    initializer="he",
    optimizer="muon",
    shrinkage=0.05,
    dropout=0.25,
    pretrain_epochs=5,
    epochs=20,
    batch_size=100,
    schedule="linear",
)

EXPERIMENT = Experiment(
    name="svhn_cmmva",
    fast=FAST,
    paper=PAPER,
    summaries=(partial(trade_off, "elbo"), partial(side_by_side, "samples", 4)),
    defaults=defaults.max_margin_unless_pixels,
)

if __name__ == "__main__":
    main(EXPERIMENT, __doc__)
