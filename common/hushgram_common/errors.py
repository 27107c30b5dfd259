"""Errors that a user can mend. The message is one line: where, what, and the fix."""


class HushgramError(Exception):
    """A failure that commands print without a traceback."""


class InputError(HushgramError, ValueError):
    """A file, an option or an argument is wrong."""
