"""DataFrames as a trained model takes and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmgen.data.tables.delimited import key
from mmgen.errors import UserError


def as_array(x: Any, columns: Sequence[str]) -> np.ndarray:
    """Of a DataFrame, the named columns in their order."""
    if not hasattr(x, "columns"):
        return np.asarray(x)
    try:
        return x[_matched(x, columns)].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(f"The table holds something other than numbers: {error}.") from error


def like(x: Any, filled: np.ndarray, columns: Sequence[str]) -> Any:
    """`filled`, or if `x` is a DataFrame, a copy of it with its gaps taken from `filled`."""
    if not hasattr(x, "columns"):
        return filled
    copy = x.copy()
    for name, values in zip(_matched(x, columns), filled.T, strict=True):
        if copy[name].isna().any():
            copy[name] = values
    return copy


def _matched(frame: Any, columns: Sequence[str]) -> list[Any]:
    own = {key(str(name)): name for name in frame.columns}
    matched = [name if name in frame.columns else own.get(key(name)) for name in columns]
    if absent := [name for name, match in zip(columns, matched, strict=True) if match is None]:
        raise UserError(f"The table lacks the columns {', '.join(absent[:20])}. Add them, empty.")
    return matched or list(frame.columns)
