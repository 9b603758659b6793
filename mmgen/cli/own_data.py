"""`mmgen train`: the experiments' trainer, with defaults that follow from the data."""

import argparse
from collections.abc import Sequence

from mmgen.cli import training
from mmgen.cli.process import command
from mmgen.errors import UserError
from mmgen.report.progress import say
from mmgen.sweep.experiment import MODELS

_ABOUT = """Trains a model on your own data: mmgen train --dataset=PATH --workdir=DIR

--model is cmmva, the default, which is convolutional on images and dense on a table; mmva, which is
always dense; or dpbn. These are its flags. The network, the epochs, the batch size and others
follow from the data unless you set them."""


def train(argv: Sequence[str]) -> None:
    """Runs the command with these words."""
    with command(training.RESUMING):
        parser = argparse.ArgumentParser("mmgen train", add_help=False, allow_abbrev=False)
        parser.add_argument("--model", default="cmmva")
        chosen, rest = parser.parse_known_args(argv)
        if chosen.model not in MODELS:
            raise UserError(f"--model must be one of {', '.join(MODELS)}, not {chosen.model!r}.")
        grid, options, cluster = training.parse(MODELS[chosen.model], _ABOUT, rest)
        if "dataset" not in grid:
            raise UserError("Name your data, as --dataset=PATH: a table, an .npz or a folder.")
        training.train(MODELS[chosen.model], grid, options, cluster)
        say(f"For a page to look at: mmgen report {options.workdir}")
