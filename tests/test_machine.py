"""What a command takes from its machine. Each test has a process of its own."""

import shutil
import socket
import subprocess
import sys

import pytest

COUNT_DEVICES = """
import jax
from mmgen.cli.process import use_cpu_cores
use_cpu_cores()
print(jax.config.values["jax_num_cpu_devices"])
"""
COMPILE_TOGETHER = """
import pathlib, sys, jax
from mmgen.cli.cluster import Cluster, joined
from mmgen.cli.process import command
port, index = map(int, sys.argv[1:])
cluster = Cluster(coordinator=f"127.0.0.1:{port}", num_processes=2, process_id=index)
with command(), joined(cluster if port else Cluster(), pathlib.Path()):
    jax.jit(jax.numpy.sin)(1.0)
"""


@pytest.mark.parametrize(
    "quota",
    [
        "echo 50000 100000 >cpu.max",
        "mkdir cpu; echo 100000 | tee cpu/cpu.cfs_quota_us >cpu/cpu.cfs_period_us",
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_the_count_of_cpu_devices_respects_a_quota(quota, monkeypatch):
    """The quota is written to a folder that only the test's process sees."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES", raising=False)
    script = f'mount -t tmpfs none /sys/fs/cgroup; (cd /sys/fs/cgroup; {quota}); exec "$@"'
    command = [*private, "sh", "-ec", script, "sh", sys.executable, "-c", COUNT_DEVICES]
    assert subprocess.check_output(command, text=True) == "1\n"


@pytest.mark.slow
def test_only_a_lone_host_uses_the_compilation_cache(start, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for host in [start("-c", COMPILE_TOGETHER, port, index) for index in (0, 1)]:
        _, errors = host.communicate(timeout=200)
        assert host.returncode == 0, errors
    assert not list(tmp_path.iterdir())
    start("-c", COMPILE_TOGETHER, 0, 0).communicate(timeout=200)
    assert list(tmp_path.iterdir())
