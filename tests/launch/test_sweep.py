"""The launcher, with real processes. Each backend passes on a tag that a shell would mangle."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import mmgen
from launch import sweep

HERE = Path(__file__).parent
SLURM = HERE.parent.parent / "scripts" / "slurm_on_loopback.sh"
TAG = """it's "$(touch x)"; a b"""

needs_slurm = pytest.mark.skipif(
    not shutil.which("slurmctld") or os.getuid() != 0, reason="needs root, slurm-wlm and munge"
)


@pytest.fixture
def job(bars):
    flags = "--network=mlp", "--epochs=4", "--batch_size=16", f"--tag={TAG}", f"--dataset={bars}"
    return ["--", "experiments.mnist_cnn", *flags]


def results(workdir):
    rows = json.loads((workdir / "results.json").read_text())
    assert all(row["tag"] == TAG for row in rows)
    return [(row["seed"], row["status"]) for row in rows]


def executable(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_local_workers_fill_one_table_and_report_a_failure(job, tmp_path, capsys):
    argv = ["sweep", f"--workdir={tmp_path}", *job, "--seed=0,1", "--learning_rate=1e-3,1e9"]
    with pytest.raises(SystemExit, match="turned non-finite"):
        sweep.main(argv)
    assert sorted(results(tmp_path)) == [(s, end) for s in (0, 1) for end in ("done", "failed")]
    assert "| 2 " in (tmp_path / "summary.md").read_text()

    next(tmp_path.glob("*/weights.npz")).with_name("result.json").unlink()
    capsys.readouterr()
    sweep.main(["sweep", f"--workdir={tmp_path}", "--status"])
    assert "unfinished, cnn epoch 4" in capsys.readouterr().out


def test_each_gpu_gets_a_worker(job, tmp_path, monkeypatch, capsys):
    executable(tmp_path / "nvidia-smi", "printf 'GPU-a\\nGPU-b\\nGPU-c\\nGPU-d\\n'")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    sweep.main(["sweep", "--dry_run", *job, "--seed=0,1,2", "--devices_per_run=2"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "CUDA_VISIBLE_DEVICES=GPU-a,GPU-b",
        "CUDA_VISIBLE_DEVICES=GPU-c,GPU-d",
    ]


@pytest.mark.parametrize("backend", sweep.BACKENDS)
def test_a_dry_run_quotes_its_commands_and_touches_nothing(job, tmp_path, capsys, backend):
    workdir = tmp_path / "new"
    sweep.main(
        ["sweep", f"--backend={backend}", "--tpu=pod", f"--workdir={workdir}", "--dry_run", *job]
    )
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "--tag" in line)
    words = shlex.split(line)
    assert f"--tag={TAG}" in (shlex.split(words[-1]) if backend == "tpu" else words)
    assert not workdir.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Put an experiment after --"),
        (["--", "experiments.absent"], "not an experiment"),
        (["--", "experiments.mnist_cnn", "--epochs=x"], "takes a whole number"),
        (["--backend=tpu", "--dry_run", "--", "experiments.mnist_cnn"], "--tpu=NAME"),
        (["--backend=slurm", "--partition=a\nb", "--", "experiments.mnist_cnn"], "line break"),
    ],
)
def test_a_mistake_is_found_before_anything_starts(words, message):
    with pytest.raises(SystemExit, match=message):
        sweep.main(["sweep", *words])


def test_a_tpu_trains_on_every_worker_and_its_runs_come_back(job, tmp_path, monkeypatch):
    python = shlex.quote(sys.executable)
    executable(tmp_path / "gcloud", f'exec {python} {HERE / "fake_gcloud.py"} "$@"')
    executable(tmp_path / "python", f'exec {python} "$@"')
    executable(tmp_path / "python3", f"mkdir -p venv/bin && cp {tmp_path}/python venv/bin")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    for name in ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"):
        monkeypatch.setenv(name, address)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("FAKE_TPU", str(tmp_path))
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")

    workdir = tmp_path / "my runs"
    sweep.main(["sweep", "--backend=tpu", "--tpu=pod", "--zone=z", f"--workdir={workdir}", *job])
    assert results(workdir) == [(0, "done")] and mmgen.load(workdir).classes == (3, 5, 8)
    (home,) = tmp_path.glob("worker1/mmgen-*")
    assert "jax[tpu]" in (home / "requirements.txt").read_text()
    assert (home / "mmgen" / "__init__.py").exists() and not (home / "runs").exists()


def on_slurm(script, *words):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    launch = [sys.executable, "-m", "launch.sweep", "--backend=slurm", "--cpus_per_task=1", *words]
    command = [SLURM, "bash", "-ec", script, "bash", *launch]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@needs_slurm
def test_slurm_runs_an_array_on_two_nodes_a_run(job, tmp_path):
    on_slurm('"$@"', "--nodes=2", f"--workdir={tmp_path}", *job, "--seed=0,1")
    assert results(tmp_path) == [(0, "done"), (1, "done")]
    assert all("lends its devices" in log.read_text() for log in tmp_path.glob("logs/*_1_log.out"))


@needs_slurm
@pytest.mark.parametrize("stop", ["scancel --signal=USR2 1", "scontrol requeue 1"])
def test_slurm_requeues_a_run_that_has_saved(job, tmp_path, stop):
    script = (
        f'"$@" & until grep -qs step {tmp_path}/logs/*.out; do sleep 0.1; done; {stop}; wait $!'
    )
    on_slurm(script, f"--workdir={tmp_path}", *job, "--epochs=300", "--checkpoint_seconds=999")
    assert results(tmp_path) == [(0, "done")]
    assert "Resuming" in next(tmp_path.glob("logs/*.out")).read_text()
