"""CMMVA's encoder and the hinge alone, with no generative part."""

from dataclasses import replace

from experiments import mnist_cmmva
from mmgen.cli.training import main
from mmgen.recipes import defaults
from mmgen.recipes.networks import CnnSettings
from mmgen.sweep.experiment import Experiment

EXPERIMENT = Experiment(
    name="mnist_cnn",
    fast=replace(CnnSettings.like(mnist_cmmva.FAST), feature_dropout=0.5),
    paper=CnnSettings.like(mnist_cmmva.PAPER),
    defaults=defaults.max_margin_unless_pixels,
)

if __name__ == "__main__":
    main(EXPERIMENT, __doc__)
