"""The settings that say where and how a command works."""

from dataclasses import dataclass
from pathlib import Path

from mmgen.data.sources import DATA_DIR_HELP
from mmgen.settings import setting


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """None of this affects a result beyond rounding."""

    workdir: str = setting("", "Where runs and results go.")
    data_dir: str = setting("", DATA_DIR_HELP)
    checkpoint_seconds: float = setting(30.0, "The time between checkpoints.")
    devices_per_run: int = setting(
        0, "Train runs side by side, each on this many devices; 0 gives each run all of them."
    )
    members_per_group: int = setting(
        0,
        "How many runs train together on the same devices; 0 is one on a CPU, and as many as fit "
        "on an accelerator unless the networks are convolutional.",
    )
    num_shares: int = setting(1, "Deal the sweep's runs into this many shares.", bounds=(1, 10**6))
    share: int = setting(0, "Train this share alone, counting from 0.")

    @property
    def folder(self) -> Path:
        """The workdir."""
        return Path(self.workdir).expanduser()
