"""One worker per GPU, or per group of cores. Each trains a share of the sweep."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np

from launch.job import Job, logs, shown
from launch.options import Options
from mmgen.cli.process import MAX_CPU_DEVICES, cores
from mmgen.errors import UserError
from mmgen.report.progress import say
from mmgen.sweep.interrupts import deferred_interrupts

Worker = tuple[list[str], dict[str, str]]


def launch(job: Job, options: Options) -> None:
    workers = _workers(job, options.workers)
    if options.dry_run:
        return say("\n".join(shown(*worker) for worker in workers))
    logs(job.workdir).mkdir(parents=True, exist_ok=True)
    paths = [logs(job.workdir) / f"worker{index}.log" for index in range(len(workers))]
    say(f"Training {job.members} runs on {len(workers)} workers. Logs: {logs(job.workdir)}")
    with deferred_interrupts() as signal, ExitStack() as stack:
        processes = []
        for (command, environment), path in zip(workers, paths, strict=True):
            log = stack.enter_context(path.open("a"))
            process = subprocess.Popen(
                command, env=os.environ | environment, stdout=log, stderr=log
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.terminate)  # It saves and stops, and leaving waits for that.
        while not signal() and any(process.poll() is None for process in processes):
            time.sleep(0.1)
    failures = [
        f"{path}: {(path.read_text().splitlines() or ['killed'])[-1]}"
        for process, path in zip(processes, paths, strict=True)
        if process.returncode
    ]
    if failures:
        raise UserError("Not every worker finished.\n" + "\n".join(failures))
    return None


def look(options: Options, workdir: object) -> str:
    """The run folders say all that there is to say."""
    return ""


def _workers(job: Job, most: int) -> list[Worker]:
    gpus = _gpus()
    units = gpus or [str(core) for core in cores()]
    count = min(most or len(units) // (job.how.devices_per_run or 1) or 1, len(units), job.members)
    workers = []
    for index, group in enumerate(np.array_split(units, count)):
        command = job.command(sys.executable, num_shares=count, share=index, devices_per_run=0)
        own = ",".join(group)
        if gpus:
            workers.append((command, {"CUDA_VISIBLE_DEVICES": own}))
        else:
            pinning = ["taskset", "--cpu-list", own] if shutil.which("taskset") else []
            devices = os.environ.get("JAX_NUM_CPU_DEVICES", f"{min(len(group), MAX_CPU_DEVICES)}")
            workers.append(([*pinning, *command], {"JAX_NUM_CPU_DEVICES": devices}))
    return workers


def _gpus() -> list[str]:
    """Asks the driver, since starting JAX here would take the GPUs' memory from the workers."""
    if os.environ.get("JAX_PLATFORMS") == "cpu" or not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu not in ("", "-1")]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.split()
