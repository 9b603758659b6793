"""Max-margin deep generative models and maximum-entropy auto-encoders in JAX."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmgen.inference.trained import load

__all__ = ["load"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `mmgen.losses` and `mmgen.maxent` need JAX alone.
    if name == "load":
        from mmgen.inference.trained import load

        return load
    raise AttributeError(f"module 'mmgen' has no attribute {name!r}")
