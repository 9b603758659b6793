"""`mmgen train`: the experiments' trainer, with defaults that follow from the data."""

import argparse
from collections.abc import Sequence

from mmgen.cli import training
from mmgen.cli.process import command
from mmgen.errors import UserError
from mmgen.recipes import defaults
from mmgen.recipes.dpbn import DpbnSettings
from mmgen.report.progress import say
from mmgen.sweep.experiment import Experiment

_ABOUT = """Trains a model on your own data: mmgen train --dataset=PATH --workdir=DIR

--model is cmmva, the default, which is convolutional on images and dense on a table; mmva, which is
always dense; or dpbn. These are its flags. The network, the epochs, the batch size and others
follow from the data unless you set them."""

_MODELS = {
    "cmmva": Experiment("cmmva", defaults.CMMVA, None, suit=defaults.max_margin),
    "mmva": Experiment("mmva", defaults.MMVA, None, suit=defaults.max_margin),
    "dpbn": Experiment("dpbn", DpbnSettings(train_size=0), None, suit=defaults.dpbn),
}


def train(argv: Sequence[str]) -> None:
    with command(training.RESUMING):
        parser = argparse.ArgumentParser("mmgen train", add_help=False, allow_abbrev=False)
        parser.add_argument("--model", default="cmmva")
        chosen, rest = parser.parse_known_args(argv)
        if chosen.model not in _MODELS:
            raise UserError(f"--model must be one of {', '.join(_MODELS)}, not {chosen.model!r}.")
        request = training.parse(_MODELS[chosen.model], _ABOUT, rest)
        if "dataset" not in request.grid:
            raise UserError("Name your data, as --dataset=PATH: a .csv, an .npz or a folder.")
        training.train(_MODELS[chosen.model], request)
        say(f"For a page to look at: mmgen report {request.how.workdir}")
