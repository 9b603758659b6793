import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection

# Compiling is most of the suite's time, and these shorten it.
QUICKLY = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
os.environ["XLA_FLAGS"] = f"{QUICKLY} {os.environ.get('XLA_FLAGS', '')}"
jax.config.update("jax_num_cpu_devices", 2)
# Tests run side by side, so a spinning thread would take another test's core.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
threadpool_limits(1)
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


def pytest_collection_modifyitems(items):
    """The longest test goes first, or it would end the suite with the other cores idle."""
    items.sort(key=lambda item: "protocol[MaxMarginClassifier" not in item.name)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Unoptimised code compiles in half the time, and runs several times slower."""
    computes = item.get_closest_marker("computes") or "real_data" in item.fixturenames
    jax.config.update("jax_disable_most_optimizations", not computes)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not computes)


@pytest.fixture(scope="session", autouse=True)
def private_cache(pytestconfig):
    """Tests and commands share their compilations with each other, and not with the user's."""
    shared = str(pytestconfig.cache.mkdir("compiled"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", shared)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        jax.config.update("jax_compilation_cache_dir", shared)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        yield


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    """Finds a file or folder in the data directory, or skips the test."""

    def find(name):
        path = Path(os.environ.get("MMGEN_DATA_DIR", ROOT / "data")).resolve() / name
        if not path.exists():
            pytest.skip(f"needs {name} in $MMGEN_DATA_DIR")
        return path

    return find


@pytest.fixture(scope="session")
def digits():
    return load_dataset(Selection("mnist_5k"))


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """An .npz of 9×10 images sorted by class: a bright bar whose row is the class, in noise."""
    labels = np.repeat([3, 5, 8], 30)
    images = np.random.default_rng(0).integers(0, 60, (90, 9, 10)).astype(np.uint8)
    images[np.arange(90), labels] = 255
    path = tmp_path_factory.mktemp("data") / "bars.npz"
    np.savez(path, x=images, y=labels)
    return path


@pytest.fixture(scope="session")
def start():
    """Starts `python ARGUMENTS` as a user would, on a given number of CPU devices."""

    def launch(*arguments, devices=2, **options):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=ROOT,
            env=environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            **options,
        )

    return launch


@pytest.fixture(scope="session")
def start_hosts(start):
    """Starts one process for each list of flags, as hosts that meet on loopback."""

    def launch(command, *own_flags, devices=2):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        joining = f"--coordinator=127.0.0.1:{port}", f"--num_processes={len(own_flags)}"
        return [
            start("-m", *command, *flags, *joining, f"--process_id={index}", devices=devices)
            for index, flags in enumerate(own_flags)
        ]

    return launch


@pytest.fixture(scope="session")
def train(bars):
    """Runs an experiment's command line in this process, and returns the workdir's results.

    Figures take as long as a short run does, so it draws them only if asked.
    """
    import json
    from dataclasses import replace

    from mmgen.cli.training import main

    def run(module, workdir, *flags, draws=False):
        experiment = module.EXPERIMENT
        if not draws:
            experiment = replace(experiment, figures=(), summaries=())
        argv = ["test", f"--dataset={bars}", f"--workdir={workdir}", *flags]
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))
            main(experiment, module.__doc__, argv)
        return json.loads((workdir / "results.json").read_text())

    return run
