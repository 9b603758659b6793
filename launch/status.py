"""How far each run in a workdir is, from its folder alone."""

from pathlib import Path
from typing import Any

from mmgen.report.tables import results_table, varied_settings
from mmgen.store import logs
from mmgen.store.folder import RunFolder


def table(workdir: Path) -> str:
    """Lists a workdir's runs.

    Args:
        workdir: The workdir.

    Returns:
        A table with each run's result, or how far it has come.
    """
    folders = RunFolder.within(workdir)
    if not folders:
        return f"No run has begun in {workdir}.\n"
    settings = [folder.read_config()["settings"] for folder in folders]
    rows = [own | _outcome(folder) for own, folder in zip(settings, folders, strict=True)]
    return results_table(rows, varied_settings(settings))


def _outcome(folder: RunFolder) -> dict[str, Any]:
    if result := folder.result:
        return result
    status = "training" if folder.is_claimed else "unfinished"
    if records := logs.read(folder.path):
        status += f", {records[-1]['stage']} epoch {records[-1]['epoch']}"
    return {"status": status, "run": folder.path.name}
