"""The Slurm backend. The slow tests run on a real Slurm, on loopback."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

from launch import sweep
from mmgen.cli.cluster import Cluster, joined, slurm_task_gpus
from mmgen.errors import UserError

SLURM = Path(__file__).parents[2] / "scripts" / "slurm_on_loopback.sh"


def needs_slurm(test):
    is_absent = not shutil.which("slurmctld") or os.getuid() != 0
    skip = pytest.mark.skipif(is_absent, reason="needs root, slurm-wlm and munge")
    return pytest.mark.slow(skip(test))


def task(visible, on_node, tasks, index):
    return {
        "CUDA_VISIBLE_DEVICES": visible,
        "SLURM_GPUS_ON_NODE": str(on_node),
        "SLURM_GTIDS": tasks,
        "SLURM_LOCALID": str(index),
    }


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        (task("0,1,2,3", 4, "1", 0), [0, 1, 2, 3]),
        (task("4,5,6,7", 4, "2,3", 1), [2, 3]),
        (task("0,1,2,3", 4, "0,1,2,3", 2), [2]),
        (task("2,3", 4, "0,1", 1), [0, 1]),
        (task("0,1", 2, "0", 0) | {"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, None),
    ],
)
def test_a_task_takes_its_own_gpus(environment, expected):
    assert slurm_task_gpus(environment) == expected


def test_more_tasks_than_gpus_are_refused():
    with pytest.raises(UserError, match="3 Slurm tasks share 2 GPUs"):
        slurm_task_gpus(task("0,1", 2, "0,1,2", 0))


def test_jax_is_told_of_them(monkeypatch, tmp_path):
    told = {}
    for name, value in task("0,1,2,3", 4, "0", 0).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(jax.distributed, "initialize", told.update)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    with joined(Cluster(distributed=True), tmp_path):
        assert told == {"local_device_ids": [0, 1, 2, 3]}


def test_several_tasks_on_one_node_are_joined(job, capsys):
    sweep.main(["sweep", "--backend=slurm", "--sbatch=ntasks-per-node=2", "--dry_run", *job])
    shown = capsys.readouterr().out
    assert "--distributed=True" in shown and "ntasks_per_node" not in shown


def on_slurm(script, *words, **variables):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1", "JAX_PLATFORMS": "cpu"} | variables
    command = [SLURM, "bash", "-ec", script, "bash", *words]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def launcher(workdir):
    flags = "--backend=slurm", "--cpus_per_task=1", f"--workdir={workdir}"
    return [sys.executable, "-m", "launch.sweep", *flags]


SHOW_GPUS = """
import os
from mmgen.cli.cluster import slurm_task_gpus
visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
print("".join(visible[index] for index in slurm_task_gpus(os.environ)))
"""


@needs_slurm
def test_every_gpu_of_a_job_goes_to_one_task():
    requests = "-n1 --gres=gpu:4", "-n2 --gres=gpu:4", "-n2 --gpus-per-task=2"
    script = "; ".join(f'srun -N1 --overcommit {each} "$@" | sort | xargs' for each in requests)
    output = on_slurm(script, sys.executable, "-c", SHOW_GPUS)
    assert output.splitlines() == ["0123", "01 23", "01 23"]


@needs_slurm
def test_slurm_runs_an_array_on_two_nodes_a_run(launcher, job, workdir, results):
    on_slurm('"$@"', *launcher, "--nodes=2", "--sbatch=gres=gpu:4", *job, "--seed=0,1")
    assert results() == [(0, "done"), (1, "done")]
    followers = [log.read_text() for log in workdir.glob("logs/*_1_log.out")]
    assert len(followers) == 2 and all("lends its devices" in log for log in followers)


ONCE_TRAINING = '"$@" & until grep -qs step "$WORKDIR"/logs/*.out; do sleep 0.1; done'


@needs_slurm
@pytest.mark.parametrize("stop", ["scancel --signal=USR2 1", "scontrol requeue 1"])
def test_slurm_requeues_a_run_that_has_saved(launcher, job, workdir, results, stop):
    words = *launcher, *job, "--epochs=300", "--checkpoint_seconds=999"
    on_slurm(f"{ONCE_TRAINING}; {stop}; wait $!", *words, WORKDIR=str(workdir))
    assert results() == [(0, "done")]
    assert "Resuming" in next(workdir.glob("logs/*.out")).read_text()


@needs_slurm
def test_stop_has_a_job_save_and_end(launcher, job, workdir):
    script = f'{ONCE_TRAINING}; "${{@:1:{len(launcher)}}}" --stop; wait $! || echo launcher failed'
    words = *launcher, *job, "--epochs=100000", "--checkpoint_seconds=999"
    assert "launcher failed" in on_slurm(script, *words, WORKDIR=str(workdir))
    assert list(workdir.glob("*/checkpoints/stage*"))
