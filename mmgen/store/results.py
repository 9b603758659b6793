"""A workdir's `results.json` and `results.csv`."""

import csv
import io
import re
from pathlib import Path

import filelock

from mmgen.data.tables.delimited import as_text
from mmgen.errors import UserError
from mmgen.store.files import write_json, write_text
from mmgen.store.folder import Result, RunFolder

_FIGURES = ("samples", "reconstructions", "embedding", "trade_off")
_SHARED_FILES = ("results.json", "results.csv", "summary.md", *(f"{n}.png" for n in _FIGURES))
_OUR_TABLE = re.compile(rb'\[\]\s*$|\[\s*{\s*"experiment".*"run":', re.DOTALL)


def locked(workdir: Path) -> filelock.BaseFileLock:
    """Guards the files that all commands on a workdir write."""
    workdir.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(workdir / ".lock")


def refuse_if_foreign(workdir: Path) -> None:
    """A folder becomes a workdir only if that overwrites nothing of the user's."""
    present = [name for name in _SHARED_FILES if (workdir / name).exists()]
    if present and not RunFolder.within(workdir):
        table = workdir / "results.json"
        if not (table.is_file() and _OUR_TABLE.match(table.read_bytes())):
            raise UserError(
                f"The results would overwrite {workdir / present[0]}, which mmgen did not write. "
                "Choose another --workdir."
            )


def gather(workdir: Path) -> None:
    """Rebuilds both files from the run folders."""
    with locked(workdir):
        results = [result for folder in RunFolder.within(workdir) if (result := folder.result)]
        write_json(workdir / "results.json", results)
        write_text(workdir / "results.csv", _as_csv(results))


def _as_csv(results: list[Result]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for result in results for name in result}))
    writer.writeheader()
    writer.writerows({name: as_text(value) for name, value in row.items()} for row in results)
    return text.getvalue()
