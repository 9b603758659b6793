import json

import pytest


@pytest.fixture
def tag():
    """Each backend passes on a tag that a shell would mangle."""
    return """it's "$(touch x)"; a b"""


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "Project [2026]" / """it's "$HOME" {a} *"""


@pytest.fixture
def job(bars, tag):
    flags = "--network=mlp", "--epochs=4", "--batch_size=16", f"--tag={tag}", f"--dataset={bars}"
    return ["--", "experiments.mnist_cnn", *flags]


@pytest.fixture
def results(workdir, tag):
    def read():
        rows = json.loads((workdir / "results.json").read_text())
        assert all(row["tag"] == tag for row in rows)
        return [(row["seed"], row["status"]) for row in rows]

    return read


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script first on PATH."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=":")

    def write(name, text):
        (folder / name).write_text(f"#!/bin/bash\n{text}\n")
        (folder / name).chmod(0o755)

    return write
