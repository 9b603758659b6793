"""A job array through submitit, with one job per run. A job that is stopped early is requeued."""

import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import submitit

from launch.job import Job, label, logs, shown
from launch.options import Options
from mmgen.errors import UserError
from mmgen.report.progress import say

WHEN_STOPPED = (
    "That stops only the launcher: jobs that were submitted go on. --status shows them, and --stop "
    "ends them."
)

_MAX_TIMEOUTS = 100
_LONGEST_POLL_SECONDS = 30
_WARNING_SECONDS = 5  # How long after its SIGTERM a pre-emption's warning may come.


class Task(submitit.helpers.Checkpointable):
    """Runs a command. submitit alone would requeue at Slurm's warning, before the run has saved."""

    def __init__(self, command: list[str]) -> None:
        self.command = command

    def __call__(self) -> None:
        warning, is_warned = submitit.JobEnvironment._usr_sig(), threading.Event()
        requeue: Any = signal.signal(warning, signal.SIG_IGN)  # The command inherits this.
        with subprocess.Popen(self.command) as process:

            def save_and_stop(*_: object) -> None:
                is_warned.set()
                process.terminate()

            signal.signal(warning, save_and_stop)
        was_stopped = process.returncode in (128 + signal.SIGTERM, -signal.SIGTERM)
        if was_stopped and is_warned.wait(_WARNING_SECONDS):
            requeue(warning, None)  # On the first task it exits, and on the others it returns.
        elif process.returncode:
            sys.exit(process.returncode)


def launch(job: Job, options: Options) -> None:
    """Submits the sweep, and waits for it unless told not to.

    Args:
        job: The sweep.
        options: The launcher's flags.
    """
    parameters = _parameters(options, job.workdir)
    asks_for_tasks = any(name.startswith("ntasks") for name in parameters["additional_parameters"])
    if not asks_for_tasks:
        # A task per GPU is JAX's custom on several nodes. A node's lone task takes all its GPUs.
        parameters["ntasks_per_node"] = max(options.gpus_per_node, 1) if options.nodes > 1 else 1
    joining = {"distributed": True} if options.nodes > 1 or asks_for_tasks else {}
    commands = [
        job.command(sys.executable, num_shares=job.members, share=share, **joining)
        for share in range(job.members)
    ]
    if options.dry_run:
        return say("\n".join([f"# A job array with {parameters}", *map(shown, commands)]))
    if queued := look(options, job.workdir):
        raise UserError(f"Slurm still has jobs for {job.workdir}. Wait, or --stop them.\n{queued}")
    job.fetch_data()
    executor = submitit.SlurmExecutor(logs(job.workdir), max_num_timeout=_MAX_TIMEOUTS)
    executor.update_parameters(**parameters)
    try:
        jobs = executor.submit_array([Task(command) for command in commands])
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {error}") from error
    number = jobs[0].job_id.split("_")[0]
    say(f"Submitted {len(jobs)} jobs as {number}. Logs: {logs(job.workdir)}")
    say("They go on without this command, even after Ctrl-C. --stop ends them.")
    started = time.monotonic()
    while options.wait and look(options, job.workdir):
        time.sleep(min(1 + (time.monotonic() - started) / 60, _LONGEST_POLL_SECONDS))
    # submitit writes this file for a task that returned, and tasks end in sys.exit otherwise.
    if options.wait and (lost := [j for j in jobs if not j.task(0).paths.result_pickle.exists()]):
        paths = "\n".join(str(each.task(0).paths.stdout) for each in lost)
        raise UserError(f"Not every job finished. Their logs say why:\n{paths}")
    return None


def look(options: Options, workdir: Path) -> str:
    """Asks squeue, which needs no accounting database.

    Args:
        options: The launcher's flags.
        workdir: The sweep's workdir.

    Returns:
        A line for each of its jobs that is waiting or running.
    """
    return _call("squeue", workdir, "--noheader", "--format=%i %T %M %R")


def stop(options: Options, workdir: Path) -> None:
    """Cancels the workdir's jobs. Those that are running save first.

    Args:
        options: The launcher's flags.
        workdir: The sweep's workdir.
    """
    _call("scancel", workdir)


def _call(program: str, workdir: Path, *flags: str) -> str:
    if not shutil.which(program):
        raise UserError("Slurm's commands are not on PATH. Run this on a login node.")
    command = [program, "--me", f"--name={label(workdir)}", *flags]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise UserError(f"{program} failed: {answer.stderr.strip()}")
    return answer.stdout


def _parameters(options: Options, workdir: Path) -> dict[str, Any]:
    # These go into the comment lines of a script, where no quoting holds a line break.
    if re.search(r"[\n\r%\\]", "".join([str(workdir), options.partition, *options.sbatch])):
        raise UserError("Slurm cannot take a line break, % or \\ in the workdir or in an option.")
    extra: dict[str, Any] = {"requeue": True}
    for option in options.sbatch:
        name, _, value = option.lstrip("-").partition("=")
        extra[name] = value or True
    return {
        "job_name": label(workdir),
        "nodes": options.nodes,
        "gpus_per_node": options.gpus_per_node or None,
        "cpus_per_task": options.cpus_per_task,
        "time": options.minutes,
        "partition": options.partition or None,
        "array_parallelism": options.workers or 10**6,
        "stderr_to_stdout": True,
        "wckey": None,
        "srun_args": [f"--cpus-per-task={options.cpus_per_task}"],  # 22.05 does not pass it on.
        "additional_parameters": extra,
    }
