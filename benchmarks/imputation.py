"""`model.impute`, NumPy in and out, in a program that leaves JAX's settings alone."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import mmgen
from benchmarks.timing import TORCH_ENVIRONMENT, Row, isolated, rate
from benchmarks.training import run_command, write_images


def rows() -> Iterator[Row]:
    for name, examples, torch_batches in [("MMVA", 1000, (250, 1000)), ("CMMVA", 102, (100,))]:
        with tempfile.TemporaryDirectory() as folder:
            flags = {"dataset": write_images(Path(folder), (28, 28), 100), "workdir": folder}
            run_command(
                f"experiments.mnist_{name.lower()}", flags | {"epochs": 1, "pretrain_epochs": 0}
            )
            net = mmgen.load(folder).description.model.architecture
            for method in ("fit", "chain"):
                ours = isolated(_our_rate, folder, examples, method)
                peer = isolated(
                    _torch_rate, net, torch_batches, method, environment=TORCH_ENVIRONMENT
                )
                yield Row(f"Imputation, {name}, {method}", ours, {"PyTorch": peer})


def _our_rate(folder: str, examples: int, method: Any) -> float:
    model, x = mmgen.load(folder), np.random.default_rng(0).uniform(0, 255, (examples, 28, 28))
    x[x < 128] = np.nan
    return rate(lambda: model.impute(x, method=method), examples)


def _torch_rate(*options: Any) -> float:
    from benchmarks import torch_peer

    return torch_peer.imputation_rate(*options)
