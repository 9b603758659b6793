"""Joins the hosts that run one command, and parts them however it ends."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

from mmgen.errors import UserError
from mmgen.report.progress import say
from mmgen.settings import setting
from mmgen.sweep.interrupts import Interrupted
from mmgen.training.hosts import ALONE, HostLeft, Hosts

_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\]):\d+")
_LOST = re.compile(r"gloo|nccl|coordination service", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Cluster:
    """Unless one of these is set, nothing listens on a socket or looks for other hosts."""

    distributed: bool = setting(False, "Let JAX find the other hosts, on Slurm or a TPU pod.")
    coordinator: str = setting("", "HOST:PORT of process 0, to join hosts by hand.")
    num_processes: int | None = setting(None, "With --coordinator.", bounds=(1, 2**16))
    process_id: int | None = setting(None, "With --coordinator: this one, counting from 0.")


@contextmanager
def joined(cluster: Cluster, workdir: Path) -> Iterator[Hosts]:
    """Joins the other hosts, and tells them when this one leaves. Call it before using JAX.

    Args:
        cluster: How to find them.
        workdir: With `cluster.distributed`, the first host on which this exists leads.

    Yields:
        The hosts and their leader.
    """
    if cluster == Cluster():
        yield ALONE
        return
    _connect(cluster)
    # A TPU pod numbers its hosts by their wiring, so there the one that has the workdir leads.
    claims = cluster.process_id == 0 if cluster.coordinator else workdir.is_dir()
    hosts = Hosts(number=jax.process_count())
    try:
        hosts = hosts._replace(leader=int(hosts.exchange(claims).argmax()))
        with _taking_leave(hosts):
            yield hosts
    except HostLeft as left:
        if left.status > 128:
            raise Interrupted(left.status - 128) from None
        if left.status:
            raise UserError(f"Host {left.host} stopped. Its output says why.") from None
    except Exception as error:
        if not _is_lost(error):
            raise
        advice = "Run the same command on every host to resume from the last checkpoint."
        print(
            f"Error: Another host died or cannot be reached. {advice}", file=sys.stderr, flush=True
        )
        os._exit(1)  # An orderly exit would wait minutes for it.


@contextmanager
def _taking_leave(hosts: Hosts) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as interrupt:
        hosts.leave(128 + getattr(interrupt, "signal_number", 2))
        raise
    except BaseException as error:
        if not isinstance(error, HostLeft) and not _is_lost(error):
            hosts.leave(1)
        raise
    hosts.leave(0)


def _connect(cluster: Cluster) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    # Only process 0 writes the cache. GPU hosts share out the autotuning of each program, so
    # those that missed the cache would wait for the share of one that hit it.
    jax.config.update("jax_enable_compilation_cache", False)
    address, count, index = cluster.coordinator, cluster.num_processes, cluster.process_id
    if (address, count, index) == ("", None, None):
        gpus = slurm_task_gpus(os.environ)
        try:
            return jax.distributed.initialize(local_device_ids=gpus)
        except ValueError as error:
            raise UserError(
                "--distributed found no Slurm job or TPU pod. Leave it out, or join hosts with "
                "--coordinator, --num_processes and --process_id."
            ) from error
    if not re.fullmatch(r".+:\d+", address) or count is None or index is None or index >= count:
        raise UserError(
            "Joining hosts by hand takes --coordinator=HOST:PORT, --num_processes=N, and a "
            "--process_id from 0 to N - 1."
        )
    say(f"Waiting for {count} processes to meet at {address}.")
    return jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if _LOOPBACK.fullmatch(address) else None,
    )


def slurm_task_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Finds the GPUs of this Slurm task. Left to itself, JAX gives every task exactly one.

    Args:
        environment: The task's environment variables.

    Returns:
        Indices into the GPUs that the task can see, or None to leave the choice to JAX.
    """
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    on_node = environment.get("SLURM_GPUS_ON_NODE")
    if not listed or not on_node or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    visible = list(range(len(listed.split(","))))
    if len(visible) < int(on_node):
        return visible  # Slurm has dealt them out already, as it does for --gpus-per-task.
    tasks = len(environment.get("SLURM_GTIDS", "0").split(","))  # Those on this node.
    if tasks > len(visible):
        raise UserError(
            f"{tasks} Slurm tasks share {len(visible)} GPUs on this node. Ask for at least one GPU "
            "for each task."
        )
    return np.array_split(visible, tasks)[int(environment.get("SLURM_LOCALID", 0))].tolist()


def _is_lost(error: BaseException) -> bool:
    """XLA reports a broken connection as a ValueError or a RuntimeError, by where it is noticed."""
    is_plain = isinstance(error, ValueError | RuntimeError) and not isinstance(error, UserError)
    return is_plain and _LOST.search(str(error)) is not None
