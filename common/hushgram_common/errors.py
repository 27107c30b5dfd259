"""Errors that a user can mend. The message is one line: where, what, and the fix."""


class HushgramError(Exception):
    """A failure that commands print without a traceback."""


class InputError(HushgramError, ValueError):
    """A file, an option or an argument is wrong."""


class NotFoundError(InputError):
    """There is no such metric, or no release of it yet."""


class AccessError(HushgramError):
    """The token is missing, wrong, or of a role that may not do this."""


class UnavailableError(HushgramError):
    """The server or its database cannot answer now. Trying again later may work."""
