"""Training from Python: `mmgen.fit` and `mmgen.fit_grid`."""

import difflib
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, get_origin

import numpy as np

from mmgen import machine
from mmgen.data import given
from mmgen.data.dataset import Dataset
from mmgen.data.splits import Selection, select
from mmgen.errors import UserError
from mmgen.inference.trained import TrainedModel
from mmgen.keywords import as_keywords, in_keywords
from mmgen.records import Record
from mmgen.report.progress import ProgressDisplay
from mmgen.settings import declarations, plain_values, validated, value_types
from mmgen.sweep import runner
from mmgen.sweep.experiment import MODELS, Experiment
from mmgen.sweep.options import RunOptions
from mmgen.sweep.run import Run

Callback = Callable[[dict[str, Any]], object]


def fit(
    model: str | Experiment,
    /,
    x: Any = None,
    y: Any = None,
    *,
    validation: Any = None,
    test: Any = None,
    sample_weight: Any = None,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> TrainedModel:
    """Trains one model.

    Args:
        model: "cmmva", "mmva" or "dpbn", as in `mmgen train --model`, or an `Experiment`.
        x: An array with an example in each row, a DataFrame, or whatever `--dataset` takes. An
            array or a DataFrame is trained on whole, unless `test_share` holds some of it out.
        y: The labels, or the name of their column. Without it, they are in a table's column
            `label`, and an array or a DataFrame with no such column has no classes.
        validation: `(x, y)` to measure during training, and to calibrate probabilities on.
        test: `(x, y)` to measure at the end.
        sample_weight: How much each example counts in training.
        callback: Gets each record of `history` as it is logged, which is after every epoch, and
            stops training by returning True.
        progress: Whether to show a progress bar.
        **settings: Any flag of the command, such as `C`, `epochs` or `patience`. `encoder` and
            `decoder` take Flax modules. With a `workdir`, the run is checkpointed there, and the
            same call resumes or reuses it. Without one, nothing is written.

    Returns:
        The trained model, with its `settings`, `metrics` and `history`.

    Raises:
        UserError: A ValueError that names the cause, for bad data, settings or networks.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> model = fit("mmva", x, y, epochs=50, progress=False)
    >>> print(model.predict(x[:3]))
    [0 0 0]
    """
    grid = {name: [value] for name, value in settings.items()}
    with in_keywords():
        runs = _train(model, (x, y, validation, test), sample_weight, callback, progress, grid)
        # A baseline may try several weight decays, among which validation chooses.
        return min(runs, key=lambda run: run.result.get(run.settings.criterion, np.inf)).model


def fit_grid(
    model: str | Experiment,
    /,
    x: Any = None,
    y: Any = None,
    *,
    validation: Any = None,
    test: Any = None,
    sample_weight: Any = None,
    callback: Callback | None = None,
    progress: bool = True,
    **settings: Any,
) -> list[TrainedModel]:
    """Trains a model for every combination of the settings that are given as lists.

    The arguments are those of `fit`. Models that differ only in numbers such as `C`, the learning
    rate or the seed compile once. A callback's records also hold the values that are swept, and it
    stops only the model that a record is about.

    Returns:
        The models in the grid's order, with the last setting varying fastest. One that turned
        non-finite is left out with a warning, unless all did.
    """
    with in_keywords():
        kinds = value_types(_experiment(model).fast)
        grid = {
            name: list(value) if _is_sweep(name, kinds.get(name, tuple[()]), value) else [value]
            for name, value in settings.items()
        }
        if empty := [name for name, values in grid.items() if not values]:
            raise UserError(f"--{empty[0]} is an empty list. Give it at least one value.")
        runs = _train(model, (x, y, validation, test), sample_weight, callback, progress, grid)
        done = [run for run in runs if run.result["status"] == "done"] or runs
        for run in (run for run in runs if run not in done):
            swept = _swept(grid, run.settings)
            warnings.warn(f"Left out {swept}: {run.result['failure']}.", stacklevel=2)
        return [run.model for run in done]


def _train(
    model: str | Experiment,
    data: tuple[Any, Any, Any, Any],
    sample_weight: Any,
    callback: Callback | None,
    progress: bool,
    grid: dict[str, list[Any]],
) -> list[Run]:
    experiment, load, (x, y, validation, test) = _experiment(model), None, data
    chosen = {name: grid.pop(name)[0] for name in declarations(RunOptions) if name in grid}
    options = validated(replace(RunOptions(), **{n: v for n, v in chosen.items() if v is not None}))
    known = [*declarations(experiment.fast), *declarations(RunOptions)]
    for name in grid.keys() - known:
        hint = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, known, 1))
        raise UserError(f"{experiment.name} has no setting called {name}.{hint}")

    if x is None or isinstance(x, str | os.PathLike):
        if any(a is not None for a in (validation, test, sample_weight)) or not isinstance(
            y, str | None
        ):
            raise UserError(
                "With a file or a data set's name, y can only name the column of labels, and there "
                "is no sample_weight. Hold examples out with --validation_share and --test_share."
            )
        if x is None and "dataset" not in grid and isinstance(model, str):
            raise UserError("Pass the data: an array, a DataFrame, a path or a data set's name.")
        grid |= {n: [v] for n, v in {"dataset": x, "label_column": y}.items() if v is not None}
    else:
        if validation is not None:  # It replaces what a recipe would hold out.
            grid = {"validation_size": [None], **grid}
        grid = {"test_share": [0.0], **grid, "dataset": [given.NAME]}
        load = partial(_selected, data, sample_weight)

    machine.keep_freed_memory()
    with closing(ProgressDisplay()) as display, ExitStack() as stack:
        stack.callback(machine.release_freed_memory)

        def listen(record: Record) -> object:
            if progress:
                display(record if record.total else record._replace(text=as_keywords(record.text)))
            return (
                callback and record.entry and callback(record.entry | _swept(grid, record.settings))
            )

        runs = runner.train(
            experiment, grid, options, listen, load=load, every_epoch=bool(callback)
        )
    return [run for run in runs if run.share == options.share]


def _selected(data: tuple[Any, Any, Any, Any], sample_weight: Any, selection: Selection) -> Dataset:
    source = given.source(*data, selection)
    return select(
        source if sample_weight is None else given.weighted(source, sample_weight), selection
    )


def _experiment(model: str | Experiment) -> Experiment:
    if isinstance(model, Experiment):
        return model
    if not isinstance(model, str) or model not in MODELS:
        raise UserError(f"The first argument must be {', '.join(MODELS)} or an Experiment.")
    return MODELS[model]


def _is_sweep(name: str, kind: Any, value: Any) -> bool:
    """A setting that is itself a list or a matrix is swept by a list of those."""
    depth = {"cost": 2, "layers": int(isinstance(value, tuple))}.get(
        name, get_origin(kind) is tuple
    )
    for _ in range(depth + 1):
        if not isinstance(value, list | tuple | range | np.ndarray):
            return False
        if not len(value):
            return not depth
        value = value[0]
    return True


def _swept(grid: dict[str, list[Any]], settings: Any) -> dict[str, Any]:
    return {name: v for name, v in plain_values(settings).items() if len(grid.get(name, ())) > 1}
