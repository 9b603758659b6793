"""Workers that each train a share of the sweep: one per GPU or group of cores, or one for a TPU."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from launch.job import Job, logs, shown
from launch.options import Options
from mmgen import machine
from mmgen.cli.process import cores
from mmgen.errors import UserError
from mmgen.report.progress import say

WHEN_STOPPED = "The same command resumes from the last checkpoints."

Worker = tuple[list[str], dict[str, str]]


def launch(job: Job, options: Options) -> None:
    """Trains the sweep on this machine, and waits for it.

    Args:
        job: The sweep.
        options: The launcher's flags.
    """
    workers = _workers(job, options.workers)
    if options.dry_run:
        return say("\n".join(shown(*worker) for worker in workers))
    job.fetch_data()
    logs(job.workdir).mkdir(parents=True, exist_ok=True)
    paths = [logs(job.workdir) / f"worker{index}.log" for index in range(len(workers))]
    say(f"Training {job.members} runs on {len(workers)} workers. Logs: {logs(job.workdir)}")
    processes = []
    try:
        for (command, environment), path in zip(workers, paths, strict=True):
            with path.open("a") as log:
                processes.append(
                    subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
                )
        for process in processes:
            process.wait()
    finally:
        for process in processes:
            process.terminate()  # If it is still training, it saves and stops.
        for process in processes:
            process.wait()
    failures = [
        f"{path}: {(path.read_text(errors='replace').splitlines() or ['killed'])[-1]}"
        for process, path in zip(processes, paths, strict=True)
        if process.returncode
    ]
    if failures:
        raise UserError("Not every worker finished.\n" + "\n".join(failures))
    return None


def look(options: Options, workdir: Path) -> str:
    """Adds nothing to what the run folders say."""
    return ""


def stop(options: Options, workdir: Path) -> None:
    """Refuses, since local workers end with their launcher."""
    raise UserError("--stop is for --backend=slurm or tpu. Stop a local launcher with Ctrl-C.")


def _workers(job: Job, most: int) -> list[Worker]:
    gpus = _gpus()
    if not gpus and _may_use_tpu():
        # Only one process can hold a TPU. --devices_per_run trains runs side by side within it.
        return [(job.command(sys.executable), {})]
    units = len(gpus) or machine.usable_cores()
    count = min(most or units // (job.devices_per_run or 1) or 1, units, job.members)
    commands = [
        job.command(sys.executable, num_shares=count, share=index, devices_per_run=0)
        for index in range(count)
    ]
    if gpus:
        groups = zip(commands, np.array_split(gpus, count), strict=True)
        return [(command, {"CUDA_VISIBLE_DEVICES": ",".join(own)}) for command, own in groups]
    # Under a CPU quota a worker may run on more cores than it can keep busy.
    allowed, busy = np.array_split(cores(), count), np.array_split(range(units), count)
    workers = []
    for command, own, share in zip(commands, allowed, busy, strict=True):
        pinning = ["taskset", "--cpu-list", ",".join(map(str, own))]
        devices = os.environ.get("JAX_NUM_CPU_DEVICES", min(len(share), machine.MAX_CPU_DEVICES))
        pinned = [*pinning, *command] if shutil.which("taskset") else command
        workers.append((pinned, {"JAX_NUM_CPU_DEVICES": str(devices)}))
    return workers


def _may_use_tpu() -> bool:
    """Looks for JAX's TPU library, since starting JAX here would take the TPU from the worker."""
    has_library = "TPU_LIBRARY_PATH" in os.environ or importlib.util.find_spec("libtpu") is not None
    return has_library and "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu")


def _gpus() -> list[str]:
    """Asks the driver, since starting JAX here would take the GPUs' memory from the workers."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu not in ("", "-1")]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.split()
