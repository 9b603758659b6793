"""The TPU backend, against a stand-in for gcloud. The workers run the real `tpu_worker.sh`."""

import json
import shlex
import shutil
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mmgen
from launch import sweep, tpu, tpu_files
from mmgen.store import checkpoints

FAKE_GCLOUD = Path(__file__).with_name("fake_gcloud.py")

# In place of training: it writes a run folder, and ends with the status that the test gives it.
PRETENDING = """
[[ ! -d ../runs ]] || { mkdir -p ../runs/r-0123456789; echo saved >../runs/notes; }
echo begun
for _ in {1..1200}; do [[ -s $FAKE_TPU/end ]] && break; sleep 0.05; done
echo ended
exit $(<"$FAKE_TPU/end")
"""


@pytest.fixture
def pod(tmp_path, program, monkeypatch, workdir):
    """A TPU VM of two workers. Installing there gives a `python` that is a script of the test's."""
    root = tmp_path / "pod [0]"
    root.mkdir()
    program("gcloud", f'exec {shlex.join([sys.executable, "-IS", str(FAKE_GCLOUD)])} "$@"')
    program("python3", 'mkdir -p tools/bin && cp "$(command -v fake-uv)" tools/bin/uv')
    program("fake-uv", 'mkdir -p venv/bin && cp "$(command -v fake-python)" venv/bin/python')
    monkeypatch.setenv("FAKE_TPU", str(root))
    monkeypatch.setattr(tpu, "_SECONDS_BETWEEN_POLLS", 0.05)

    def runs(script):
        program("fake-python", f'echo $SLURM_PROCID >>"$FAKE_TPU/starts"\n{script}')

    def launch(*words):
        sweep.main(["sweep", "--backend=tpu", "--tpu=pod", f"--workdir={workdir}", *words])

    def between_polls(act):
        def sleep(seconds):
            act()
            time.sleep(seconds)

        monkeypatch.setattr(tpu, "time", SimpleNamespace(sleep=sleep, monotonic=time.monotonic))

    runs(PRETENDING)
    yield SimpleNamespace(
        root=root,
        runs=runs,
        launch=launch,
        between_polls=between_polls,
        starts=lambda: sorted((root / "starts").read_text().split()),
    )
    for trouble in ("flaky", "outage", "cutting"):
        (root / trouble).unlink(missing_ok=True)
    launch("--stop")


def press_ctrl_c():
    raise KeyboardInterrupt


def test_dropped_connections_start_nothing_twice(pod, job, workdir, capsys):
    (pod.root / "flaky").touch()
    (pod.root / "end").write_text("0")  # So each repeat of the start finds the TPU free again.
    pod.launch("--tunnel_through_iap", *job)
    assert pod.starts() == ["0", "1"]
    assert capsys.readouterr().out.count("begun\nended\n") == 1
    assert (workdir / "notes").read_text() == "saved\n"


def test_ctrl_c_leaves_it_running_and_the_same_command_attaches(pod, job, capsys):
    pod.between_polls(press_ctrl_c)
    with pytest.raises(SystemExit, match="130"):
        pod.launch("--internal_ip", *job)
    first = capsys.readouterr()
    assert "goes on" in first.err
    with pytest.raises(SystemExit, match="other flags"):
        pod.launch(*job, "--seed=1")

    pod.between_polls(lambda: (pod.root / "end").write_text("3"))
    with pytest.raises(SystemExit, match=r"(?s)ended.*did not finish"):
        pod.launch(*job)
    assert pod.starts() == ["0", "1"]
    assert (first.out + capsys.readouterr().out).count("begun\n") == 1


def test_stop_ends_it_and_a_cut_off_fetch_changes_nothing(pod, job, workdir, capsys):
    pod.launch("--nowait", *job)
    (pod.root / "cutting").touch()
    with pytest.raises(SystemExit, match="did not arrive whole"):
        pod.launch("--status")
    assert not workdir.exists()
    (pod.root / "cutting").unlink()
    pod.launch("--status")
    assert "is running" in capsys.readouterr().out
    pod.launch("--stop")
    assert "is not running" in capsys.readouterr().out
    assert [path.read_text() for path in pod.root.glob("*/*/launches/*/status")] == ["143\n"] * 2


