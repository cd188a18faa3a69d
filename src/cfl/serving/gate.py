"""What a request must pass before its body is parsed: the token, the host and the size."""

import asyncio
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cfl.runtime.hosts import is_loopback_host
from cfl.serving.bodies import MAX_BODY_BYTES
from cfl.serving.refusals import refusal

TOKEN_VARIABLE = "CFL_TOKEN"
OPEN_PATHS = ("/health", "/docs", "/openapi.json")
DOCS_FILES = "/docs-files"
TOO_LARGE = f"The body is larger than the limit of {MAX_BODY_BYTES:,} bytes."
# Parsed, a body takes several times its size. A small one is never refused for the others' sake.
BYTES_IN_MEMORY, SMALL_BYTES = 32 << 20, 64 << 10
BODY_SECONDS = 10


class Gate:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self._token = app, token
        self._bytes_in_memory = 0
        """The bodies of all unanswered requests."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if cause := self._cause_to_refuse(scope):
            return await refusal(scope["path"], *cause)(scope, receive, send)
        size, has_more, is_answered = 0, True, False

        async def receive_within_limits() -> Message:
            nonlocal size, has_more
            if not has_more:
                # A stream listens for as long as it runs, to learn if its client leaves.
                return await receive()
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "The rest of the body did not come.") from None
            more, has_more = len(message.get("body", b"")), message.get("more_body", False)
            size += more
            self._bytes_in_memory += more
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            if size > SMALL_BYTES and self._bytes_in_memory > BYTES_IN_MEMORY:
                raise HTTPException(503, "Too many large requests wait. Try again shortly.")
            return message

        async def send_and_note(message: Message) -> None:
            nonlocal is_answered
            is_answered = True
            await send(message)

        try:
            await self.app(scope, receive_within_limits, send_and_note)
        except asyncio.CancelledError:
            # Only a stop cancels a request, once it has waited long enough.
            if not is_answered:
                await refusal(scope["path"], 503, "The server is stopping.")(scope, receive, send)
        finally:
            self._bytes_in_memory -= size
        return None

    def _cause_to_refuse(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if self._token is None and not _is_local(headers):
            return 403, f"Requests under another host's name need a token. Set {TOKEN_VARIABLE}."
        is_open = scope["path"] in OPEN_PATHS or scope["path"].startswith(f"{DOCS_FILES}/")
        if self._token and not is_open:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(token.strip().encode("latin-1"), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                return 401, "Send the server's token, as Authorization: Bearer TOKEN."
        length = int(headers.get("content-length", 0))
        if length > MAX_BODY_BYTES:
            return 413, TOO_LARGE
        if length and "json" not in headers.get("content-type", "").partition(";")[0].lower():
            return 415, "Send JSON, with the header Content-Type: application/json."
        return None


def _is_local(headers: Headers) -> bool:
    """A web page can make a browser call a loopback port, but only under the page's own name."""
    names = [f"//{headers.get('host', 'localhost')}", *headers.getlist("origin")]
    try:
        return all(is_loopback_host(urlsplit(name).hostname) for name in names)
    except ValueError:
        return False
