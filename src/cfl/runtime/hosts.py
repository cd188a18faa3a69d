"""Telling this machine from any other."""

from contextlib import suppress
from ipaddress import ip_address


def is_loopback_host(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False