@pytest.mark.slow
def test_another_workdir_is_refused_while_the_tpu_is_busy(pod, job, tmp_path, capfd):
    pod.launch("--nowait", *job)
    with pytest.raises(SystemExit, match="This failed"):
        pod.launch(f"--workdir={tmp_path / 'other'}", *job)
    assert "A sweep is training in" in capfd.readouterr().err
    assert pod.starts() == ["0", "1"]


def run_at(workdir, *steps):
    run = workdir / "r-0123456789"
    run.mkdir(parents=True)
    (run / "config.json").write_text("{}")
    (run / "metrics.jsonl").write_text(str(steps[-1]))
    for step in steps:
        saved = checkpoints.Checkpoint(checkpoints.Position(0, step), [np.full(3, step)])
        checkpoints.save(run / "checkpoints", saved)
    return run


def test_a_fetch_keeps_the_newest_checkpoints(workdir, tmp_path):
    here, _ = run_at(workdir, 1, 2), run_at(tmp_path / "newer", 3, 4)
    run_at(tmp_path / "older", 1)
    for fetched in ("newer", "older"):
        tpu_files.merge_runs(tmp_path / fetched, workdir)
        assert checkpoints.positions(here / "checkpoints") == [(0, 3), (0, 4)]
        assert checkpoints.restore(here / "checkpoints").leaves[0].tolist() == [4, 4, 4]
        assert (here / "metrics.jsonl").read_text() == "4"


def test_a_fetch_that_is_stopped_leaves_no_part_of_a_file(workdir, tmp_path, monkeypatch):
    here, there = run_at(workdir, 1, 2), run_at(tmp_path / "newer", 3, 4)
    (there / "result.json").write_text('{"status": "done"}')
    copy = shutil.copyfileobj

    def stop_in_a_checkpoint(source, target):
        if "step3" in source.name or "step4" in source.name:
            target.write(source.read(1))
            raise KeyboardInterrupt
        copy(source, target)

    monkeypatch.setattr(shutil, "copyfileobj", stop_in_a_checkpoint)
    with pytest.raises(KeyboardInterrupt):
        tpu_files.merge_runs(tmp_path / "newer", workdir)
    files = [path for path in (here / "checkpoints").rglob("*") if path.is_file()]
    assert {path.relative_to(here).parts[1][:12] for path in files} == {
        "stage0-step1",
        "stage0-step2",
    }
    assert not (here / "result.json").exists()


@pytest.mark.slow
def test_training_outlives_its_connection_and_a_preemption(
    pod, job, workdir, results, monkeypatch, capsys
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    for name in ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"):
        monkeypatch.setenv(name, address)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setattr(tpu, "_SECONDS_BETWEEN_POLLS", 0.5)
    pod.runs(f'exec {shlex.quote(sys.executable)} "$@"')
    job = [*job, "--epochs=150"]

    # It is stopped once it trains, and then the workers lose their disks.
    pod.between_polls(lambda: list(pod.root.glob("*/*/runs/*/metrics.jsonl")) and press_ctrl_c())
    with pytest.raises(SystemExit, match="130"):
        pod.launch(*job)
    pod.launch("--stop")
    for home in pod.root.glob("worker*"):
        shutil.rmtree(home)
    capsys.readouterr()

    # From here on every command is cut off twice, and for a while none gets through.
    (pod.root / "flaky").touch()
    outage = pod.root / "outage"
    pod.between_polls(lambda: outage.exists() or outage.write_text("3"))
    monkeypatch.setattr(tpu, "_SECONDS_BETWEEN_FETCHES", 3)
    pod.launch(*job)

    assert pod.starts() == ["0", "0", "1", "1"]
    (log,) = (path.read_text() for path in pod.root.glob("worker0/*/launches/*/log"))
    shown = capsys.readouterr().out
    assert log.count("Resuming") == 1
    assert shown.count("No answer") == 3
    assert log in shown.replace("No answer from pod. Trying again.\n", "")
    assert results() == [(0, "done")] and mmgen.load(workdir).classes == (3, 5, 8)
    (there,) = pod.root.glob("worker0/*/runs/*/metrics.jsonl")
    metrics = (workdir / there.parent.name / there.name).read_text()
    steps = [json.loads(line)["step"] for line in metrics.splitlines()]
    assert metrics == there.read_text() and steps == sorted(set(steps))
    (home,) = pod.root.glob("worker1/mmgen-*/")
    assert "jax[tpu]" in (home / "sweep/requirements.txt").read_text()
    assert not (home / "runs").exists()
