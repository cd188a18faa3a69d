"""HTTP to a chat server: the one user of urllib3."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError
from urllib3.exceptions import TimeoutError as TimedOut

from cfl.errors import CflError, first_line
from cfl.policies.backends.server.addresses import DEFAULT_KEY, is_loopback

IDLE_CONNECTIONS, READ_BYTES, MAX_BYTES = 256, 1 << 16, 256 << 20
OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class ConnectionFault(Exception):
    """The server could not be reached, or stopped in the middle."""


class Reply:
    def __init__(self, response: urllib3.BaseHTTPResponse, deadline: float) -> None:
        self._response, self._deadline = response, deadline
        self.status, self.headers = response.status, response.headers
        self.is_stream = self.status < 300 and "event-stream" in self.headers.get(
            "content-type", ""
        )

    def body(self) -> Any:
        """Read all of it, as JSON if it is, and else as text."""
        parts = []
        for part in self._parts():
            if time.monotonic() > self._deadline:
                raise ConnectionFault("it timed out")
            parts.append(part)
        return _parsed(b"".join(parts))

    def events(self) -> Iterator[Any]:
        """Yield the data of each server-sent event as it comes, in the same form."""
        rest = b""
        for part in self._parts():
            *lines, rest = (rest + part).split(b"\n")
            for line in lines:
                if line.startswith((b"data:", b"error:")):
                    yield _parsed(line.partition(b":")[2].strip())

    def _parts(self) -> Iterator[bytes]:
        size = 0
        with _as_connection_fault():
            while part := self._response.read1(READ_BYTES, decode_content=True):
                size += len(part)
                if size > MAX_BYTES:
                    raise ConnectionFault("its answer has no end")
                yield part


class Connection:
    """Safe to share among threads. It follows no redirect, which could lead anywhere."""

    def __init__(self, address: str, key_variable: str | None, timeout: float) -> None:
        self._url, self._timeout = f"{address}/chat/completions", timeout
        self.key = os.environ.get(key_variable, "").strip() if key_variable else ""
        if not (self.key.isascii() and self.key.isprintable()):
            raise CflError(f"{key_variable} holds a character that no key has. Set it again.")
        if not self.key and key_variable not in (None, DEFAULT_KEY):
            raise CflError(
                f"The variable {key_variable} is empty. Put the key for {address} in it."
            )
        self._headers = {
            "Authorization": f"Bearer {self.key or 'none'}",
            "Content-Type": "application/json",
            "User-Agent": "cfl",
        }
        if key_variable == DEFAULT_KEY:
            self._headers |= {h: os.environ[v] for h, v in OPENAI_HEADERS.items() if os.getenv(v)}
        self._pool = _pool_for(address)

    @contextmanager
    def post(self, request: Mapping[str, Any]) -> Iterator[Reply]:
        """Yield the reply. Closing one that is unfinished tells the server to stop writing."""
        data, deadline = json.dumps(request).encode(), time.monotonic() + self._timeout
        with _as_connection_fault():
            try:
                response = self._send(data)
            except ProtocolError:
                # The server may have closed an idle connection just now.
                response = self._send(data)
        try:
            yield Reply(response, deadline)
        finally:
            response.close()
            response.release_conn()

    def _send(self, data: bytes) -> urllib3.BaseHTTPResponse:
        return self._pool.urlopen(
            "POST",
            self._url,
            body=data,
            headers=self._headers,
            timeout=self._timeout,
            redirect=False,
            retries=False,
            preload_content=False,
        )


def _pool_for(address: str) -> urllib3.PoolManager:
    certificates = os.environ.get("SSL_CERT_FILE") or certifi.where()
    options: dict[str, Any] = {"maxsize": IDLE_CONNECTIONS, "ca_certs": certificates}
    url, proxies = urllib3.util.parse_url(address), getproxies()
    proxy = proxies.get(url.scheme or "", proxies.get("all"))
    if not proxy or is_loopback(address) or proxy_bypass(url.host or ""):
        return urllib3.PoolManager(**options)
    with _as_connection_fault(CflError):
        proxy_url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        login = urllib3.make_headers(proxy_basic_auth=proxy_url.auth and unquote(proxy_url.auth))
        return urllib3.ProxyManager(proxy_url.url, proxy_headers=login, **options)


@contextmanager
def _as_connection_fault(kind: type[Exception] = ConnectionFault) -> Iterator[None]:
    try:
        yield
    except NewConnectionError as error:
        raise kind(f"no connection ({first_line(error.__cause__ or error)})") from None
    except TimedOut:
        raise kind("it timed out") from None
    except ProtocolError:
        raise kind("its answer broke off") from None
    except (HTTPError, OSError) as error:
        raise kind(first_line(error)) from None


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return data.decode(errors="replace")
