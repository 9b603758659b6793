"""One member of a sweep, and all that is written about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mmgen.data.dataset import Dataset
from mmgen.errors import UserError
from mmgen.inference.trained import TrainedModel
from mmgen.recipes.base import Settings
from mmgen.report import run_figures
from mmgen.store import behaviour, checkpoints, logs
from mmgen.store.checkpoints import Checkpoint, Position
from mmgen.store.folder import Config, Result, RunFolder, result_row
from mmgen.sweep.experiment import Experiment


@dataclass(eq=False)
class Run:
    """Settings that are trained on some data. With no folder, it writes nothing.

    Attributes:
        experiment: What it is a run of.
        settings: With nothing left unset.
        config: The content of its `config.json`.
        share: Which of the commands that share the sweep trains it.
        folder: Where it is kept.
        history: The metrics logged so far.
        is_stopped: Whether a callback has ended its training early.
    """

    experiment: Experiment
    settings: Settings
    config: Config
    share: int = 0
    folder: RunFolder | None = None
    history: list[logs.Entry] = field(default_factory=list)
    is_stopped: bool = False
    _outcome: Result = field(default_factory=dict)
    _model: TrainedModel | None = None
    _log: logs.MetricsLog | None = None

    @property
    def result(self) -> Result:
        """Its row of results, with any settings that an older release did not have."""
        return result_row(self.config) | ((self.folder and self.folder.result) or self._outcome)

    @property
    def is_complete(self) -> bool:
        """Whether it has been trained to its end, and its weights are undamaged."""
        is_done = self.result.get("status") == "done" and not self.result.get("stopped_early")
        return is_done and (self.folder is None or self.folder.is_intact)

    @property
    def model(self) -> TrainedModel:
        """The trained model. A run that has failed raises an error that says why."""
        if failure := self.result.get("failure"):
            raise UserError(f"Training failed: {failure}.")
        assert self._model or self.folder
        return self._model or TrainedModel.read(self.folder)  # type: ignore[arg-type]

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other commands out of its folder."""
        if self.folder is None:
            yield
            return
        with self.folder.claimed():
            theirs = self.folder.read_config().get("behaviour") if self.folder.is_run else None
            if theirs and not behaviour.agree(theirs, self.config["behaviour"]):
                raise UserError(
                    f"Another command has trained other code in {self.folder.path} since this one "
                    "began. Run it again."
                )
            self._log = logs.MetricsLog(self.folder.path)
            try:
                yield
            finally:
                self._log.close()

    def restore(self) -> Checkpoint | None:
        """Its newest checkpoint. What was logged after that is dropped, to be done again."""
        if self.folder is None:
            return None
        saved = checkpoints.restore(self.folder.checkpoints)
        position = saved.position if saved else Position(0, 0)
        logged = logs.read(self.folder.path)
        self.history = [e for e in logged if (e["stage_index"], e["step"]) <= position]
        return saved

    def begin(self) -> None:
        """Marks its folder as that of an unfinished run."""
        if self.folder:
            self.folder.reopen()
            self.folder.write_config(self.config)

    def log(self, entry: logs.Entry) -> None:
        """Adds to its history."""
        self.history.append(entry)
        if self._log:
            self._log.update(self.history)

    def save(self, checkpoint: Checkpoint) -> None:
        """Keeps a state to resume from."""
        if self.folder:
            checkpoints.save(self.folder.checkpoints, checkpoint)

    def finish(self, model: TrainedModel, data: Dataset) -> None:
        """Keeps the trained model, with its figures."""
        self._outcome = model.result
        if self.folder is None or model.description.has_user_code:
            self._model = model
        if self.folder:
            model.write(self.folder, before_result=lambda: self._draw(model, data))

    def fail(self, failure: str) -> None:
        """Ends it with no model."""
        self._outcome = {"status": "failed", "failure": failure}
        if self.folder:
            self.folder.write_result(result_row(self.config) | self._outcome)

    def _draw(self, model: TrainedModel, data: Dataset) -> Any:
        assert self.folder
        run_figures.draw(self.experiment.figures, self.folder, model.on_values, data)
