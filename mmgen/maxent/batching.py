"""What keeps the solve safe and fast inside a caller's `vmap` or explicitly sharded mesh."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array, Bool


def unbatched_on_cpu(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a call to LAPACK, so that on a CPU every `vmap` around it becomes a loop.

    Given a batch of matrices, jaxlib blocks one of its pool's threads until the others have done
    the work. When every core is a device that does so, no thread is left and the process hangs.

    Args:
        fn: A function of single matrices, which closes over no traced value.

    Returns:
        The same function. It has no reverse-mode derivative, so stop its arguments' gradients.
    """
    looped = sequential_vmap(lambda *arrays: fn(*arrays))  # Or it would trace fn's defaults too.
    return lambda *arrays: lax.platform_dependent(*arrays, cpu=looped, default=fn)


@custom_vmap
def any_across_vmaps(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`flags.any()`, which also reduces over the axis of every `vmap` around it.

    A `cond` on the result stays a branch. On a mapped predicate it would compute both sides.
    """
    return flags.any()


any_across_vmaps.def_vmap(lambda _size, _is_mapped, flags: (any_across_vmaps(flags), False))


def auto_sharded(fn: Callable[..., Any], examples: Array, *others: Any) -> Any:
    """Calls `fn(examples, *others)`, leaving the sharding of its intermediate values to XLA.

    Explicit sharding has no rule for a loop over a sharded batch, or for a sum over one.

    Args:
        fn: A function whose results all begin with the batch axes.
        examples: Batch axes, and then one more.
        *others: Any pytrees of arrays.

    Returns:
        The results of `fn`, with their batch axes sharded like those of `examples`.
    """
    shardings = [jax.typeof(leaf).sharding for leaf in jax.tree.leaves((examples, others))]
    mesh = next((each.mesh for each in shardings if each.mesh.explicit_axes), None)
    if mesh is None:
        return fn(examples, *others)
    by_example = NamedSharding(mesh, PartitionSpec(*shardings[0].spec[: examples.ndim - 1]))
    automatic = jax.sharding.auto_axes(fn, axes=mesh.explicit_axes, out_sharding=by_example)
    return automatic(examples, *others)
