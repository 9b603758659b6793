"""`mmgen.fit` in a process that has already started JAX, as a notebook has, and checkpoints."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import mmgen
from benchmarks import flax_peer
from benchmarks.timing import Row, in_torch, isolated, rate
from benchmarks.training import run_command, write_images
from experiments import mnist_cmmva
from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection
from mmgen.store import checkpoints

EXAMPLES = 8000
EPOCHS = 4


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        path = write_images(Path(folder), (28, 28), EXAMPLES)
        model = mnist_cmmva.FAST.plan(load_dataset(Selection(str(path)))).description.model
        plain = {
            "encoder": flax_peer.Encoder(model.encoder.layers),
            "decoder": flax_peer.Decoder(model.decoder.layers),
        }
        command = run_command(mnist_cmmva.__name__, dataset=path, epochs=EPOCHS)
        yield Row("mmgen.fit, CMMVA", isolated(_fit_rate, path, {}), {"our command": command})
        own = isolated(_fit_rate, path, plain)
        peer = in_torch(
            "training_rate", model, False, False, mnist_cmmva.FAST.batch_size, "float32"
        )
        yield Row("mmgen.fit, CMMVA in plain nn.Conv", own, {"PyTorch": peer})


def checkpoint_rows() -> Iterator[Row]:
    """Of CMMVA's size: its 1.9 million weights in 26 arrays, and two moments for each."""
    leaves = [np.random.default_rng(0).random(72_700, np.float32) for _ in range(3 * 26)]
    with tempfile.TemporaryDirectory() as folder:
        steps = iter(range(10**6))

        def save() -> None:
            position = checkpoints.Position(0, next(steps))
            checkpoints.save(Path(folder), checkpoints.Checkpoint(position, leaves))

        yield Row("Saving a checkpoint of CMMVA", rate(save, 1), {})
        yield Row("Restoring it", rate(lambda: checkpoints.restore(Path(folder)), 1), {})


def _fit_rate(path: Path, networks: dict) -> float:
    jax.numpy.zeros(1).block_until_ready()
    times: list[float] = []
    mmgen.fit(
        mnist_cmmva.EXPERIMENT,
        path,
        epochs=EPOCHS,
        callback=lambda record: times.append(time.perf_counter()),
        progress=False,
        **networks,
    )
    return EXAMPLES / statistics.median(np.diff(times))
