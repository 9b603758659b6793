"""Checks the arrays that a reader found, and numbers their classes."""

import re
import unicodedata
from pathlib import Path

import numpy as np

from mmgen.data.dataset import Source, Split
from mmgen.errors import UserError

_FEW_CLASSES = 100


def source_from_arrays(origin: Path, *arrays: np.ndarray) -> Source:
    """From x and y for training, then optionally x and y for testing. Labels are whole or text."""
    inputs = [_inputs(origin, x) for x in arrays[::2]]
    labels = [_labels(origin, y, len(x)) for x, y in zip(inputs, arrays[1::2], strict=True)]
    if len({x.shape[1:] for x in inputs}) > 1:
        shapes = " and ".join(str(x.shape[1:]) for x in inputs)
        raise UserError(f"Training and test examples in {origin} differ in shape: {shapes}.")
    classes = np.unique(labels[0])
    if unknown := sorted(set(np.unique(labels[-1]).tolist()) - set(classes.tolist())):
        raise UserError(f"{origin} has test labels that no training example has: {unknown[:10]}.")
    if len(classes) > max(len(labels[0]) / 2, _FEW_CLASSES):
        raise UserError(
            f"{origin} has {len(classes):,} different labels in {len(labels[0]):,} examples, so "
            "they are not classes. Choose the column of classes, or group the values."
        )
    train, *test = (
        Split(x, np.searchsorted(classes, y).astype(np.int32))
        for x, y in zip(inputs, labels, strict=True)
    )
    return Source(train, test[0] if test else None, tuple(classes.tolist()))


def source_from_parts(
    origin: Path, x: np.ndarray, y: np.ndarray, validation: int, test: int
) -> Source:
    """From the examples for training, validation and testing in turn, and the last two counts.

    With none for testing, those for validation stand in.
    """
    validation, end = (validation, len(y) - test) if test else (0, len(y) - validation)
    source = source_from_arrays(origin, x[:end], y[:end], *[x[end:], y[end:]] * (end < len(y)))
    return source._replace(validation_size=validation)


def from_text(origin: Path, labels: np.ndarray) -> np.ndarray:
    """Whole numbers if every label is one, and otherwise the text."""
    names, indices = np.unique(labels, return_inverse=True)
    spellings: dict[str, str] = {}
    for name in names.tolist():
        plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
        if (other := spellings.setdefault(plain, name)) != name and len(plain) > 1:
            raise UserError(f"{origin} has the labels {other!r} and {name!r}. Spell them alike.")
    whole = [re.fullmatch(r"(-?[1-9]\d{0,17}|0)([.,]0+)?", name) for name in names.tolist()]
    return np.array([int(match[1]) for match in whole if match])[indices] if all(whole) else labels


def _inputs(origin: Path, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind not in "buif" or not 2 <= x.ndim <= 4 or not x.size:
        raise UserError(
            f"The examples in {origin} are {x.dtype} of shape {x.shape}. They must be numbers, as "
            "[examples, values] or [examples, height, width] with or without channels last."
        )
    if x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[-1] > 4:
        raise UserError(
            f"The examples in {origin} have shape {x.shape}, which looks like channels first. "
            "Put the channels last, with x.transpose(0, 2, 3, 1)."
        )
    if x.dtype.kind == "f" and np.isinf(x).any():
        raise UserError(f"The examples in {origin} hold infinity. Write NaN for a missing value.")
    # JAX would narrow 64-bit values anyway, and integers by wrapping round.
    return x.astype(np.float32) if x.dtype.itemsize > 4 else x


def _labels(origin: Path, y: np.ndarray, examples: int) -> np.ndarray:
    if y.shape not in [(examples,), (examples, 1)]:
        raise UserError(
            f"{origin} has {examples} examples but labels of shape {y.shape}. "
            "Give one label for each example, not one-hot rows."
        )
    if y.dtype.kind in "SU":
        return y.ravel() if y.dtype.kind == "U" else np.strings.decode(y.ravel(), errors="replace")
    if y.dtype.kind not in "buif" or not (np.isfinite(y) & (y == np.round(y))).all():
        raise UserError(f"The labels in {origin} must be whole numbers or text.")
    return y.ravel().astype(np.int64)
