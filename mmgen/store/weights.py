"""Trained weights as a NumPy archive, with one array per path such as `encoder/0/kernel`."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict

from mmgen.errors import UserError
from mmgen.protocol import Params
from mmgen.store.files import read_arrays, write_arrays

_VA_LAYERS = {
    "encoder_hidden_0": "encoder/0",
    "encoder_hidden_1": "encoder/1",
    "encoder_mean": "posterior/mean",
    "encoder_logvar": "posterior/log_var",
    "decoder_hidden_0": "decoder/0",
    "decoder_hidden_1": "decoder/1",
    "decoder_logits": "decoder/2",
}
_VA_NAMES = {
    f"{theirs}_{part}": f"{ours}/{part}"
    for theirs, ours in _VA_LAYERS.items()
    for part in ("kernel", "bias")
}


def named(params: Any) -> dict[str, Any]:
    """The leaves of any pytree, by their paths."""
    leaves = jax.tree.leaves_with_path(params)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def write(path: Path, params: Any) -> None:
    """Saves any pytree of arrays."""
    write_arrays(path, named(params))


def read(path: Path, like: Any = None) -> Params:
    """Also reads a dense VAE whose arrays are named like `encoder_hidden_0_kernel`.

    Args:
        path: The archive.
        like: A pytree whose structure, shapes and types the weights must have, such as a model's
            fresh parameters. Without it they come as nested dicts.
    """
    arrays = {_VA_NAMES.get(name, name): array for name, array in read_arrays(path).items()}
    for name, array in arrays.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise UserError(f"{name} in {path} is not an array of finite weights. Check the file.")
    if like is None:
        return unflatten_dict(arrays, sep="/")
    wanted = named(like)
    if problem := misfit({name: arrays[name] for name in arrays if name in wanted}, wanted):
        raise UserError(f"{path} does not fit the model's code: {problem}. Define it as it was.")
    leaves = [arrays.pop(name).astype(leaf.dtype) for name, leaf in wanted.items()]
    params = jax.tree.unflatten(jax.tree.structure(like), leaves)
    # What is left was fitted after training.
    return unflatten_dict(arrays, sep="/") | params if arrays else params


def misfit(given: Any, wanted: Any) -> str:
    """The first difference between the shapes of two pytrees, in words. Empty if there is none."""
    ours, theirs = ({n: leaf.shape for n, leaf in named(each).items()} for each in (given, wanted))
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            shapes = ours.get(name, "absent"), theirs.get(name, "absent")
            return "its {} is {}, and the network's is {}".format(name, *shapes)
    return ""
