"""SVHN's cropped digits, from its .mat files."""

import zlib
from pathlib import Path

import numpy as np

from mmgen.data.dataset import Source, Split
from mmgen.data.splits import rank_in_class
from mmgen.errors import UserError

TRAIN, TEST, EXTRA = "train_32x32.mat", "test_32x32.mat", "extra_32x32.mat"


def find(folder: Path, name: str) -> Path | None:
    """Returns the file that has an official name in any letter case, or None."""
    return next((path for path in folder.glob("*") if path.name.lower() == name), None)


def read_folder(folder: Path, extra: bool) -> Source:
    """Validation takes equally from each class, and twice as much from train as from extra."""
    parts = [_read(folder, name) for name in ([TRAIN, EXTRA] if extra else [TRAIN])]
    order = [(rank_in_class(part.y) + 0.5) * (1 + index) for index, part in enumerate(parts)]
    # Filled in place, since concatenating would keep MATLAB's axis order.
    x = np.empty((sum(len(part.y) for part in parts), *parts[0].x.shape[1:]), np.uint8)
    np.concatenate([part.x for part in parts], out=x)
    train = Split(x, np.concatenate([part.y for part in parts]))
    return Source(train, _read(folder, TEST), tuple(range(10)), np.concatenate(order))


def _read(folder: Path, name: str) -> Split:
    from scipy.io import matlab

    path = find(folder, name)
    if path is None:
        remedy = "Add it, or pass --extra=false." if name == EXTRA else "Add it."
        raise UserError(f"{folder} lacks {name}. {remedy}")
    try:
        content = matlab.loadmat(path, variable_names=["X", "y"])
        x, y = content["X"], content["y"].ravel()
        if x.dtype != np.uint8 or x.shape != (32, 32, 3, len(y)) or not np.isin(y, range(11)).all():
            raise ValueError("X must be 32×32×3×N bytes, and y must be N labels from 1 to 10")
    except NotImplementedError as error:
        raise UserError(f"{path} is in MATLAB's v7.3 format. Save it with -v7.") from error
    except (matlab.MatReadError, ValueError, LookupError, TypeError, OSError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}. Replace it with a good copy.") from error
    return Split(np.moveaxis(x, -1, 0), y.astype(np.int32) % 10)  # Digit 0 is stored as 10.
