"""Runs commands on a TPU VM's workers, and copies files to and from them, through gcloud."""

import json
import math
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from launch.job import shown
from launch.options import Options
from mmgen.errors import UserError

_KEEP_ALIVE = "-oServerAliveInterval=15"  # Without it, ssh waits for ever on a dead connection.
_COPIES_AT_ONCE = 8


class GcloudFailed(UserError):
    """gcloud could not connect, or the command on the worker failed."""


@dataclass(frozen=True)
class TpuVm:
    """The TPU VM that the launcher's flags name. Its methods build gcloud's command lines."""

    options: Options

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(\w[\w.-]*@)?\w[\w-]*", self.options.tpu):
            raise UserError("--backend=tpu needs the name of a TPU VM, as --tpu=NAME.")
        if self.options.internal_ip and self.options.tunnel_through_iap:
            raise UserError("Choose one of --internal_ip and --tunnel_through_iap.")

    def ssh(self, worker: str, script: str) -> list[str]:
        """Runs `script` in the home folder of a worker, or of "all"."""
        flags = f"--ssh-flag={_KEEP_ALIVE}", f"--command={script}"
        return self._connecting("ssh", worker, self.options.tpu, *flags)

    def upload(self, worker: str, path: Path) -> list[str]:
        """Copies a file into one worker's home folder."""
        return self._scp(worker, str(path), f"{self.options.tpu}:")

    def download(self, source: str, target: Path) -> list[str]:
        """Copies a file from below worker 0's home folder."""
        return self._scp("0", f"{self.options.tpu}:{source}", str(target))

    def describe(self) -> list[str]:
        """Prints the VM's description as JSON."""
        name = self.options.tpu.rpartition("@")[2]
        return ["gcloud", *self._command("describe"), name, "--format=json"]

    def _scp(self, worker: str, source: str, target: str) -> list[str]:
        return self._connecting("scp", worker, source, target, f"--scp-flag={_KEEP_ALIVE}")

    def _connecting(self, verb: str, worker: str, *words: str) -> list[str]:
        track, route = [], []
        if self.options.tunnel_through_iap:  # Only gcloud's alpha commands have this flag.
            track, route = ["alpha"], ["--tunnel-through-iap"]
        if self.options.internal_ip:
            route = ["--internal-ip"]
        return ["gcloud", *track, *self._command(verb), *route, f"--worker={worker}", *words]

    def _command(self, verb: str) -> list[str]:
        where = {"zone": self.options.zone, "project": self.options.project}
        flags = [f"--{name}={value}" for name, value in where.items() if value]
        return ["compute", "tpus", "tpu-vm", verb, *flags]


def call(command: list[str], quietly: bool = False) -> str:
    """Runs gcloud.

    Args:
        command: From one of `TpuVm`'s methods.
        quietly: Whether to hold back gcloud's messages and questions, unless it fails.

    Returns:
        The output. If gcloud had to connect again, that of every attempt, whole or cut off.
    """
    if not shutil.which("gcloud"):
        raise UserError("gcloud is not on PATH. Install the Google Cloud CLI, and log in.")
    stdin, stderr = (subprocess.DEVNULL, subprocess.PIPE) if quietly else (None, None)
    done = subprocess.run(
        command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, errors="replace"
    )
    if done.returncode:
        reason = done.stderr.strip() if quietly else "The reason is above."
        raise GcloudFailed(f"This failed: {shown(command)}\n{reason}")
    return done.stdout


def upload_to_all(vm: TpuVm, path: Path) -> None:
    """Copies a file to each worker on its own, since `scp --worker=all` needs an SSH agent.

    Args:
        vm: The TPU VM.
        path: The file, which keeps its name.
    """
    description = json.loads(call(vm.describe()))
    networks = len(description.get("networkConfigs", ())) or 1  # A worker has an address in each.
    workers = math.ceil(len(description["networkEndpoints"]) / networks)
    with ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        list(pool.map(lambda index: call(vm.upload(str(index), path), True), range(workers)))
