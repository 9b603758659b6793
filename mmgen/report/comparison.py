"""Figures and tables that compare the finished runs of one command. They go into the workdir."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmgen.inference import pictures
from mmgen.report.plots import plot
from mmgen.report.tables import format_setting
from mmgen.store.folder import Result, RunFolder


class Finished(NamedTuple):
    """A finished run, and the names of the settings that tell it from the others."""

    folder: RunFolder
    result: Result
    varied: tuple[str, ...]

    def label(self, without: Sequence[str] = ()) -> str:
        names = [name for name in self.varied if name not in without]
        return " ".join(f"{name}={format_setting(self.result.get(name))}" for name in names)


def side_by_side(name: str, columns: int, workdir: Path, entries: Sequence[Finished]) -> None:
    """Each run's figure called `name`. Samples are led by the data that they imitate."""
    paths = [(entry.label(), entry.folder.figures / f"{name}.png") for entry in entries]
    if name == "samples":
        paths.insert(0, ("data", entries[0].folder.figures / "data.png"))
    shown = [(caption, Image.open(path).convert("RGB")) for caption, path in paths if path.exists()]
    if len(entries) > 1 and shown:
        pictures.captioned(shown, columns).save(workdir / f"{name}.png")


def trade_off(metric: str, workdir: Path, entries: Sequence[Finished]) -> None:
    """Test error against a test `metric` as C varies, averaged over seeds."""
    if "C" not in entries[0].varied:
        return
    # A setting that a recipe derives from C, as the paper does its weight decay, makes no new line.
    values = len({entry.result["C"] for entry in entries})
    tied = [
        name
        for name in entries[0].varied
        if len({(entry.result["C"], repr(entry.result.get(name))) for entry in entries}) == values
    ]
    lines: dict[str, dict[float, list[tuple[float, float]]]] = {}
    for entry in entries:
        line = lines.setdefault(entry.label(without=(*tied, "seed")), {})
        point = entry.result[f"test_{metric}"], 100 * entry.result["test_error"]
        line.setdefault(entry.result["C"], []).append(point)
    with plot(workdir / "trade_off.png", 5 * min(len(lines), 3), 4) as figure:
        # Data ranges differ in scale, so each line has its own axes.
        panels = figure.subplots(1, len(lines), squeeze=False).flat
        for axes, (label, line) in zip(panels, lines.items(), strict=True):
            means = {C: np.mean(line[C], axis=0) for C in sorted(line)}
            axes.plot(*np.transpose(list(means.values())), "o-")
            for C, point in means.items():
                axes.annotate(f"C={C:g}", point, (4, 4), textcoords="offset points")
            axes.set(title=label, xlabel=f"test {metric.upper()}", ylabel="test error, %")
            axes.margins(0.12)
