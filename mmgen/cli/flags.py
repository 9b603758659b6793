"""Turns declared settings into absl flags. They live in a private set, so nothing is global."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_origin

from absl import flags

from mmgen.errors import UserError
from mmgen.settings import declarations, validated, value_types

T = TypeVar("T")

_PARSERS: dict[type, Any] = {
    bool: flags.BooleanParser().parse,
    int: flags.IntegerParser().parse,
    float: float,
    str: str,
}


class CommandLine:
    """Flags for each setting of the `defaults`, parsed from `argv`.

    `paper` only adds its own values to the help. `arguments` names the words that are no flags.
    """

    def __init__(
        self,
        about: str,
        argv: Sequence[str],
        defaults: Sequence[Any],
        paper: Any = None,
        arguments: Sequence[str] = (),
    ) -> None:
        self._flags = flags.FlagValues()
        self._flags.set_gnu_getopt()
        for settings in defaults:
            for name in declarations(settings):
                self._define(settings, name, paper)
        if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(argv[1:]):
            print(f"{about.strip()}\n{self._flags.get_help(include_special_flags=False)}")
            sys.exit(0)
        try:
            _, *self.arguments = self._flags(list(argv))
        except flags.Error as error:
            raise UserError(f"{error}\n--helpshort lists the flags.") from error
        if len(self.arguments) < len(arguments):
            raise UserError(f"This command takes {' and '.join(arguments)}. --help says more.")
        if stray := self.arguments[len(arguments) :]:
            raise UserError(
                f"Unexpected argument {stray[0]!r}. Write flags as --name=value, and lists with "
                "commas and no spaces."
            )

    def grid(self, settings: Any) -> dict[str, list[Any]]:
        """The values given for each setting. A comma list gives several."""
        return {
            name: self._values(name, kind, declarations(settings)[name].sweeps)
            for name, kind in value_types(settings).items()
            if self._flags[name].present
        }

    def single(self, settings: T) -> T:
        """`settings`, which do not sweep, with the values given."""
        given: Mapping[str, Any] = {
            name: self._values(name, kind, sweeps=False)[0]
            for name, kind in value_types(settings).items()
            if self._flags[name].present
        }
        return validated(dataclasses.replace(settings, **given))  # type: ignore[type-var]

    def _define(self, settings: Any, name: str, paper: Any) -> None:
        declared, default = declarations(settings)[name], getattr(settings, name)
        text = declared.help
        if declared.choices:
            text += f" One of {', '.join(declared.choices)}."
        if name != "recipe" and (in_paper := getattr(paper, name, default)) != default:
            text += f" With --recipe=paper: {_shown(in_paper) or 'unset'}."
        flag: flags.Flag = flags.Flag(flags.ArgumentParser(), None, name, _shown(default), text)
        flag.boolean = isinstance(default, bool)  # So that --extra and --noextra work too.
        flags.DEFINE_flag(flag, self._flags, module_name="Flags")

    def _values(self, name: str, kind: type, sweeps: bool) -> list[Any]:
        text = str(self._flags[name].value)
        items = [item.strip() for item in text.split(",")]
        if get_origin(kind) is tuple:
            return [tuple(filter(None, items))]
        try:
            return [_PARSERS[kind](item) for item in (items if sweeps else [text])]
        except (ValueError, TypeError) as error:
            wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
            raise UserError(f"--{name} takes {wanted}, not {text!r}.") from error


def _shown(value: Any) -> str | None:
    if isinstance(value, tuple):
        return ",".join(value)
    if isinstance(value, float):
        return f"{value:g}"
    return None if value is None else str(value)
