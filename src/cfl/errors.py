"""The exception and the warning that carry messages meant for the user."""

import warnings


class CflError(Exception):
    """A mistake in the input or the settings. The message names the cause and the remedy."""


class Outage(CflError):
    """No fault of the input: something that cfl depends on has failed, and may come back."""


class CflWarning(UserWarning):
    """The result stands, but something about it deserves a look."""


def warn(message: str) -> None:
    warnings.warn(message, CflWarning, stacklevel=3)


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
