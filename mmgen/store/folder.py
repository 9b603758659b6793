"""One run's folder: how it is named, claimed, finished and opened again."""

import hashlib
import json
import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

import mmgen
from mmgen.data.splits import Selection
from mmgen.errors import UserError
from mmgen.protocol import Params
from mmgen.store import weights
from mmgen.store.description import Description, from_json, to_json
from mmgen.store.files import read_json, write_json

FORMAT_VERSION = 2

Result = dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    """`result.json` is written last, so a folder that has one holds all that it promises."""

    path: Path

    @classmethod
    def named(cls, workdir: Path, prefix: str, identity: dict[str, Any]) -> "RunFolder":
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return cls(workdir / f"{prefix}-{digest[:10]}")

    @classmethod
    def find_all(cls, path: Path, unfinished: bool = False) -> list["RunFolder"]:
        """The run at `path`, or those of the workdir there. By default, any that are done."""
        path = path.expanduser()
        folders = [cls(path)] if cls(path).is_run else cls.within(path)
        if not folders:
            raise UserError(f"{path} holds no run of mmgen. Name a workdir, or a folder in one.")
        kept = [folder for folder in folders if unfinished or folder.is_done] or folders
        if left := [folder.path.name for folder in folders if folder not in kept]:
            warnings.warn(f"Left out the unfinished {', '.join(left)} in {path}.", stacklevel=1)
        return kept

    @classmethod
    def within(cls, workdir: Path) -> list["RunFolder"]:
        folders = (cls(config.parent) for config in sorted(workdir.glob("*/config.json")))
        return [folder for folder in folders if folder.is_run]

    @classmethod
    def find(cls, path: Path) -> "RunFolder":
        """The run at `path`, which may also be a workdir with a single run."""
        folder, *others = cls.find_all(path)
        if others:
            names = ", ".join(each.path.name for each in (folder, *others))
            raise UserError(f"{path} holds several runs. Name one of them: {names}.")
        return folder

    @property
    def is_run(self) -> bool:
        """Other programs write a `config.json` too. The name vouches for one that is damaged."""
        config, is_named = self.path / "config.json", re.search(r"-[0-9a-f]{10}$", self.path.name)
        return config.is_file() and bool(is_named or b'"format_version"' in config.read_bytes())

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    @property
    def result(self) -> Result | None:
        path = self.path / "result.json"
        return {**read_json(path), "run": self.path.name} if path.exists() else None

    @property
    def is_done(self) -> bool:
        return (self.result or {}).get("status") == "done"

    @property
    def is_claimed(self) -> bool:
        try:
            with filelock.FileLock(self.path / ".lock").acquire(blocking=False):
                return False
        except filelock.Timeout:
            return True

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other commands out. The system frees the lock if this one dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            # The wait outlasts a look by `is_claimed`.
            lock = filelock.FileLock(self.path / ".lock").acquire(timeout=1)
        except filelock.Timeout as error:
            raise UserError(
                f"Another command is training {self.path}. Wait for it, or pass a --tag."
            ) from error
        with lock:
            yield

    def write_config(self, description: Description | None, **entries: Any) -> None:
        versions = {name: metadata.version(name) for name in ("jax", "flax", "optax", "numpy")}
        versions |= {"mmgen": mmgen.__version__, "python": platform.python_version()}
        config = {"format_version": FORMAT_VERSION, **entries, "versions": versions}
        write_json(self.path / "config.json", config | {"trained": to_json(description)})

    def write_weights(self, params: Params) -> None:
        weights.write(self.path / "weights.npz", params)

    def write_result(self, result: Result) -> None:
        write_json(self.path / "result.json", result)

    def read_config(self) -> dict[str, Any]:
        config = read_json(self.path / "config.json")
        if not isinstance(config, dict) or "format_version" not in config:
            raise UserError(f"{self.path} is not a run of mmgen. Name a folder that it wrote.")
        if config["format_version"] > FORMAT_VERSION:
            raise UserError(f"A newer mmgen wrote {self.path}. Upgrade mmgen to open it.")
        return config

    def data_reference(self) -> tuple[Selection, str]:
        """How the run's data was chosen, and its fingerprint."""
        config = self.read_config()
        selection = {name: from_json(value) for name, value in config["selection"].items()}
        return Selection(**selection), config["data_fingerprint"]

    def read_model(self) -> tuple[Description, Params]:
        trained = self.read_config()["trained"]
        if trained is None:
            raise UserError(f"{self.path} holds measurements. Name a run that trained a model.")
        if not self.is_done:
            raise UserError(f"{self.path} has not finished training. Run its command again.")
        return from_json(trained), weights.read(self.path / "weights.npz")
