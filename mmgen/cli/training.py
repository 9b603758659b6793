"""The `main` of every experiment that trains."""

import sys
from collections.abc import Sequence
from pathlib import Path

from mmgen.cli.flags import CommandLine
from mmgen.cli.process import command
from mmgen.report.comparison import Entry
from mmgen.report.summary import summary_table
from mmgen.report.tables import results_table
from mmgen.store.files import write_text
from mmgen.store.results import locked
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
        named = dict.fromkeys([*grid, *experiment.fast.tuned])
        varied = tuple(name for name in named if len({each[name] for each in results}) > 1)
        print(f"\n{results_table(results, [*dict.fromkeys([*experiment.fast.headline, *varied])])}")
        if done := [
            Entry(r.folder, r.folder.result or {}, varied) for r in runs if r.folder.is_done
        ]:
            _summarize(experiment, Path(how.workdir).expanduser(), done)
        if failed := [result for result in results if result["status"] == "failed"]:
            sys.exit("\n".join(f"Failed: {each['run']}: {each['failure']}." for each in failed))


def _summarize(experiment: Experiment, workdir: Path, entries: Sequence[Entry]) -> None:
    kind, results, varied = experiment.fast, [entry.result for entry in entries], entries[0].varied
    table = summary_table(results, varied, kind.tasks, kind.criterion)
    if "seed" in varied or f"by {kind.criterion}" in table:
        print(table)
    with locked(workdir):
        write_text(workdir / "summary.md", table)
        for draw in experiment.summaries:
            draw(workdir, entries)
    figures = workdir / "*" / "figures" if varied else entries[0].folder.figures
    print(f"Results: {workdir / 'results.json'}\nFigures: {figures}")
