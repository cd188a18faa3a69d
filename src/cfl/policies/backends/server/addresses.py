"""Where the key and the user's text may be sent."""

import os
import re

from cfl.errors import CflError
from cfl.runtime.hosts import is_loopback_host

DEFAULT_KEY = "OPENAI_API_KEY"
# Strict, so that no client can read another host in it than this module does.
ADDRESS = re.compile(
    r"https?://(?P<host>[a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[\w.~%/-]*)?",
    re.IGNORECASE | re.ASCII,
)


def checked_address(address: str) -> str:
    """Give a server's address without its closing slash, or raise if it is no plain URL."""
    if not ADDRESS.fullmatch(address):
        raise CflError(
            "A server's address looks like http://127.0.0.1:8080/v1, with no password and no "
            f"query. The key goes in an environment variable, such as {DEFAULT_KEY}."
        )
    return address.rstrip("/")


def is_loopback(address: str) -> bool:
    match = ADDRESS.fullmatch(address)
    return match is not None and is_loopback_host(match["host"].strip("[]").lower())


def may_be_remembered(address: str, key_variable: str | None) -> bool:
    """A folder may come from someone else, so its word alone sends nothing off this machine."""
    is_usual = address == os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    return is_loopback(address) or (is_usual and key_variable in (DEFAULT_KEY, None))
