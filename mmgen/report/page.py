"""`report.html`: one page for a run or a sweep, with its pictures inside it."""

import base64
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jinja2

from mmgen.data.dataset import Dataset
from mmgen.data.sources import load_again
from mmgen.data.tables.columns import summary
from mmgen.errors import UserError
from mmgen.inference.trained import TrainedModel
from mmgen.report import judging, run_figures
from mmgen.report.comparison import Finished, trade_off
from mmgen.report.tables import format_setting, results_cells, varied_settings
from mmgen.store.files import write_text
from mmgen.store.folder import RunFolder
from mmgen.store.results import locked

_FIGURES = ("curves", "samples", "reconstructions", "imputations", "embedding")


def write(workdir: Path, dataset: str = "", data_dir: str = "") -> Path:
    """Draws the figures that the runs lack, if their data can be found."""
    folders = RunFolder.find_all(workdir, unfinished=True)
    configs = [folder.read_config() for folder in folders]
    varied = tuple(varied_settings([config["settings"] for config in configs]))
    entries = [
        Finished(folder, config["settings"] | _outcome(folder), varied)
        for folder, config in zip(folders, configs, strict=True)
    ]
    entries.sort(key=lambda entry: [_order(entry.result.get(name)) for name in varied])
    load = lru_cache(maxsize=1)(partial(load_again, dataset=dataset, data_dir=data_dir))
    done = [entry for entry in entries if entry.folder.is_done]
    runs = [_described(entry, load) for entry in done if entry.folder.read_config()["trained"]]
    with locked(workdir):
        for metric in ("elbo", "mse"):
            if len(alike := [entry for entry in done if f"test_{metric}" in entry.result]) > 1:
                trade_off(metric, workdir, alike)
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("mmgen.report", "."), autoescape=True
        )
        page = environment.get_template("page.html").render(
            title=workdir.resolve().name,
            subjects=dict.fromkeys(_subject(config) for config in configs if "selection" in config),
            table=results_cells([entry.result for entry in entries], varied),
            trade_off=_embedded(workdir / "trade_off.png"),
            runs=runs,
        )
        write_text(workdir / "report.html", page)
    return workdir / "report.html"


def _subject(config: dict[str, Any]) -> str:
    return f"{config['experiment']} on {Path(config['selection']['dataset']).name}"


def _outcome(folder: RunFolder) -> dict[str, Any]:
    return folder.result or {"status": "unfinished", "run": folder.path.name}


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))


def _described(entry: Finished, load: Callable[..., Dataset]) -> dict[str, Any]:
    folder, config = entry.folder, entry.folder.read_config()
    trained, confusion, columns, problem = TrainedModel.read(folder), None, [], ""
    model, split = trained.on_values, "Test"
    try:
        data = load(*folder.data_reference())
    except UserError as error:
        problem = str(error)
        warnings.warn(f"Left out the figures that need data. {error}", stacklevel=1)
    else:
        confusion, columns = judging.classification(model, data), judging.imputation(model, data)
        split = (
            "Test" if len(data.test.y) else "Validation" if len(data.validation.y) else "Training"
        )
        with folder.claimed():
            lacking = [name for name in _FIGURES if not (folder.figures / f"{name}.png").exists()]
            run_figures.draw([getattr(run_figures, name) for name in lacking], folder, model, data)
    return {
        "name": folder.path.name,
        "label": entry.label(),
        "is_table": len(model.description.example_shape) == 1,
        "figures": {
            name: _embedded(folder.figures / f"{name}.png") for name in (*_FIGURES, "data")
        },
        "confusion": confusion,
        "columns": columns,
        "kinds": summary(trained.schema) if trained.description.schema else "",
        "left_out": trained.description.left_out,
        "split": split,
        "lacks_data": bool(problem),
        "settings": {name: format_setting(value) for name, value in config["settings"].items()},
    }


def _embedded(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode() if path.exists() else ""
