"""Defines the base class of the errors that the runner shows without a traceback."""


class RunnerError(Exception):
    """Reports a problem that the user can fix. The message is one line that names the cause."""
