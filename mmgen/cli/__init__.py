"""The command line: flags from settings, and errors as one message."""
