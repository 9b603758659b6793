"""What makes two runs the same, and which folder of a workdir a run therefore has.

A folder's name only has to be distinct. Whether it holds a run is read from its `config.json`.
"""

import hashlib
import itertools
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from mmgen.data.dataset import fingerprint
from mmgen.errors import UserError
from mmgen.store import behaviour, migration
from mmgen.store.description import from_json, to_json
from mmgen.store.folder import Config, RunFolder

_PARTS = ("model", "data", "starting weights")


class Workdir:
    """The runs that a workdir held when this was made.

    Args:
        path: The workdir.
        defaults: The declared default of each setting. At that value a setting is no part of a
            run's identity, so a new one renames no run.
        ignored: The settings that count only through what they name, such as paths.
    """

    def __init__(self, path: Path, defaults: Mapping[str, Any], ignored: Collection[str]) -> None:
        self._path, self._defaults, self._ignored = path, defaults, ignored
        self._folders = RunFolder.within(path)
        self._known: dict[RunFolder, tuple[Config, dict[str, Any]]] = {}

    def folder_for(self, prefix: str, config: Config) -> RunFolder:
        """The folder that holds this run, or else a new name for it."""
        for folder, differences in self._comparisons(prefix, config):
            if not differences:
                return folder
        text = json.dumps(self._identity(config), sort_keys=True)
        # The name is taken if only the user's code differs, which the hash cannot cover exactly.
        digests = (hashlib.sha256((text + "+" * n).encode()).hexdigest() for n in itertools.count())
        folders = (RunFolder(self._path / f"{prefix}-{digest[:10]}") for digest in digests)
        folder = next(folder for folder in folders if folder not in self._folders)
        self._folders.append(folder)
        self._known[folder] = config, self._identity(config)
        return folder

    def why_new(self, prefix: str, config: Config) -> str:
        """Says which run the user may have meant to resume or reuse, if there is one."""
        for folder, differences in self._comparisons(prefix, config):
            other, is_stopped = self._known[folder][0], folder.result is None
            is_meant = is_stopped or other["selection"]["dataset"] == config["selection"]["dataset"]
            if differences and set(differences) <= set(_PARTS) and is_meant:
                what = "data" if "data" in differences else differences[0]
                verb = "have" if what.endswith("s") else "has"
                return f"The {what} {verb} changed since {folder.path} began, so this is a new run."
            if differences and is_stopped and other["format_version"] < config["format_version"]:
                return (
                    f"An earlier mmgen began {folder.path}, which differs from this run in its "
                    f"{', '.join(differences)}. It cannot be resumed, so this is a new run."
                )
        return ""

    def _comparisons(self, prefix: str, config: Config) -> Iterator[tuple[RunFolder, list[str]]]:
        own = self._identity(config)
        for folder in self._folders:
            if folder.path.name.rpartition("-")[0] != prefix:
                continue
            if folder not in self._known:
                self._known[folder] = (read := folder.read_config()), self._identity(read)
            other, theirs = self._known[folder]
            if "start" not in other and other["settings"].get("init_from"):
                is_same = migration.began_from(other, folder.path.name, config["start"])
                theirs = theirs | {"starting weights": config["start"] if is_same else ""}
            recorded: Any = other.get("behaviour", config["behaviour"])
            if not behaviour.agree(config["behaviour"], recorded):
                theirs = theirs | {"model": None}
            yield folder, [name for name in own | theirs if own.get(name) != theirs.get(name)]

    def _identity(self, config: Config) -> dict[str, Any]:
        try:
            model = to_json(from_json(config["trained"]), brief=True)
        except UserError:  # Its classes are not here, so it is not the run that is being made.
            model = None
        settings = {
            f"--{name}": value
            for name, value in config["settings"].items()
            if name not in self._ignored and value != self._defaults.get(name)
        }
        return settings | {
            "experiment": config.get("experiment"),
            "model": model,
            "data": config.get("data_fingerprint"),
            "starting weights": config.get("start", fingerprint([])),
        }
