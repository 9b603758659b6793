"""The one exception that commands report without a traceback."""


class UserError(ValueError):
    """A mistake in a command or its input. The message names the cause and the remedy."""
