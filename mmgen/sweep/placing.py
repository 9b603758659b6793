"""Describes each member of a sweep, and finds its folder. Nothing is written yet."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax

from mmgen.data import given
from mmgen.data.dataset import fingerprint
from mmgen.data.sources import is_path
from mmgen.errors import UserError
from mmgen.recipes.base import Plan, Settings
from mmgen.settings import declarations, plain_values
from mmgen.store import behaviour, results
from mmgen.store.description import to_json
from mmgen.store.folder import make_config
from mmgen.store.identity import Workdir
from mmgen.sweep.experiment import Experiment
from mmgen.sweep.options import RunOptions
from mmgen.sweep.run import Run


def named_values(settings: Settings) -> dict[str, Any]:
    """The settings, less those that count only through the files or the objects that they name."""
    declared, values = declarations(settings), plain_values(settings)
    return {n: v for n, v in values.items() if declared[n].is_flag and not declared[n].is_path}


def run_maker(experiment: Experiment, plan: Plan) -> Callable[[Settings, str, int], Run]:
    """A function from settings, the data's fingerprint and a share to a run of this plan.

    A model that cannot be saved, a network of the wrong shape and starting weights that do not fit
    are all refused here, before any training.
    """
    description, start = plan.description, fingerprint(jax.tree.leaves(plan.start()))
    to_json(description)
    behaviour_of: Callable[[Settings], behaviour.Behaviour] = lambda _: {}  # noqa: E731
    if description.has_user_code:
        hyper = partial(_halfway, plan.stages[-1].hyper)
        behaviour_of = behaviour.in_training(description, hyper)

    def make(settings: Settings, data_fingerprint: str, share: int) -> Run:
        selection = settings.selection()
        selection = selection._replace(
            dataset=_in_full(selection.dataset), test_dataset=_in_full(selection.test_dataset)
        )
        config = make_config(
            description,
            experiment=experiment.name,
            settings=plain_values(settings),
            selection=selection._asdict(),
            data_fingerprint=data_fingerprint,
            start=start,
            behaviour=behaviour_of(settings),
        )
        return Run(experiment, settings, config, share)

    return make


def placed(runs: Sequence[Run], options: RunOptions) -> tuple[list[Run], dict[Run, str]]:
    """The distinct runs with their folders, and why each is new if the user may not expect that."""
    if not options.workdir:
        return list({json.dumps(run.config): run for run in runs}.values()), {}
    results.refuse_if_foreign(options.folder)
    for dataset in {
        run.config["selection"][n] for run in runs for n in ("dataset", "test_dataset")
    }:
        if Path(dataset) == (options.folder / "results.csv").resolve():
            raise UserError(f"The results would overwrite {dataset}. Choose another --workdir.")
    example = runs[0].settings
    defaults = {field.name: to_json(field.default) for field in dataclasses.fields(example)}
    ignored = declarations(example).keys() - named_values(example).keys()
    workdir = Workdir(options.folder, json.loads(json.dumps(defaults)), ignored)
    notes = {run: workdir.why_new(_prefix(run.settings), run.config) for run in runs}
    distinct: dict[object, Run] = {}
    for run in runs:
        run.folder = workdir.folder_for(_prefix(run.settings), run.config)
        distinct.setdefault(run.folder, run)
    return list(distinct.values()), notes


def _in_full(dataset: str) -> str:
    """So that a report finds the data from any folder."""
    is_file = is_path(dataset) and dataset != given.NAME
    return str(Path(dataset).expanduser().resolve()) if is_file else dataset


def _halfway(hyper: Callable[[Any, Any], Any], settings: Settings) -> Any:
    return hyper(settings, jax.numpy.array(0.5))


def _prefix(settings: Settings) -> str:
    values = {name: getattr(settings, name) for name in settings.headline}
    return "-".join(v if isinstance(v, str) else f"{name}{v:g}" for name, v in values.items())
