"""The only module that knows how work is spread over devices and over the members of a sweep.

Devices form a grid. Each row is a team, which trains its own members and shares out their batches.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mmgen.errors import UserError

T = TypeVar("T")

_TEAMS, _TEAM = "teams", "team"
_ACCELERATOR_BATCH = 1024
_LARGE_ARRAY = 2**17
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander",  # It drops barriers before fusion.
}

EVERYWHERE = PartitionSpec()
BY_MEMBER = PartitionSpec(_TEAMS)
BY_EXAMPLE = PartitionSpec(_TEAM)
BY_MEMBER_AND_EXAMPLE = PartitionSpec(_TEAMS, None, _TEAM)  # For [members, steps, examples, ...].


def grid(devices_per_run: int = 0) -> Mesh:
    """The devices of all hosts, in teams of this size. With 0 they are one team."""
    count = jax.device_count()
    if count % (devices_per_run or count):
        raise UserError(
            f"--devices_per_run={devices_per_run} does not divide the {count} devices here. "
            "Choose a number that does."
        )
    return Mesh(np.reshape(jax.devices(), (-1, devices_per_run or count)), (_TEAMS, _TEAM))


@cache
def local_grid() -> Mesh:
    """This host's devices as one team."""
    return Mesh(np.array([jax.local_devices()]), (_TEAMS, _TEAM))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def memory_bytes() -> int | None:
    """Of one accelerator, if it says."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def batch_layout(mesh: Mesh, batch_size: int, cpu_batch: int) -> tuple[int, int]:
    """(micro-batches over a whole team, examples in each): room for at least `batch_size`."""
    team = mesh.shape[_TEAM]
    share = math.ceil(batch_size / team)
    micro_batches = math.ceil(share / micro_batch_limit(cpu_batch))
    return team * micro_batches, math.ceil(share / micro_batches)


def micro_batch_limit(cpu_batch: int) -> int:
    return cpu_batch if on_cpu() else _ACCELERATOR_BATCH


def place(mesh: Mesh, spec: PartitionSpec, tree: T) -> T:
    """Puts arrays on the devices, once, where each call would otherwise transfer them again."""
    if not mesh.is_multi_process:
        return jax.device_put(tree, NamedSharding(mesh, spec))
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(a.shape, NamedSharding(mesh, spec), a.__getitem__),
        jax.tree.map(np.asarray, tree),
    )


def to_local(tree: T) -> T:
    return place(local_grid(), EVERYWHERE, tree)


def place_rows(mesh: Mesh, spec: PartitionSpec, array: np.ndarray, rows: np.ndarray) -> jax.Array:
    """`array[rows]`, of which each host gathers only what its own devices take."""
    return jax.make_array_from_callback(
        (*rows.shape, *array.shape[1:]),
        NamedSharding(mesh, spec),
        lambda part: array[rows[(part or ())[: rows.ndim]]],
    )


def over_teams(
    fn: Callable[..., Any], mesh: Mesh, in_specs: tuple[PartitionSpec, ...]
) -> Callable[..., Any]:
    """Each team runs `fn` for its members, and every device gets all the results."""
    mapped = jax.shard_map(fn, mesh=mesh, in_specs=in_specs, out_specs=BY_MEMBER, check_vma=False)
    return _compiled(mapped, out_shardings=NamedSharding(mesh, EVERYWHERE))


def over_examples(
    fn: Callable[..., Any], mesh: Mesh, in_specs: tuple[PartitionSpec, ...]
) -> Callable[..., Any]:
    return _compiled(
        jax.shard_map(fn, mesh=mesh, in_specs=in_specs, out_specs=BY_EXAMPLE, check_vma=False)
    )


def _compiled(fn: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return jax.jit(fn, compiler_options=_CPU_OPTIONS if on_cpu() else None, **options)


def sum_over_team(tree: T) -> T:
    """Small arrays go as one, since devices meet once for each."""
    if jax.lax.axis_size(_TEAM) == 1:
        return tree
    leaves, structure = jax.tree.flatten(tree)
    small, unravel = ravel_pytree([leaf for leaf in leaves if leaf.size < _LARGE_ARRAY])
    large = [leaf for leaf in leaves if leaf.size >= _LARGE_ARRAY]
    small, large = jax.lax.psum((small, large), _TEAM)
    sums = {True: iter(unravel(small)), False: iter(large)}
    return jax.tree.unflatten(structure, [next(sums[leaf.size < _LARGE_ARRAY]) for leaf in leaves])


def over_members(fn: Callable[..., T]) -> Callable[..., T]:
    """`vmap`, except that a lone member runs unmapped, which keeps its products plain."""

    def mapped(*stacked: Any) -> T:
        if len(jax.tree.leaves(stacked)[0]) > 1:
            return jax.vmap(fn)(*stacked)
        return jax.tree.map(lambda leaf: leaf[None], fn(*jax.tree.map(lambda a: a[0], stacked)))

    return mapped


def stack(members: list[T], width: int = 0) -> T:
    """Copies of the last member fill the stack up to `width`."""
    members = members + members[-1:] * (width - len(members))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)


def unstack(stacked: T) -> list[T]:
    """Each member's part, on the host."""
    leaves, structure = jax.tree.flatten(jax.device_get(stacked))
    return [jax.tree.unflatten(structure, parts) for parts in zip(*leaves, strict=True)]
