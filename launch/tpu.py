"""The whole sweep on every worker of a TPU VM. Worker 0 keeps the workdir.

Training is detached from the connection that starts it, by `tpu_worker.sh`. The launcher polls it,
and brings the runs home as they go, because a TPU that is pre-empted loses its disk.
"""

import base64
import hashlib
import re
import secrets
import shlex
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from launch import tpu_files
from launch.gcloud import GcloudFailed, TpuVm, call, upload_to_all
from launch.job import Job, label, logs, shown
from launch.options import Options
from mmgen.data.download import has_checksum
from mmgen.errors import UserError
from mmgen.report.progress import say

WHEN_STOPPED = (
    "That stops only the launcher: a sweep that has begun on the TPU goes on. The same command "
    "attaches to it again, and adding --stop before the -- ends it."
)

_SECONDS_BETWEEN_POLLS = 15.0
_SECONDS_BETWEEN_FETCHES = 300.0
_MAX_FAILED_POLLS = 20  # In a row.


class Report(NamedTuple):
    """Worker 0's account of the workdir's newest launch.

    Attributes:
        launch: A hash of its command, a dash, and a random part.
        state: "running", its exit status, or "lost" if it ended without one, as in a reboot.
        offset: Where in its log `output` begins.
        output: The rest of its log.
    """

    launch: str
    state: str
    offset: int
    output: bytes


def launch(job: Job, options: Options) -> None:
    """Starts the sweep, or attaches to it if it is running, and follows it to its end.

    Args:
        job: The sweep.
        options: The launcher's flags.
    """
    vm, command = TpuVm(options), _command(job)
    prefix = hashlib.sha256(repr(command).encode()).hexdigest()[:8]
    name = f"{prefix}-{secrets.token_hex(4)}"
    if options.dry_run:
        return _start(vm, job, name, command)
    newest = _report(vm, job.workdir)
    if newest is None or newest.state != "running":
        _fetch(vm, job.workdir)
        _start(vm, job, name, command)
        say(f"Started on {options.tpu}.")
    elif newest.launch.startswith(prefix):
        name = newest.launch
        say(f"Attached to the sweep on {options.tpu}. It has the code and data that it began with.")
    else:
        raise UserError(
            f"{options.tpu} is training a sweep with other flags for {job.workdir}. Wait for it, "
            "or end it with --stop."
        )
    say("It goes on without this command, even after Ctrl-C. --stop ends it.")
    return _follow(vm, job.workdir, name) if options.wait else None


def look(options: Options, workdir: Path) -> str:
    """Brings worker 0's runs into the workdir.

    Args:
        options: The launcher's flags.
        workdir: The workdir here.

    Returns:
        Whether the sweep is running, in words.
    """
    vm = TpuVm(options)
    newest = _report(vm, workdir)
    _fetch(vm, workdir)
    is_running = newest is not None and newest.state == "running"
    return f"The sweep is {'running' if is_running else 'not running'} on {options.tpu}."


def stop(options: Options, workdir: Path) -> None:
    """Has every worker save and stop, and waits for that.

    Args:
        options: The launcher's flags.
        workdir: The workdir here.
    """
    call(TpuVm(options).ssh("all", _if_installed(workdir, "stop")))


def _command(job: Job) -> list[str]:
    inputs = tpu_files.inputs(job)
    flags = {
        name: ",".join(inputs.get(value, value) for value in values)
        for name, values in job.paths.items()
    }
    return job.command("../venv/bin/python", workdir="../runs", distributed=True, **flags)


