"""Real processes with different numbers of devices."""

import json

import pytest


@pytest.mark.parametrize(
    "command",
    [
        ["experiments.mnist_cmmva", "--optimizer=adam", "--learning_rate=1e-4"],
        ["experiments.mnist_dpbn", "--layers=70-3", "--classes=", "--learning_rate=1e-3", "--C=1"],
    ],
    ids=["cmmva", "dpbn"],
)
def test_a_batch_that_the_devices_do_not_divide_gives_the_same_result(
    start, bars, tmp_path, command
):
    results = []
    for devices in (1, 3):
        flags = (
            f"--dataset={bars}",
            f"--workdir={tmp_path}/{devices}",
            "--epochs=2",
            "--batch_size=20",
        )
        _, error = start("-m", *command, *flags, devices=devices).communicate(timeout=300)
        assert "Error" not in error
        results.append(json.loads((tmp_path / f"{devices}" / "results.json").read_text())[0])
    for name in ("train_error", "test_elbo" if "test_elbo" in results[0] else "test_mse"):
        assert results[1][name] == pytest.approx(results[0][name], rel=2e-4)
