"""A workdir's `results.json` and `results.csv`."""

import csv
import io
from pathlib import Path

import filelock

from mmgen.data.delimited import as_text
from mmgen.store.files import write_json, write_text
from mmgen.store.folder import Result, RunFolder


def locked(workdir: Path) -> filelock.BaseFileLock:
    """Guards the files that all commands on a workdir write."""
    workdir.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(workdir / ".lock")


def gather(workdir: Path) -> None:
    """Rebuilds both files from the run folders."""
    with locked(workdir):
        paths = sorted(workdir.glob("*/result.json"))
        results = [result for path in paths if (result := RunFolder(path.parent).result)]
        write_json(workdir / "results.json", results)
        write_text(workdir / "results.csv", _as_csv(results))


def _as_csv(results: list[Result]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for result in results for name in result}))
    writer.writeheader()
    writer.writerows({name: as_text(value) for name, value in row.items()} for row in results)
    return text.getvalue()
