"""The `main` of every experiment that trains."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmgen.cli.cluster import Cluster, joined
from mmgen.cli.flags import CommandLine
from mmgen.cli.process import command
from mmgen.errors import UserError
from mmgen.report.comparison import Entry
from mmgen.report.summary import summary_table
from mmgen.report.tables import results_table
from mmgen.store.files import write_text
from mmgen.store.results import locked
from mmgen.sweep.experiment import Experiment
from mmgen.sweep.operation import Operation
from mmgen.sweep.run import Run
from mmgen.sweep.runner import run_sweep

_SWEEPS = "A comma list sweeps a setting, and several lists make a grid: --seed=0,1 --epochs=5,10."
RESUMING = "The same command resumes from the last checkpoint."


class Request(NamedTuple):
    """What a command line asks of an experiment."""

    grid: dict[str, list[Any]]
    how: Operation
    cluster: Cluster


def parse(experiment: Experiment, about: str | None, argv: Sequence[str]) -> Request:
    how = Operation(workdir=f"runs/{experiment.name}")
    defaults = [experiment.fast, how, Cluster()]
    line = CommandLine(f"{about}\n{_SWEEPS}", argv, defaults, experiment.paper)
    return Request(line.grid(experiment.fast), line.single(how), line.single(Cluster()))


def main(experiment: Experiment, about: str | None, argv: Sequence[str] | None = None) -> None:
    with command(RESUMING):
        train(experiment, parse(experiment, about, argv or sys.argv))


def train(experiment: Experiment, request: Request) -> None:
    grid, how, cluster = request
    members = experiment.members(grid)
    for dataset in grid.get("dataset", ()):
        if Path(dataset).expanduser().resolve() == (how.folder / "results.csv").resolve():
            raise UserError(f"The results would overwrite {dataset}. Choose another --workdir.")
    with joined(cluster, how.folder) as hosts:
        own, runs = run_sweep(experiment, members, how, hosts)
        named = dict.fromkeys([*grid, *experiment.fast.tuned])
        varied = tuple(n for n in named if len({getattr(run.settings, n) for run in runs}) > 1)
        results = [run.result for run in own]
        print(f"\n{results_table(results, [*dict.fromkeys([*experiment.fast.headline, *varied])])}")
        with locked(how.folder):
            _summarize(experiment, how.folder, runs, varied)
        if failed := [result for result in results if result["status"] == "failed"]:
            sys.exit("\n".join(f"Failed: {each['run']}: {each['failure']}." for each in failed))


def _summarize(
    experiment: Experiment, workdir: Path, runs: Sequence[Run], varied: tuple[str, ...]
) -> None:
    """Covers the other shares' runs too, so the share that ends last leaves the whole picture."""
    entries = [Entry(run.folder, run.result, varied) for run in runs if run.folder.is_done]
    if not entries:
        return
    kind = experiment.fast
    table = summary_table([entry.result for entry in entries], varied, kind.tasks, kind.criterion)
    if "seed" in varied or f"by {kind.criterion}" in table:
        print(table)
    if set(varied) - {"seed", *kind.tasks} and kind.criterion not in entries[0].result:
        print("To have the best setting picked, hold out data with --validation_share=0.1.")
    write_text(workdir / "summary.md", table)
    for draw in experiment.summaries:
        draw(workdir, entries)
    figures = workdir / "*" / "figures" if varied else entries[0].folder.figures
    print(f"Results: {workdir / 'results.json'}\nFigures: {figures}")
