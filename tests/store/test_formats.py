"""Run folders of each released format, with tiny networks. They are never rewritten."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mmgen
from experiments import mnist_dpbn
from mmgen.errors import UserError
from mmgen.sweep.run import Run

FOLDERS = sorted(config.parent for config in Path(__file__).parent.glob("format_*/*/config.json"))


@pytest.mark.parametrize(
    "folder", FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}"
)
def test_an_old_run_gives_the_answers_that_it_gave(folder):
    model, expected = mmgen.load(folder), np.load(folder.parent / "expected.npz")
    assert model.classes == ("cat", "dog")
    for method in filter(model.can, ("scores", "reconstruct")):
        answer = getattr(model, method)(expected["x"])
        np.testing.assert_allclose(answer, expected[f"{folder.name}/{method}"], 1e-3, 1e-4)


def test_a_run_from_the_future_asks_for_an_upgrade(tmp_path):
    config = shutil.copytree(FOLDERS[0], tmp_path / "run") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade mmgen"):
        mmgen.load(tmp_path)


def test_a_command_of_the_first_release_still_names_the_same_run():
    run = Run.of(mnist_dpbn.EXPERIMENT, mnist_dpbn.EXPERIMENT.fast, "data", Path())
    assert run.folder.path.name == "dpbn-unit-24-C0-seed0-a18f5980d5"
