"""An experiment: its recipes, and what it draws. `members` expands it into a grid."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmgen.data.dataset import Dataset
from mmgen.data.splits import Selection
from mmgen.errors import UserError
from mmgen.recipes import defaults
from mmgen.recipes.base import Settings
from mmgen.report import run_figures
from mmgen.report.comparison import Entry
from mmgen.settings import validated


class Member(NamedTuple):
    """One point of a grid: a recipe, and the values that the user chose."""

    recipe: Settings
    chosen: dict[str, Any]
    suit: Callable[[Any, Dataset], Settings]

    def selection(self) -> Selection:
        return self._over(self.recipe).selection()

    def resolved(self, data: Dataset) -> list[Settings]:
        """With nothing left unset: several, if validation is to choose."""
        return [validated(each) for each in self._over(self.suit(self.recipe, data)).resolved(data)]

    def _over(self, recipe: Settings) -> Settings:
        return validated(dataclasses.replace(recipe, **self.chosen))


@dataclass(frozen=True)
class Experiment:
    """The two recipes of an experiment, and what it draws.

    Attributes:
        figures: Each draws one run, into its folder.
        summaries: Each compares the runs of one command, in the workdir.
        suit: Fits a recipe to the data, before the user's own values go on top.
    """

    name: str
    fast: Settings
    paper: Settings | None
    figures: tuple[run_figures.RunFigure, ...] = run_figures.STANDARD
    summaries: tuple[Callable[[Path, Sequence[Entry]], None], ...] = ()
    suit: Callable[[Any, Dataset], Settings] = defaults.unless_pixels

    def members(self, grid: Mapping[str, Sequence[Any]]) -> list[Member]:
        """Every combination of the values in `grid`."""
        members = []
        for values in itertools.product(*grid.values()):
            chosen = dict(zip(grid, values, strict=True))
            recipe = self.paper if chosen.get("recipe") == "paper" else self.fast
            if recipe is None:
                raise UserError("Only the experiments have a --recipe=paper. Leave it out.")
            members.append(Member(recipe, chosen, self.suit))
            members[-1].selection()  # Refuses a bad value before any data is read.
        return members
