"""Real processes, stopped part of the way through a recipe of two stages."""

import signal
import time

import numpy as np
import pytest

from mmgen.store import checkpoints


@pytest.fixture(scope="module")
def launch(start, bars):
    def run(workdir, devices=2):
        flags = ["--pretrain_epochs=3", "--epochs=3", "--batch_size=17", "--dropout=0.3"]
        flags += [f"--dataset={bars}", f"--workdir={workdir}", "--checkpoint_seconds=0"]
        return start("-m", "experiments.mnist_cmmva", "--network=mlp", *flags, devices=devices)

    return run


def finish(process):
    out, error = process.communicate()
    assert process.returncode == 0, error
    return out


def outcome(workdir):
    (folder,) = workdir.glob("C*")
    with np.load(folder / "weights.npz") as weights:
        arrays = {name: weights[name].tobytes() for name in weights}
    return arrays, (folder / "metrics.jsonl").read_text(), (workdir / "results.json").read_text()


def stop(process, workdir, stage, number):
    while not list(workdir.glob(f"*/checkpoints/stage{stage}-step?")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.005)
    process.send_signal(number)
    return process.communicate()[1]


def test_a_run_that_is_stopped_and_killed_ends_bit_for_bit_the_same(launch, tmp_path):
    alone, stopped = tmp_path / "alone", tmp_path / "stopped"
    finish(launch(alone))

    process = launch(stopped)
    error = stop(process, stopped, 0, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    assert "same command resumes" in error and "Traceback" not in error
    stop(launch(stopped), stopped, 1, signal.SIGKILL)
    assert not list(stopped.glob("*/result.json"))

    (folder,) = stopped.glob("*/checkpoints")
    newest = folder / "stage{}-step{}".format(*checkpoints.positions(folder)[-1])
    for path in filter(lambda path: path.is_file(), newest.rglob("*")):
        path.write_bytes(path.read_bytes()[:10])
    assert "Resuming" in finish(launch(stopped))
    assert outcome(stopped) == outcome(alone)
