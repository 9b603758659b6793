"""Matplotlib figures that are saved to a file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def plot(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """A Matplotlib figure that is saved on leaving. It needs no display, and no pyplot."""
    import matplotlib  # Slow to import.
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"text.parse_math": False}):  # Class names and tags stay text.
        figure = Figure((width, height), layout="constrained")
        yield figure
        with warnings.catch_warnings(action="ignore"):  # Of letters that the font lacks.
            figure.savefig(path, dpi=110)
