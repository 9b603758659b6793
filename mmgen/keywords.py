"""Messages are written with flags. In Python they name the keywords that stand for those."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmgen.errors import UserError

# A command that is to be typed as it stands, such as `tfds build`, keeps its flags.
_FLAG = re.compile(r"(?<![\w/-])--(?!import\b|data_dir=)(no(?!rmal))?([A-Za-z]\w*)(=[^\s,;]*\w|=)?")


def as_keywords(message: str) -> str:
    """Rewrites each flag in a message.

    >>> print(as_keywords("Lower --C, or pass --network=table, --epochs=3 or --noheader."))
    Lower C, or pass network="table", epochs=3 or header=False.
    """

    def keyword(flag: re.Match[str]) -> str:
        no, name, assignment = flag.groups()
        if no:
            return f"{name}=False"
        if not assignment:
            return flag[0].removeprefix("--")
        value = assignment[1:]
        is_bare = re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?|true|false", value)
        return f"{name}={value.capitalize()}" if is_bare else f'{name}="{value}"'

    return _FLAG.sub(keyword, message)


@contextmanager
def in_keywords() -> Iterator[None]:
    """Applies `as_keywords` to our errors and to warnings."""
    show = warnings.showwarning

    def reworded(message: Any, category: Any, *rest: Any, **more: Any) -> None:
        if category is UserWarning:
            message = UserWarning(as_keywords(str(message)))
        show(message, category, *rest, **more)

    warnings.showwarning = reworded
    try:
        yield
    except UserError as error:
        if (message := as_keywords(str(error))) == str(error):
            raise
        raise UserError(message).with_traceback(error.__traceback__) from None
    finally:
        warnings.showwarning = show
