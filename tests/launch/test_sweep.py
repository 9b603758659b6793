"""The launcher's command line, and its local backend."""

import shlex

import pytest

from launch import local, sweep
from mmgen import machine
from mmgen.data import builtin
from mmgen.errors import UserError


@pytest.fixture
def dry_run(job, capsys, monkeypatch):
    """Gives each local worker's command, on a machine whose accelerators the test makes up."""
    for name in ("JAX_PLATFORMS", "JAX_NUM_CPU_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)

    def run(*flags):
        sweep.main(["sweep", "--dry_run", *job, *flags])
        return [shlex.split(line) for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.mark.slow
def test_local_workers_fill_one_table_and_report_a_failure(job, workdir, results, capsys):
    argv = ["sweep", f"--workdir={workdir}", *job, "--seed=0,1", "--learning_rate=1e-3,1e9"]
    with pytest.raises(SystemExit, match="turned non-finite"):
        sweep.main(argv)
    assert sorted(results()) == [(s, end) for s in (0, 1) for end in ("done", "failed")]
    assert "| 2 " in (workdir / "summary.md").read_text()

    next(workdir.glob("*/weights.npz")).with_name("result.json").unlink()
    capsys.readouterr()
    sweep.main(["sweep", f"--workdir={workdir}", "--status"])
    assert "unfinished, cnn epoch 4" in capsys.readouterr().out


def test_each_gpu_gets_a_worker(dry_run, program):
    program("nvidia-smi", "printf 'GPU-a\\nGPU-b\\nGPU-c\\nGPU-d\\n'")
    assert [words[0] for words in dry_run("--seed=0,1,2", "--devices_per_run=2")] == [
        "CUDA_VISIBLE_DEVICES=GPU-a,GPU-b",
        "CUDA_VISIBLE_DEVICES=GPU-c,GPU-d",
    ]


def test_one_worker_holds_a_tpu(dry_run, program, tmp_path, monkeypatch):
    program("nvidia-smi", "exit 1")
    (tmp_path / "libtpu.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(local, "cores", lambda: list(range(8)))
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    (words,) = dry_run("--seed=0,1,2", "--devices_per_run=1")
    assert [word for word in words if "devices_per_run" in word] == ["--devices_per_run=1"]
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert len(dry_run("--seed=0,1,2")) == 3


def test_workers_keep_within_a_cpu_quota(dry_run, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(local, "cores", lambda: list(range(64)))
    monkeypatch.setattr(machine, "usable_cores", lambda: 3)
    assert [words[0] for words in dry_run("--seed=0,1,2,3,4")] == ["JAX_NUM_CPU_DEVICES=1"] * 3
    assert [words[0] for words in dry_run()] == ["JAX_NUM_CPU_DEVICES=3"]


@pytest.mark.parametrize("backend", ["local", "slurm"])
def test_data_is_fetched_before_anything_starts(backend, workdir, program, monkeypatch):
    fetched = []

    def fetch(name, data_dir, extra):
        fetched.append((name, str(data_dir), extra))
        if name == "mnist":
            raise UserError("offline")

    monkeypatch.setattr(builtin, "fetch", fetch)
    program("squeue", "")
    program("sbatch", "exit 1")
    flags = "--dataset=mnist,fashion_mnist", "--seed=0,1", "--data_dir=/my data"
    launcher = f"--backend={backend}", f"--workdir={workdir}"
    with pytest.raises(SystemExit, match="offline"):
        sweep.main(["sweep", *launcher, "--", "experiments.mnist_cnn", *flags])
    assert fetched == [("fashion_mnist", "/my data", False), ("mnist", "/my data", False)]
    assert not workdir.exists()


@pytest.mark.parametrize("backend", sweep.BACKENDS)
def test_a_dry_run_quotes_its_commands_and_touches_nothing(
    job, tag, workdir, program, capsys, backend
):
    program("gcloud", "exit 1")
    sweep.main(
        ["sweep", f"--backend={backend}", "--tpu=pod", f"--workdir={workdir}", "--dry_run", *job]
    )
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "--tag" in line)
    words = shlex.split(line)
    assert f"--tag={tag}" in (shlex.split(words[-1]) if backend == "tpu" else words)
    assert not workdir.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Put an experiment after --"),
        (["--", "experiments.absent"], "not an experiment"),
        (["--", "experiments.mnist_cnn", "--epochs=x"], "takes a whole number"),
        (["--backend=tpu", "--dry_run", "--", "experiments.mnist_cnn"], "--tpu=NAME"),
        (["--backend=slurm", "--partition=a\nb", "--", "experiments.mnist_cnn"], "line break"),
        (["--stop", "--dry_run"], "Leave it out"),
    ],
)
def test_a_mistake_is_found_before_anything_starts(words, message):
    with pytest.raises(SystemExit, match=message):
        sweep.main(["sweep", *words])
