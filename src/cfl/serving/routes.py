"""A server's HTTP routes."""

import asyncio
import os
import re
from collections.abc import Collection, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fastapi
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from cfl.errors import CflError, Outage
from cfl.logging.feedback.merging import Contradiction
from cfl.records import Input
from cfl.reports.escaping import printable
from cfl.serving.api_examples import EXAMPLE_ID, with_examples
from cfl.serving.bodies import MAX_CHARACTERS, Feedback, Health, Problem, Request, Stored, Swap
from cfl.serving.feedback import UnknownId
from cfl.serving.gate import DOCS_FILES, Gate
from cfl.serving.gateway.routes import add_chat_routes
from cfl.serving.metrics import CONTENT_TYPE, Metrics, Timing
from cfl.serving.refusals import CHAT_PREFIX, refusal
from cfl.serving.server import Response, Server

STATUSES: dict[type, int] = {UnknownId: 404, Contradiction: 409, Outage: 503, OSError: 503}
TYPE_NAME = re.compile(r"Entry|str|int|float|bool|constrained-\w+|.*\[.*\]")
MEANINGS = {
    400: "The body cannot be read",
    401: "The token is missing or wrong",
    403: "Another host's name, without a token",
    404: "Nothing has this id or name",
    408: "The body stopped coming",
    409: "The response has other feedback of that kind",
    413: "The body is too large",
    415: "The body is not JSON",
    422: "The request is refused, for the reason body",
    503: "Try again later",
}


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": MEANINGS[status]} for status in statuses}


def make_app(server: Server, token: str | None, names: Collection[object] = ()) -> fastapi.FastAPI:
    """Build the web application of a server, which asks for the `token` if there is one.

    `names` are the policies that may be swapped in though they are no local folder.
    """
    # Its page brings its own scripts, and asks no other host to check the schema.
    app = FastAPIOffline(
        title="cfl",
        version=version("cfl"),
        redoc_url=None,
        static_url=DOCS_FILES,
        swagger_ui_parameters={"validatorUrl": None},
    )
    # The gate checks the token. This only tells the OpenAPI page to ask for it.
    secured = [fastapi.Security(HTTPBearer(auto_error=False))] if token else []
    common_problems = _problems(400, 401, 403, 408, 413, 415, 422, 503)
    routes = fastapi.APIRouter(dependencies=secured, responses=common_problems)
    metrics = Metrics(server)

    chat_problems: Any = {
        s: {"description": MEANINGS[s]} for s in (400, 401, 403, 404, 408, 413, 415, 503)
    }
    chat_routes = fastapi.APIRouter(
        prefix=CHAT_PREFIX, dependencies=secured, responses=chat_problems
    )

    async def ask(item: Input) -> Response:
        answer = server.submit(item)
        waiting = asyncio.wrap_future(answer)
        seconds = server.time_limit(item)
        if seconds is not None:
            try:
                await asyncio.wait([waiting], timeout=seconds)
            except asyncio.CancelledError:
                answer.cancel()
                raise
            server.give_up(answer)
        response = await waiting
        metrics.responses.labels(response.model_version).inc()
        return response

    async def ask_for_chat(item: Input) -> Response:
        if not server.served.models[0].policy.answers_chats:
            raise CflError(
                "This server's policy only chooses among outputs or engines, and writes no answer. "
                "Use /respond, or serve an engines file."
            )
        if len(item.text) > MAX_CHARACTERS and not server.calls_servers:
            raise CflError(f"This server's model takes at most {MAX_CHARACTERS:,} characters.")
        return await ask(item)

    add_chat_routes(chat_routes, ask_for_chat)

    @routes.post("/respond", response_model_exclude={"call"})
    async def respond(request: Request) -> Response:
        """Choose an output, and log it."""
        return await ask(request.as_input())

    @chat_routes.post("/feedback", include_in_schema=False)
    @routes.post("/feedback", responses=_problems(404, 409))
    def feedback(body: Feedback) -> Stored:
        """Add a rating, a correction or marked errors to a response.

        Its `id` is the one that the response had. With the id `example`, nothing is stored.
        """
        if body.id == EXAMPLE_ID:
            return Stored(id=body.id, changed=False)
        return Stored(id=body.id, changed=server.feedback(**body.model_dump()))

    @routes.put("/policy")
    def swap(body: Swap) -> Health:
        """Serve another model. The present one answers until that is ready."""
        server.swap(allowed_model(body.policy), allowed_model(body.baseline))
        return health()

    def allowed_model(name: str | None) -> str | Path | None:
        """A request must not make the server download anything, or send users' text elsewhere."""
        if name is None or name in names or server.knows(name):
            return name
        if not os.path.isdir(name):  # noqa: PTH112 (Path raises for an over-long name)
            raise CflError(f"{name}: no such folder on the server, and no version of its log.")
        return Path(name).resolve()

    @routes.post("/flush")
    def flush() -> Health:
        """Write all rows and feedback to the log's shards now."""
        server.flush()
        return health()

    @routes.get("/metrics", response_class=PlainTextResponse)
    def read_metrics() -> fastapi.Response:
        return fastapi.Response(metrics.text(), media_type=CONTENT_TYPE)

    def health() -> Health:
        versions = server.versions
        baseline = versions[1] if len(versions) > 1 else None
        return Health(status=server.status, model_version=versions[0], baseline_version=baseline)

    @app.get("/health", responses=_problems(403))
    async def read_health() -> Health:
        return health()

    app.include_router(chat_routes)
    app.include_router(routes)
    for kind in (CflError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refusal)
    app.add_middleware(Gate, token=token)
    schema = app.openapi()
    app.openapi = lambda: with_examples(schema, server)  # type: ignore[method-assign]
    app.add_middleware(Timing, metrics=metrics, routes=set(schema["paths"]))
    return app


def _validation_message(errors: Sequence[Any]) -> str:
    """Name the first wrong field. If it has several types, quote the error of the closest one."""
    field = errors[0]["loc"][:2]
    error = max(
        (error for error in errors if error["loc"][:2] == field),
        key=lambda error: (len(error["loc"]), not error["type"].endswith("_type")),
    )
    # pydantic puts the names of the types that it tried among those of the fields.
    place = [str(part) for part in error["loc"][2:] if not TYPE_NAME.fullmatch(str(part))]
    named = [str(part) for part in field[1:] if isinstance(part, str)]
    return f"{'.'.join(named + place) or 'body'}: {error['msg']}."


async def _refusal(request: fastapi.Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        answer = refusal(request.url.path, error.status_code, error.detail)
        answer.headers.update(error.headers or {})
        return answer
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 422)
    reason = str(error)
    if isinstance(error, RequestValidationError):
        # FastAPI's own answer repeats the input, which JSON cannot always spell.
        reason = _validation_message(error.errors())
    return refusal(request.url.path, status, printable(reason[:1000]))
