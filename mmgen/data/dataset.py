"""Labelled examples, as they are read and as they are trained on."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from mmgen.data.tables.columns import Column

ClassName = int | str

MAX_BYTES = 2**34
LIMIT = f"the limit of {MAX_BYTES // 2**30} GiB"


class Split(NamedTuple):
    """Examples, and for each the index of its class."""

    x: Shaped[np.ndarray, "examples *shape"]
    y: Int[np.ndarray, " examples"]

    def take(self, rows: np.ndarray | slice) -> "Split":
        return Split(self.x[rows], self.y[rows])

    def at_most(self, count: int) -> "Split":
        """All of it, or a fixed random choice of `count` examples."""
        if len(self.y) <= count:
            return self
        return self.take(np.random.default_rng(0).permutation(len(self.y))[:count])


class Source(NamedTuple):
    """A data set as its files hold it.

    Attributes:
        test: None if the files do not say which examples are for testing.
        validation_order: If the set has a customary validation split, a rank for each training
            example. The lowest are held out first.
        validation_size: How many of the last training examples the files set aside for that.
        columns: A table's name for each value.
        schema: A table's kind for each value.
        left_out: The name of each column of a table that is not used, and the reason.
        label_name: The name of a table's column of classes, or "" if it has none.
        weights: How much each training example counts, if not all alike.
    """

    train: Split
    test: Split | None
    classes: tuple[ClassName, ...]
    validation_order: Float[np.ndarray, " examples"] | None = None
    validation_size: int = 0
    columns: tuple[str, ...] = ()
    schema: tuple[Column, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()
    label_name: str = ""
    weights: Float[np.ndarray, " examples"] | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """The splits of a run. Grey images have a channel axis, even if `example_shape` has none.

    The attributes after `example_shape` are those of `Source`.
    """

    train: Split
    validation: Split
    test: Split
    classes: tuple[ClassName, ...]
    example_shape: tuple[int, ...]
    columns: tuple[str, ...] = ()
    schema: tuple[Column, ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()
    label_name: str = ""
    weights: Float[np.ndarray, " examples"] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @property
    def shown(self) -> Split:
        """The examples that figures show: held out, if any are."""
        return next(split for split in (self.test, self.validation, self.train) if len(split.y))

    @cached_property
    def fingerprint(self) -> str:
        names = np.array((*self.classes, *self.columns))
        # Values are only indices of categories, so what they stand for counts too.
        kinds = [np.array(repr(self.schema))] if self.schema else []
        weights = [] if self.weights is None else [self.weights]
        return fingerprint([*self.train, *self.validation, *self.test, names, *kinds, *weights])

    @cached_property
    def has_missing(self) -> bool:
        splits = (split.x for split in (self.train, self.validation, self.test))
        return any(x.dtype.kind == "f" and bool(np.isnan(x).any()) for x in splits)


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
