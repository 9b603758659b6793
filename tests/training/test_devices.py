"""Real processes with different numbers of devices, which do not divide the batch."""

import json

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def flags(bars):
    return f"--dataset={bars}", "--epochs=2", "--batch_size=21"


def check_agreement(processes, folder, metric):
    assert not any(process.communicate(timeout=600)[1] for process in processes)
    first, second = (json.loads(path.read_text())[0] for path in folder.glob("*/results.json"))
    for name in ("train_error", metric):
        assert first[name] == pytest.approx(second[name], rel=2e-4)


def test_the_solve_on_eight_devices_gives_the_result_of_one(start, flags, tmp_path):
    flags += "--layers=6", "--classes=", "--learning_rate=1e-3", "--C=1"
    processes = [
        start("-m", "experiments.mnist_dpbn", *flags, f"--workdir={tmp_path}/{n}", devices=n)
        for n in (1, 8)
    ]
    check_agreement(processes, tmp_path, "test_mse")
