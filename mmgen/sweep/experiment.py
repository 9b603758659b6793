"""An experiment: its recipes, and what it draws. `members` expands it into a grid."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmgen.recipes.base import Settings
from mmgen.report import run_figures
from mmgen.report.comparison import Entry
from mmgen.settings import validated


@dataclass(frozen=True)
class Experiment:
    """The two recipes of an experiment, and what it draws.

    Attributes:
        figures: Each draws one run, into its folder.
        summaries: Each compares the runs of one command, in the workdir.
    """

    name: str
    fast: Settings
    paper: Settings
    figures: tuple[run_figures.RunFigure, ...] = run_figures.STANDARD
    summaries: tuple[Callable[[Path, Sequence[Entry]], None], ...] = ()

    def members(self, grid: Mapping[str, Sequence[Any]]) -> list[Settings]:
        """Every combination of the values in `grid`, each on top of its recipe."""
        members = []
        for values in itertools.product(*grid.values()):
            chosen = dict(zip(grid, values, strict=True))
            recipe = self.paper if chosen.get("recipe") == "paper" else self.fast
            members.append(validated(dataclasses.replace(recipe, **chosen)))
        return members
