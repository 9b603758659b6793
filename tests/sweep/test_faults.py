"""Real processes that are stopped, killed or short of disk, in a recipe of two stages."""

import json
import multiprocessing
import os
import resource
import signal
import time

import numpy as np
import pytest

from experiments import mnist_cmmva
from mmgen.cli.training import main
from mmgen.store import checkpoints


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
    while not list(workdir.glob(f"*/checkpoints/stage{stage}-step?")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)


def test_a_sweep_killed_at_twenty_random_moments_ends_bit_for_bit_the_same(
    command, alone, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    # Each process is forked from one that has done the imports, and has not started JAX.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["experiments.mnist_cmmva", "orbax.checkpoint"])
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
    newest = folder / "stage{}-step{}".format(*checkpoints.positions(folder)[-1])
    with max(newest.rglob("*"), key=os.path.getsize).open("r+b") as file:
        file.seek(10**5)
        file.write(b"flipped")
    out, error = start(*command).communicate()
    assert "Resuming" in out and "is damaged" in error
    assert outcomes(tmp_path).items() <= alone.items() and outcomes(tmp_path)


def test_a_run_outlives_its_hosts_and_resumes_on_fewer(
    start, start_hosts, command, alone, tmp_path
):
    places = [f"--workdir={tmp_path}"], ["--workdir=/nowhere"]
    leader, other = start_hosts(command, *places, devices=1)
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
