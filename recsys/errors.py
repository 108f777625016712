"""Exception types whose messages are written for users."""


class RecsysError(Exception):
    """The base class. Commands print the message without a traceback."""


class InputError(RecsysError, ValueError):
    """An invalid file, rating or parameter. The message names the cause."""


class SolverError(RecsysError, RuntimeError):
    """A solver stopped without a usable solution."""
