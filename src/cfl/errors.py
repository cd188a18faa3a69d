"""The exception and the warning that carry messages meant for the user."""

import re
import warnings

CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
# Punctuation at its end belongs to the sentence around the URL.
QUERY = re.compile(r"(://[^\s?]*)\?\S*[^\s.,:;'\")]")


def without_secrets(text: str) -> str:
    """Any URL in it loses its user, its password and its query, which may be a signature."""
    return QUERY.sub(r"\1", CREDENTIALS.sub("", text))


class CflError(Exception):
    """A mistake in the input or the settings. The message names the cause and the remedy."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(without_secrets(str(part)) for part in parts))


class Outage(CflError):
    """No fault of the input: something that cfl depends on has failed, and may come back."""


class CflWarning(UserWarning):
    """The result stands, but something about it deserves a look."""


def warn(message: str) -> None:
    warnings.warn(without_secrets(message), CflWarning, stacklevel=3)


def first_line(error: BaseException) -> str:
    """The gist of a library's error, to quote inside one of ours."""
    lines = without_secrets(str(error)).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
