"""Trains a model on your own data, and puts it to use.

  mmgen train --dataset=PATH --workdir=DIR [--model=cmmva|mmva|dpbn]
  mmgen predict RUN_DIR INPUT [--output=FILE.csv]
  mmgen score RUN_DIR INPUT [--output=FILE.csv]
  mmgen impute RUN_DIR INPUT --output=FILE
  mmgen sample RUN_DIR --output=FILE [--n=64] [--label=CLASS]
  mmgen report WORKDIR

mmgen COMMAND --help lists a command's flags. For a run with classes of your own, add
--import=MODULE.
"""

import sys
from collections.abc import Sequence
from importlib import import_module

import mmgen

# Each is imported only if it is called, since start-up is most of a small job's time.
_COMMANDS = {
    "train": "own_data",
    "predict": "answers",
    "score": "answers",
    "impute": "answers",
    "sample": "answers",
    "report": "answers",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the command that the first word names."""
    words = list(argv or sys.argv)[1:]
    name, *rest = words or ["--help"]
    if name in ("-h", "--help", "--helpshort", "--version"):
        return print(mmgen.__version__ if name == "--version" else __doc__)
    if name not in _COMMANDS:
        sys.exit(f"Error: mmgen has no command {name!r}. It has {', '.join(_COMMANDS)}.")
    return getattr(import_module(f"mmgen.cli.{_COMMANDS[name]}"), name)([name, *rest])
