"""Finds the user's class that a run names, among those that this process has already defined."""

import dataclasses
import sys

import flax.linen as nn

from mmgen.errors import UserError

_MODEL_METHODS = ("init", "loss", "penalty", "evaluate")


def is_savable(cls: type) -> bool:
    """Whether a run may name this class: a Flax module, or a dataclass that is a model."""
    return dataclasses.is_dataclass(cls) and (
        issubclass(cls, nn.Module) or all(hasattr(cls, name) for name in _MODEL_METHODS)
    )


def find(name: str, module: str) -> type:
    """The savable class of this name. Nothing is imported.

    Args:
        name: Its qualified name.
        module: Where it was defined when the run was saved. It matters only if there are several,
            since a script's `__main__` has another name once it is imported.
    """
    short = name.rpartition(".")[2]
    named = [cls for cls in _classes() if cls.__name__ == short and is_savable(cls)]
    exact = [cls for cls in named if cls.__module__ == module]
    # A class of the user's called Encoder or Dense is not ours or Flax's.
    others = [cls for cls in named if cls.__module__.partition(".")[0] not in ("mmgen", "flax")]
    found = exact or others
    found = [cls for cls in found if cls.__qualname__ == name] or found
    if not found:
        origin = f", from {module}" if module and module != "__main__" else ""
        raise UserError(
            f"This run needs your class {name}{origin}. Import or define it first. On the command "
            "line, name its module with --import=MODULE."
        )
    if len(modules := sorted({cls.__module__ for cls in found})) > 1:
        raise UserError(
            f"This run needs your class {name}, and {' and '.join(modules)} each have one. Import "
            "only the one that it was trained with."
        )
    # A notebook's cell that is run again leaves the older class behind.
    current = getattr(sys.modules.get(modules[0]), name, None)
    return current if isinstance(current, type) and current in found else found[-1]


def _classes() -> list[type]:
    """Every class there is. Those of one base are in the order of their definition."""
    classes: list[type] = [object]
    seen = {id(object)}
    for cls in classes:
        below: list[type] = type.__subclasses__(cls)
        new = [sub for sub in below if id(sub) not in seen]
        seen.update(map(id, new))
        classes += new
    return classes
