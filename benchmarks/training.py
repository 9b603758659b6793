"""Whole epochs through the command line, against the peers' bare steps."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import flax_peer
from benchmarks.timing import TORCH_ENVIRONMENT, Row, isolated
from experiments import mnist_cmmva, mnist_mmva, svhn_cmmva
from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection

# Name, experiment, image shape, examples, epochs, and the settings that differ from the default.
Case = tuple[str, Any, tuple[int, ...], int, int, dict[str, Any]]

CMMVA: list[Case] = [
    ("CMMVA, batch 500", mnist_cmmva, (28, 28), 60_000, 2, {"batch_size": 500}),
    ("CMMVA, default batch", mnist_cmmva, (28, 28), 60_000, 2, {}),
]
OTHERS: list[Case] = [
    ("CMMVA on 40×56×3, batch 256", mnist_cmmva, (40, 56, 3), 2560, 2, {"batch_size": 256}),
    ("MMVA", mnist_mmva, (28, 28), 50_000, 3, {"pretrain_epochs": 0, "validation_size": 0}),
    ("SVHN", svhn_cmmva, (32, 32, 3), 3000, 2, {"pretrain_epochs": 0}),
]


def rows(cases: list[Case]) -> Iterator[Row]:
    for name, module, shape, examples, epochs, changes in cases:
        with tempfile.TemporaryDirectory() as folder:
            path = write_images(Path(folder), shape, examples)
            flags = {"dataset": path, "workdir": folder, "epochs": epochs, **changes}
            ours, seconds = run_command(module.__name__, flags)
            settings = replace(module.EXPERIMENT.fast, **changes)
            settings = replace(settings, feature_dropout=settings.classifier_dropout)  # As costly.
            net = settings.vae(load_dataset(Selection(str(path)))).architecture
        options = net, settings.normalize_contrast, settings.binarize, settings.batch_size
        peers = {"PyTorch": isolated(_torch_rate, *options, environment=TORCH_ENVIRONMENT)}
        if module is mnist_cmmva:
            peers["plain Flax"] = isolated(flax_peer.training_rate, net, settings.batch_size)
        yield Row(f"Training {name}", ours, peers, f"first step after {seconds:.0f} s")


def write_images(folder: Path, shape: tuple[int, ...], examples: int) -> Path:
    """Noise trains as fast as anything else, and needs no download."""
    x = np.random.default_rng(0).integers(0, 256, (examples, *shape), np.uint8)
    y = np.arange(examples) % 10
    np.savez(folder / "noise.npz", x_train=x, y_train=y, x_test=x[:100], y_test=y[:100])
    return folder / "noise.npz"


def run_command(module: str, flags: dict[str, Any]) -> tuple[float, float]:
    """The examples per second that it reports at its last step, and the seconds to its first."""
    command = [sys.executable, "-m", module, *(f"--{k}={value}" for k, value in flags.items())]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        steps = [(line, time.perf_counter()) for line in process.stdout if " step " in line]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    reported = re.findall(r"([\d,]+)/s", steps[-1][0])[0] if steps[1:] else "nan"
    return float(reported.replace(",", "")), steps[0][1] - started


def _torch_rate(*options: Any) -> float:
    from benchmarks import torch_peer

    return torch_peer.training_rate(*options)
