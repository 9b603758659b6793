"""The `main` of every experiment that trains."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from mmgen.cli.cluster import Cluster, joined
from mmgen.cli.flags import CommandLine
from mmgen.cli.process import command
from mmgen.report.comparison import Finished
from mmgen.report.progress import ProgressDisplay
from mmgen.report.summary import summary_table
from mmgen.report.tables import results_table
from mmgen.store.files import write_text
from mmgen.store.results import locked
from mmgen.sweep import runner
from mmgen.sweep.experiment import Experiment, Grid
from mmgen.sweep.options import RunOptions
from mmgen.sweep.run import Run

_SWEEPS = "A comma list sweeps a setting, and several lists make a grid: --seed=0,1 --epochs=5,10."
RESUMING = "The same command resumes from the last checkpoint."


def main(experiment: Experiment, about: str | None, argv: Sequence[str] | None = None) -> None:
    """Runs an experiment as a command.

    Args:
        experiment: Each of its settings becomes a flag.
        about: The start of the help.
        argv: The command's words, if they are not `sys.argv`.
    """
    with command(RESUMING):
        train(experiment, *parse(experiment, about, argv or sys.argv))


def parse(
    experiment: Experiment, about: str | None, argv: Sequence[str]
) -> tuple[Grid, RunOptions, Cluster]:
    """What a command line asks of an experiment."""
    options = RunOptions(workdir=f"runs/{experiment.name}")
    defaults = [experiment.fast, options, Cluster()]
    line = CommandLine(f"{about}\n{_SWEEPS}", argv, defaults, experiment.paper)
    options = line.single(options)
    options = replace(options, workdir=options.workdir or ".")
    return line.grid(experiment.fast), options, line.single(Cluster())


def train(experiment: Experiment, grid: Grid, options: RunOptions, cluster: Cluster) -> None:
    """Trains, prints the results, and exits with a message if any run failed."""
    experiment.points(grid)  # Refuses a bad value before the hosts meet.
    with joined(cluster, options.folder) as hosts:
        with closing(ProgressDisplay()) as display:
            runs = runner.train(experiment, grid, options, display, hosts=hosts)
        named = dict.fromkeys([*grid, *experiment.fast.tuned])
        varied = tuple(n for n in named if len({getattr(run.settings, n) for run in runs}) > 1)
        results = [run.result for run in runs if run.share == options.share]
        print(f"\n{results_table(results, [*dict.fromkeys([*experiment.fast.headline, *varied])])}")
        with locked(options.folder):
            _summarize(experiment, options.folder, runs, varied)
        if failed := [result for result in results if result["status"] == "failed"]:
            sys.exit("\n".join(f"Failed: {each['run']}: {each['failure']}." for each in failed))


def _summarize(
    experiment: Experiment, workdir: Path, runs: Sequence[Run], varied: tuple[str, ...]
) -> None:
    """Covers the other shares' runs too, so the share that ends last leaves the whole picture."""
    entries = [
        Finished(run.folder, run.result, varied)
        for run in runs
        if run.folder and run.folder.is_done
    ]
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
