"""The command that a launch runs, checked before anything starts."""

import hashlib
import importlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmgen.cli.cluster import Cluster
from mmgen.cli.training import parse
from mmgen.errors import UserError
from mmgen.settings import declarations
from mmgen.sweep.experiment import Experiment
from mmgen.sweep.options import RunOptions


class Job(NamedTuple):
    """An experiment's module and the user's flags, which are passed on as they were typed.

    Attributes:
        members: How many the flags expand into.
        paths: Each flag whose values name files or folders, with those values.
    """

    module: str
    flags: tuple[str, ...]
    workdir: Path
    members: int
    paths: dict[str, list[str]]
    how: RunOptions

    @classmethod
    def of(cls, words: Sequence[str], workdir: str) -> "Job":
        if not words:
            raise UserError(
                "Put an experiment after --, as in: -- experiments.mnist_cmmva --C=0,10"
            )
        module, *flags = words
        experiment = _experiment(module)
        grid, how, cluster = parse(experiment, module, words)
        if how.num_shares > 1 or cluster != Cluster():
            raise UserError("The launcher deals out shares and joins hosts. Leave those flags out.")
        paths = {
            name: list(grid[name]) for name in grid if declarations(experiment.fast)[name].is_path
        }
        folder = Path(workdir).expanduser() if workdir else how.folder
        return cls(module, tuple(flags), folder.resolve(), len(experiment.points(grid)), paths, how)

    def command(self, python: str, **flags: object) -> list[str]:
        """`flags` come last, so they override the user's."""
        added = {"workdir": self.workdir} | flags
        return [python, "-m", self.module, *self.flags, *(f"--{k}={v}" for k, v in added.items())]


def logs(workdir: Path) -> Path:
    return workdir / "logs"


def label(path: Path) -> str:
    """What a workdir or a file is called on a cluster. It needs no quoting."""
    return f"mmgen-{hashlib.sha256(bytes(path)).hexdigest()[:8]}"


def shown(command: Sequence[str], environment: dict[str, str] | None = None) -> str:
    """As a shell would take it."""
    variables = (f"{name}={shlex.quote(value)} " for name, value in (environment or {}).items())
    return "".join(variables) + shlex.join(command)


def _experiment(module: str) -> Experiment:
    try:
        experiment = importlib.import_module(module).EXPERIMENT
    except (ModuleNotFoundError, AttributeError, TypeError, ValueError) as error:
        raise UserError(
            f"{module} is not an experiment that trains ({error}). Name a module that has an "
            "EXPERIMENT, such as experiments.mnist_cmmva."
        ) from error
    return experiment