def _start(vm: TpuVm, job: Job, name: str, command: list[str]) -> None:
    home = label(job.workdir)
    with tempfile.TemporaryDirectory() as scratch:
        sweep, runs = (Path(scratch) / f"{home}-{part}.tar" for part in ("sweep", "runs"))
        # The script is replaced by a rename, since an earlier launch may be reading it.
        script = f"tar -xOf {sweep.name} {tpu_files.WORKER_SCRIPT.name} >{home}.$$"
        script += f" && mv {home}.$$ {home}.sh"
        steps = [
            vm.ssh("all", f"{script} && {_on_worker(job.workdir, 'install')}"),
            vm.upload("0", runs),
            vm.ssh("0", _on_worker(job.workdir, "restore")),
            vm.ssh("all", _on_worker(job.workdir, "start", name, *command)),
        ]
        if vm.options.dry_run:
            first = f"{shown(vm.upload('0', sweep))}  # And to each other worker."
            return say("\n".join([first, *map(shown, steps)]))
        say(f"Sending the code and data to {vm.options.tpu}, and installing what they need.")
        tpu_files.pack_sweep(sweep, job)
        tpu_files.pack_runs(runs, job.workdir)
        upload_to_all(vm, sweep)
        for step in steps:
            call(step)
    return None


def _follow(vm: TpuVm, workdir: Path, name: str) -> None:
    """Shows the log and fetches the runs until the launch ends."""
    failures, fetched_at = 0, time.monotonic()
    while True:
        try:
            state = _show_new_output(vm, workdir, name)
            if state != "running" or time.monotonic() - fetched_at >= _SECONDS_BETWEEN_FETCHES:
                _fetch(vm, workdir)
                fetched_at = time.monotonic()
        except GcloudFailed as error:
            failures += 1
            if failures == _MAX_FAILED_POLLS:
                raise UserError(
                    f"{error}\nThe sweep may still be running, and the same command attaches to "
                    "it. If the TPU was pre-empted, make it again first."
                ) from error
            say(f"No answer from {vm.options.tpu}. Trying again.")
        else:
            failures = 0
            if state != "running":
                break
        time.sleep(_SECONDS_BETWEEN_POLLS)
    if state != "0":
        endings = call(vm.ssh("all", _if_installed(workdir, "last_words")), quietly=True)
        raise UserError(
            f"The workers' logs end with:\n{endings}\n"
            "The sweep did not finish. Launch it again to resume."
        )


def _show_new_output(vm: TpuVm, workdir: Path, name: str) -> str:
    """Adds to the copy of the log here, whose length says what is new, and returns the state."""
    log = logs(workdir) / f"tpu-{name}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    report = _report(vm, workdir, name, log.stat().st_size, quietly=True)
    if report is None or report.launch != name:
        raise UserError(
            f"{vm.options.tpu} has been made anew, or has begun a later launch. Run the same "
            "command to go on."
        )
    with log.open("r+b") as file:  # Not appended, since another launcher may be attached too.
        file.seek(report.offset)
        file.write(report.output)
    print(report.output.decode(errors="replace"), end="", flush=True)
    return report.state


def _report(
    vm: TpuVm, workdir: Path, name: str = "", offset: int = 0, quietly: bool = False
) -> Report | None:
    output = call(vm.ssh("0", _if_installed(workdir, "report", name, str(offset))), quietly)
    reports = re.findall(r"<report ([\w-]+) (\w+) (\d+) ([\w+/=]*)>", output)
    if not reports:
        return None
    newest, state, start, log = reports[-1]
    return Report(newest, state, int(start), base64.b64decode(log))


def _fetch(vm: TpuVm, workdir: Path) -> None:
    output = call(vm.ssh("0", _if_installed(workdir, "pack")), quietly=True)
    checksums = re.findall(r"<sha256 (\w+)>", output)
    if not checksums:
        return  # Nothing of this workdir has been sent to this TPU.
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch) / "fetch.tar"
        call(vm.download(f"{label(workdir)}/{archive.name}", archive), quietly=True)
        if not has_checksum(archive, checksums[-1]):
            raise GcloudFailed("The runs did not arrive whole. Run the same command again.")
        shutil.unpack_archive(archive, scratch, filter="data")
        tpu_files.merge_runs(Path(scratch) / "runs", workdir)


def _on_worker(workdir: Path, *words: str) -> str:
    return shlex.join(["bash", f"{label(workdir)}.sh", *words])


def _if_installed(workdir: Path, *words: str) -> str:
    return f"[ ! -e {label(workdir)}.sh ] || {_on_worker(workdir, *words)}"
