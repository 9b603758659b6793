"""The `main` of every experiment that trains."""

import sys
from collections.abc import Sequence
from pathlib import Path

from mmgen.cli.flags import CommandLine
from mmgen.cli.process import command
from mmgen.report.comparison import Entry
from mmgen.report.tables import results_table
from mmgen.sweep.experiment import Experiment
from mmgen.sweep.runner import Operation, run_sweep

_SWEEPS = "A comma list sweeps a setting, and several lists make a grid: --seed=0,1 --epochs=5,10."


def main(experiment: Experiment, about: str | None, argv: Sequence[str] | None = None) -> None:
    with command():
        how = Operation(workdir=f"runs/{experiment.name}")
        line = CommandLine(
            f"{about}\n{_SWEEPS}", argv or sys.argv, [experiment.fast, how], experiment.paper
        )
        grid, how = line.grid(experiment.fast), line.single(how)
        runs = run_sweep(experiment, experiment.members(grid), how)

        results = [run.folder.result or {} for run in runs]
        swept = [name for name, values in grid.items() if len(set(values)) > 1]
        tuned = [n for n in experiment.fast.tuned if len({each[n] for each in results}) > 1]
        varied = tuple(dict.fromkeys([*swept, *tuned]))
        print(f"\n{results_table(results, [*dict.fromkeys([*experiment.fast.headline, *varied])])}")

        workdir = Path(how.workdir).expanduser()
        entries = [
            Entry(run.folder, result, varied)
            for run, result in zip(runs, results, strict=True)
            if run.folder.is_done
        ]
        if entries:
            for summarize in experiment.summaries:
                summarize(workdir, entries)
            figures = entries[0].folder.figures if len(runs) == 1 else workdir / "*" / "figures"
            print(f"Results: {workdir / 'results.json'}\nFigures: {figures}")
        if failed := [result for result in results if result["status"] == "failed"]:
            sys.exit("\n".join(f"Failed: {each['run']}: {each['failure']}." for each in failed))
