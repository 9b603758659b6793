"""Real processes that are stopped, killed or short of disk, in a recipe of two stages."""

import json
import multiprocessing
import resource
import signal
import socket
import time

import numpy as np
import pytest

from experiments import mnist_cmmva
from mmgen.cli.training import main
from mmgen.store import checkpoints

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def command(bars):
    flags = "--network=mlp", "--pretrain_epochs=3", "--epochs=3", "--batch_size=17", "--dropout=0.3"
    return ["experiments.mnist_cmmva", *flags, f"--dataset={bars}", "--checkpoint_seconds=0"]


@pytest.fixture(scope="module")
def alone(start, command, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    finish(start("-m", *command, "--C=10,1000", f"--workdir={workdir}"))
    return outcomes(workdir)


def finish(process):
    out, error = process.communicate(timeout=200)
    assert process.returncode == 0, error
    return out


def outcomes(workdir):
    def outcome(folder):
        with np.load(folder / "weights.npz") as weights:
            arrays = {name: weights[name].tobytes() for name in weights}
        return arrays, *((folder / name).read_text() for name in ("metrics.jsonl", "result.json"))

    return {folder.name: outcome(folder) for folder in workdir.glob("C*")}


def await_checkpoint(process, workdir, stage):
    while not list(workdir.glob(f"*/checkpoints/stage{stage}-step?.npz")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def test_a_sweep_killed_at_twenty_random_moments_ends_bit_for_bit_the_same(
    command, alone, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    # Each process is forked from one that has done the imports, and has not started JAX.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["experiments.mnist_cmmva"])
    argv = [*command, "--C=10,1000", f"--workdir={tmp_path}"]

    def written():
        return {*tmp_path.glob("*/checkpoints/*"), *tmp_path.glob("*/figures/*")}

    def begin():
        process = context.Process(target=main, args=(mnist_cmmva.EXPERIMENT, "", argv))
        process.start()
        return process

    for delay in np.random.default_rng(0).uniform(0, 0.08, 20):
        # Counting from its first write puts the kills among the steps and saves, not the start-up.
        before, process = written(), begin()
        while process.is_alive() and not written() - before:
            time.sleep(0.002)
        time.sleep(delay)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    (process := begin()).join()
    assert process.exitcode == 0 and outcomes(tmp_path) == alone


def test_sigterm_a_full_disk_and_a_damaged_checkpoint_lose_nothing(start, command, alone, tmp_path):
    command = ["-m", *command, f"--workdir={tmp_path}"]
    process = start(*command)
    await_checkpoint(process, tmp_path, 1)
    process.terminate()
    error = process.communicate()[1]
    assert process.returncode == 128 + signal.SIGTERM
    assert error == "Stopped. The same command resumes from the last checkpoint.\n"

    process = start(*command)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10**5, 10**5))
    error = process.communicate()[1]
    assert process.returncode == 1 and "Cannot write" in error and "Traceback" not in error

    (folder,) = tmp_path.glob("*/checkpoints")
    with (folder / "stage{}-step{}.npz".format(*checkpoints.positions(folder)[-1])).open(
        "r+b"
    ) as file:
        file.seek(10**5)
        file.write(b"flipped")
    out, error = start(*command).communicate()
    assert "Resuming" in out and "is damaged" in error
    assert outcomes(tmp_path).items() <= alone.items() and outcomes(tmp_path)


def test_a_run_outlives_its_hosts_and_resumes_on_fewer(
    start, start_hosts, command, alone, tmp_path
):
    places = [f"--workdir={tmp_path}"], ["--workdir=/nowhere"]
    leader, other = start_hosts(command, *places, devices=2)
    await_checkpoint(leader, tmp_path, 0)
    other.terminate()
    for host in (leader, other):
        assert "same command resumes" in host.communicate(timeout=60)[1]
        assert host.returncode == 128 + signal.SIGTERM

    leader, other = start_hosts(command, *places, devices=1)
    await_checkpoint(leader, tmp_path, 1)
    other.kill()
    other.communicate()
    error = leader.communicate(timeout=60)[1]
    assert leader.returncode == 1 and "Another host died" in error and "Traceback" not in error

    assert "Resuming" in finish(start("-m", *command, f"--workdir={tmp_path}"))
    ((name, (*_, result)),) = outcomes(tmp_path).items()
    elbo, expected = (json.loads(text)["test_elbo"] for text in (result, alone[name][-1]))
    assert elbo == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("flag", "message"), [("--seed=1", "hosts differ"), ("--dataset=absent", "Host 1 stopped")]
)
def test_hosts_that_disagree_both_stop(start_hosts, command, tmp_path, flag, message):
    hosts = start_hosts([*command, f"--workdir={tmp_path}"], [], [flag], devices=1)
    errors = [host.communicate(timeout=60)[1] for host in hosts]
    assert message in errors[0] and all(error.startswith("Error: ") for error in errors)
    assert not list(tmp_path.iterdir())


def test_two_hosts_led_by_the_second_are_killed_and_resume_to_the_same_bits(
    start, command, tmp_path, monkeypatch
):
    def hosts(workdir):
        """As on a TPU pod, the host that has the workdir leads, whatever its number."""
        workdir.mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        for name in ("JAX_COORDINATOR_ADDRESS", "JAX_COORDINATOR_BIND_ADDRESS"):
            monkeypatch.setenv(name, address)
        for index, own in enumerate([tmp_path / "absent", workdir]):
            job = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2, "LOCALID": 0}
            for name, value in (job | {"PROCID": index}).items():
                monkeypatch.setenv(f"SLURM_{name}", str(value))
            yield start("-m", *command, "--distributed", f"--workdir={own}", devices=1)

    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert ["lends its devices" in finish(host) for host in list(hosts(whole))] == [True, False]
    processes = list(hosts(killed))
    await_checkpoint(processes[1], killed, 1)
    for process in processes:
        process.kill()
        process.communicate()
    assert not list(killed.glob("*/result.json"))
    assert "Resuming" in [finish(host) for host in list(hosts(killed))][1]
    assert outcomes(killed) == outcomes(whole) != {} and not (tmp_path / "absent").exists()


def test_pegasos_on_many_classes_shows_progress_and_stops_when_asked(start, tmp_path):
    x = np.random.default_rng(0).normal(size=(3000, 8))
    np.savez(tmp_path / "many.npz", x=x, y=np.arange(3000) % 1000)
    flags = f"--dataset={tmp_path / 'many.npz'}", f"--workdir={tmp_path}", "--C=0", "--epochs=0"
    process = start("-m", "experiments.mnist_mmva", *flags, "--pegasos_steps=100000000")
    assert any(line.startswith("Pegasos 0%") for line in process.stdout)
    process.terminate()
    assert "Stopped" in process.communicate(timeout=60)[1]
