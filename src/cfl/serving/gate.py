"""What a request must pass before its body is parsed: the token, the host and the size."""

import ipaddress
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cfl.serving.bodies import MAX_BODY_BYTES

TOKEN_VARIABLE = "CFL_TOKEN"
OPEN_PATHS = ("/health", "/docs", "/openapi.json")
TOO_LARGE = f"The body is larger than the limit of {MAX_BODY_BYTES:,} bytes."


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Gate:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            status, reason = refusal
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
            return await JSONResponse({"detail": reason}, status, challenge)(scope, receive, send)
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            if (size := size + len(message.get("body", b""))) > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        return await self.app(scope, counted, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if self._token is None and not _is_local(headers):
            return 403, f"Requests under another host's name need a token. Set {TOKEN_VARIABLE}."
        if self._token and scope["path"] not in OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.strip().encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                return 401, "Send the server's token, as Authorization: Bearer TOKEN."
        if (length := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
            return 413, TOO_LARGE
        if length and "json" not in headers.get("content-type", "").partition(";")[0].lower():
            return 415, "Send JSON, with the header Content-Type: application/json."
        return None


def _is_local(headers: Headers) -> bool:
    """A web page can make a browser call a loopback port, but only under the page's own name."""
    names = [f"//{headers.get('host', 'localhost')}", *headers.getlist("origin")]
    try:
        return all(is_loopback(urlsplit(name).hostname) for name in names)
    except ValueError:
        return False
