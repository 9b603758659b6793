"""One member of a sweep: the folder that its settings and data name, and what it ends with."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from mmgen.data.dataset import fingerprint
from mmgen.data.sources import is_path
from mmgen.data.splits import Selection
from mmgen.inference.trained import TrainedModel
from mmgen.protocol import Params
from mmgen.recipes.base import Plan, Settings
from mmgen.report import run_figures
from mmgen.settings import identity
from mmgen.store.folder import Result, RunFolder
from mmgen.sweep.experiment import Experiment


class Run(NamedTuple):
    experiment: Experiment
    settings: Settings
    data_fingerprint: str
    folder: RunFolder

    @classmethod
    def of(cls, experiment: Experiment, settings: Settings, data: str, workdir: Path) -> "Run":
        """`data` is the data's fingerprint."""
        causes = {
            "experiment": experiment.name,
            "settings": identity(settings),
            "data": data,
            "start": fingerprint(jax.tree.leaves(settings.start())),
        }
        prefix = "-".join(
            value if isinstance(value := getattr(settings, name), str) else f"{name}{value:g}"
            for name in settings.headline
        )
        return cls(experiment, settings, data, RunFolder.named(workdir, prefix, causes))

    @property
    def result(self) -> Result:
        """With the settings that did not exist when an older release wrote it."""
        return self._row() | (self.folder.result or {})

    def begun_on_other_data(self) -> RunFolder | None:
        """The run that this one would resume or reuse, had its data not changed."""
        workdir, prefix = self.folder.path.parent, self.folder.path.name.rpartition("-")[0]
        for config in workdir.glob(f"{prefix}-*/config.json"):
            other = RunFolder(config.parent)
            selection, data = other.data_reference()
            if data != self.data_fingerprint:
                is_meant = other.result is None or selection.dataset == self._selection().dataset
                if (
                    is_meant
                    and Run.of(self.experiment, self.settings, data, workdir).folder == other
                ):
                    return other
        return None

    def write_config(self, plan: Plan) -> None:
        self.folder.write_config(
            plan.description,
            experiment=self.experiment.name,
            settings=dataclasses.asdict(self.settings),
            selection=self._selection()._asdict(),
            data_fingerprint=self.data_fingerprint,
        )

    def finish(self, plan: Plan, params: Params, evaluate: Callable[..., dict[str, float]]) -> None:
        """Measures the last parameters, and saves them with their figures."""
        params = plan.finish(plan, params, self.settings)
        splits = {"test": plan.data.test, "val": plan.data.validation, "train": plan.data.train}
        metrics = {
            f"{prefix}_{name}": value
            for prefix, split in splits.items()
            if len(split.y)
            for name, value in evaluate(params, self.settings.seed, *split).items()
        }
        if "test_sampling_efficiency" in metrics:
            metrics["sampling_efficiency"] = metrics["test_sampling_efficiency"]
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            return self.fail(f"{broken[0]} is not finite")
        self.folder.write_weights(params)
        model = TrainedModel(plan.description, params)
        run_figures.draw(self.experiment.figures, self.folder, model, plan.data)
        return self._write_result(status="done", **metrics)

    def fail(self, failure: str) -> None:
        self._write_result(status="failed", failure=failure)

    def _write_result(self, **outcome: Any) -> None:
        self.folder.write_result(self._row() | outcome)

    def _row(self) -> Result:
        settings = {
            name: ",".join(v) if isinstance(v, tuple) else v
            for name, v in vars(self.settings).items()
        }
        return {"experiment": self.experiment.name, **settings}

    def _selection(self) -> Selection:
        """With a full path, so that a report finds the data from any folder."""
        selection = self.settings.selection()
        if not is_path(selection.dataset):
            return selection
        return selection._replace(dataset=str(Path(selection.dataset).expanduser().resolve()))
