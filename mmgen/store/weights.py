"""Trained weights as a NumPy archive, with one array per path such as `encoder/0/kernel`."""

from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from mmgen.data.readers.npz import read_arrays
from mmgen.errors import UserError
from mmgen.protocol import Params
from mmgen.store.files import replacing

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


def write(path: Path, params: Params) -> None:
    with replacing(path) as file:
        np.savez(file, **flatten_dict(params, sep="/"))


def read(path: Path) -> Params:
    """Also reads a dense VAE whose arrays are named like `encoder_hidden_0_kernel`."""
    arrays = {_VA_NAMES.get(name, name): array for name, array in read_arrays(path).items()}
    for name, array in arrays.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise UserError(f"{name} in {path} is not an array of finite weights. Check the file.")
    return unflatten_dict(arrays, sep="/")
