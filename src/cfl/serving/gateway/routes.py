"""The routes under /v1."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import fastapi
from fastapi.responses import JSONResponse, StreamingResponse

from cfl.errors import CflError
from cfl.records import Input
from cfl.serving.gateway.answers import MODEL, Completion, event, model_card
from cfl.serving.gateway.requests import ChatRequest
from cfl.serving.refusals import error_body
from cfl.serving.rows import new_id
from cfl.serving.server import Response

Ask = Callable[[Input], Awaitable[Response]]
ANSWERS: dict[int | str, dict[str, Any]] = {
    200: {"content": {"application/json": {}, "text/event-stream": {}}}
}
# Without the second, nginx would hold the pieces back.
STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def add_chat_routes(routes: fastapi.APIRouter, ask: Ask) -> None:
    @routes.post("/chat/completions", responses=ANSWERS)
    async def complete_chat(body: ChatRequest) -> fastapi.Response:
        """Answer a chat, and log it. The answer's `id` is the one for /feedback."""
        completion = Completion(new_id())
        if not body.stream:
            return JSONResponse(completion.whole(await ask(body.as_input(completion.id, None))))
        stream = _Stream(completion, body, ask)
        await stream.start()
        return _StreamResponse(stream)

    @routes.get("/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [model_card(MODEL)]}

    @routes.get("/models/{name:path}")
    async def read_model(name: str) -> dict[str, Any]:
        """A request may name any model."""
        return model_card(name)


class _Stream:
    """Carries an answer's pieces from the thread that reads them. None follows the last."""

    def __init__(self, completion: Completion, body: ChatRequest, ask: Ask) -> None:
        self._completion, self._loop = completion, asyncio.get_running_loop()
        self._with_usage = bool(body.stream_options and body.stream_options.include_usage)
        self._pieces, self.is_open = asyncio.Queue[str | None](), True
        self._answer = asyncio.ensure_future(ask(body.as_input(completion.id, self._show)))
        self._answer.add_done_callback(self._finish)

    def _show(self, piece: str) -> bool:
        if self.is_open:
            self._loop.call_soon_threadsafe(self._pieces.put_nowait, piece)
        return self.is_open

    def _finish(self, answer: asyncio.Future[Response]) -> None:
        self._pieces.put_nowait(None)
        # Nobody may be left to read an error, of which asyncio would then complain.
        if not answer.cancelled():
            answer.exception()

    async def start(self) -> None:
        """Wait for the first piece, so that a failure before it still gets its own status."""
        try:
            self._first = await self._pieces.get()
        except asyncio.CancelledError:
            self.is_open = False
            raise
        if self._first is None:
            self._answer.result()

    async def events(self) -> AsyncIterator[bytes]:
        piece = self._first
        if piece is None:
            # The policy had to see whole outputs.
            yield self._completion.piece(self._answer.result().y, is_first=True)
        is_first = True
        while piece is not None:
            yield self._completion.piece(piece, is_first)
            piece, is_first = await self._pieces.get(), False
        try:
            response = self._answer.result()
        except (CflError, OSError) as error:
            yield event(error_body(503, str(error)))
            return
        if response.call.broken_off:
            yield event(error_body(502, "The engine's answer broke off."))
        else:
            yield self._completion.end(response, self._with_usage)


class _StreamResponse(StreamingResponse):
    def __init__(self, stream: _Stream) -> None:
        super().__init__(stream.events(), headers=STREAM_HEADERS, media_type="text/event-stream")
        self._stream = stream

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._stream.is_open = False
