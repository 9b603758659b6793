"""Runs a sweep: decides what is left to do, and which members train together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

import jax

from mmgen.data.sources import load_dataset
from mmgen.recipes.base import Settings
from mmgen.report.progress import say
from mmgen.settings import setting, validated
from mmgen.store import checkpoints, results
from mmgen.sweep.experiment import Experiment
from mmgen.sweep.group import CompiledPlan, train_group
from mmgen.sweep.run import Run
from mmgen.training import devices

T = TypeVar("T")

_ACCELERATOR_GROUP = 8


@dataclass(frozen=True, kw_only=True)
class Operation:
    """Where and how a command works. None of it affects a result beyond rounding."""

    workdir: str = setting("", "Where runs and results go.")
    data_dir: str = setting("", "Holds built-in data sets; else $MMGEN_DATA_DIR, else your cache.")
    checkpoint_seconds: float = setting(30.0, "The time between checkpoints.")
    members_per_group: int = setting(
        0, "How many runs of a sweep train together; 0 is one on a CPU and eight on accelerators."
    )


def run_sweep(experiment: Experiment, members: Sequence[Settings], how: Operation) -> list[Run]:
    """Trains every member that is not done. Each run that comes back has a result."""
    workdir = Path(how.workdir).expanduser()
    load = lru_cache(maxsize=1)(partial(load_dataset, data_dir=how.data_dir))
    by_folder = {}
    for member in members:
        data = load(member.selection())
        for settings in member.resolved(data):
            run = Run.of(experiment, validated(settings), data, workdir)
            by_folder[run.folder] = run
    runs = list(by_folder.values())

    for run in runs:
        if run.folder.is_done:
            say(f"Reusing the finished run {run.folder.path}. A new --tag trains it afresh.")
    pending = [run for run in runs if not run.folder.is_done]
    size = how.members_per_group or (1 if devices.on_cpu() else _ACCELERATOR_GROUP)
    for alike in _grouped(pending, lambda run: jax.tree.structure(run.settings)):
        settings = alike[0].settings
        compiled = CompiledPlan(settings.plan(load(settings.selection())))
        for first in range(0, len(alike), size):
            _claim_and_train(compiled, alike[first : first + size], how)
            results.gather(workdir)
    results.gather(workdir)
    return runs


def _claim_and_train(compiled: CompiledPlan, runs: Sequence[Run], how: Operation) -> None:
    with ExitStack() as locks:
        for run in runs:
            locks.enter_context(run.folder.claimed())
        # Another command may have finished some of them since this one looked.
        runs = [run for run in runs if not run.folder.is_done]
        saved = {run.folder: checkpoints.restore(run.folder.checkpoints) for run in runs}
        for group in _grouped(runs, lambda run: (c := saved[run.folder]) and c.position):
            for run in group:
                run.write_config(compiled.plan)
                say(f"{'Resuming' if saved[run.folder] else 'Training'} {run.folder.path}")
            resumed = [checkpoint for run in group if (checkpoint := saved[run.folder])]
            train_group(compiled, group, resumed, how.checkpoint_seconds)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
