"""How settings are declared. Flags, help, sweeps and `config.json` all derive from the declaration.

A settings object is a pytree whose leaves are its traced settings. Two objects with the same tree
structure therefore agree on everything static, and share one compilation.
"""

import dataclasses
from dataclasses import dataclass
from types import UnionType
from typing import Any, NamedTuple, TypeVar, dataclass_transform, get_args, get_type_hints

import jax

from mmgen.errors import UserError

T = TypeVar("T")


class Declaration(NamedTuple):
    """What is known about a setting besides its name, type and default.

    Attributes:
        traced: Enters compiled code as a value, so a sweep over it compiles once.
        is_path: Names a file or folder. Its content identifies a run, and the path does not.
        sweeps: Whether commas in its flag separate values to sweep.
        choices: The values allowed, if they can be listed.
        bounds: The least and greatest number allowed.
        is_late: Came after the first release. At its default it is no part of a run's name, so the
            commands of that release still find their runs.
    """

    help: str
    traced: bool = False
    is_path: bool = False
    sweeps: bool = True
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] = (0, 2**31 - 1)
    is_late: bool = False


def setting(default: T, help: str, **declaration: Any) -> T:
    """A field of a settings class. The keywords are those of `Declaration`."""
    return dataclasses.field(
        default=default, metadata={"declaration": Declaration(help, **declaration)}
    )


def declarations(settings: Any) -> dict[str, Declaration]:
    return {field.name: field.metadata["declaration"] for field in dataclasses.fields(settings)}


def identity(settings: Any) -> dict[str, Any]:
    """The values that name a run."""
    return {
        field.name: value
        for field in dataclasses.fields(settings)
        for declared, value in [(field.metadata["declaration"], getattr(settings, field.name))]
        if not declared.is_path and not (declared.is_late and value == field.default)
    }


@dataclass_transform(frozen_default=True, kw_only_default=True)
def settings_class(cls: type[T]) -> type[T]:
    """Makes a frozen dataclass of `setting` fields, and registers it as a pytree."""
    cls = dataclass(frozen=True, kw_only=True)(cls)
    declared = declarations(cls)
    return jax.tree_util.register_dataclass(
        cls,
        data_fields=[name for name in declared if declared[name].traced],
        meta_fields=[name for name in declared if not declared[name].traced],
    )


def value_types(settings: Any) -> dict[str, Any]:
    """Each setting's type, less the None with which some leave the choice to the recipe."""
    hints = get_type_hints(type(settings))
    types = {name: hints[name] for name in declarations(settings)}
    return {n: get_args(t)[0] if isinstance(t, UnionType) else t for n, t in types.items()}


def validated(settings: T) -> T:
    """Refuses what a declaration does not allow, and makes C=1000 the same setting as C=1000.0."""
    values, types = dict(vars(settings)), value_types(settings)
    for name, declared in declarations(settings).items():
        value = values[name]
        if declared.choices and value not in declared.choices:
            raise UserError(
                f"--{name} must be one of {', '.join(declared.choices)}, not {value!r}."
            )
        if value is not None and types[name] in (int, float):
            low, high = declared.bounds
            if not low <= value <= high:
                raise UserError(f"--{name} must be from {low:g} to {high:g}, not {value}.")
            values[name] = types[name](value)
    return type(settings)(**values)
