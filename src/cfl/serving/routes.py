"""A server's HTTP face."""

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

from cfl.errors import CflError, Outage
from cfl.logging.feedback.merging import Contradiction
from cfl.reports.escaping import printable
from cfl.serving.bodies import Feedback, Health, Problem, Request, Stored, Swap
from cfl.serving.gate import Gate, problem
from cfl.serving.live_log import UnknownId
from cfl.serving.metrics import CONTENT_TYPE, Metrics, Timing
from cfl.serving.server import Response, Server

STATUSES: dict[type, int] = {UnknownId: 404, Contradiction: 409, Outage: 503, OSError: 503}
TYPE_NAME = re.compile(r"Entry|str|int|float|bool|constrained-\w+|.*\[.*\]")
MEANINGS = {
    400: "The body cannot be read",
    401: "The token is missing or wrong",
    403: "Another host's name, without a token",
    404: "No recent response has this id",
    408: "The body stopped coming",
    409: "The response has other feedback of that kind",
    413: "The body is too large",
    415: "The body is not JSON",
    422: "The request is refused, for the reason given",
    503: "Try again later",
}


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": MEANINGS[status]} for status in statuses}


def make_app(server: Server, token: str | None, names: Collection[object] = ()) -> fastapi.FastAPI:
    """`names` are the policies that may be swapped in though they are no local folder."""
    app = fastapi.FastAPI(title="cfl", version=version("cfl"), redoc_url=None)
    # The gate checks the token. This only tells the OpenAPI page to ask for it.
    secured = [fastapi.Security(HTTPBearer(auto_error=False))] if token else []
    usual = _problems(400, 401, 403, 408, 413, 415, 422, 503)
    routes = fastapi.APIRouter(dependencies=secured, responses=usual)
    metrics = Metrics(server)

    @routes.post("/respond")
    async def respond(request: Request) -> Response:
        """Choose an output, and log it."""
        asked = request.as_input()
        answer = server.submit(asked)
        waiting = asyncio.wrap_future(answer)
        if (seconds := server.time_limit(asked)) is not None:
            try:
                await asyncio.wait([waiting], timeout=seconds)
            except asyncio.CancelledError:
                answer.cancel()
                raise
            server.give_up(answer)
        response = await waiting
        metrics.responses.labels(response.model_version).inc()
        return response

    @routes.post("/feedback", responses=_problems(404, 409))
    def feedback(given: Feedback) -> Stored:
        """Add a rating, a correction or marked errors to a response."""
        return Stored(id=given.id, changed=server.feedback(**given.model_dump()))

    @routes.put("/policy")
    def swap(wanted: Swap) -> Health:
        """Serve another model. The present one answers until that is ready."""
        policy, baseline = (
            name if name is None or name in names or server.knows(name) else _local_folder(name)
            for name in (wanted.policy, wanted.baseline)
        )
        server.swap(policy, baseline)
        return health()

    @routes.post("/flush")
    def flush() -> Health:
        """Write all rows and feedback to the log's shards now."""
        server.flush()
        return health()

    @routes.get("/metrics", response_class=PlainTextResponse)
    def read_metrics() -> fastapi.Response:
        return fastapi.Response(metrics.text(), media_type=CONTENT_TYPE)

    def health() -> Health:
        policy, *baseline = server.versions
        return Health(
            status=server.status,
            model_version=policy,
            baseline_version=next(iter(baseline), None),
        )

    @app.get("/health", responses=_problems(403))
    async def read_health() -> Health:
        return health()

    app.include_router(routes)
    for kind in (CflError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _refusal)
    app.add_middleware(Gate, token=token)
    app.add_middleware(Timing, metrics=metrics, routes=set(app.openapi()["paths"]))
    return app


def _local_folder(name: str) -> Path:
    """A request must not make the server download anything, or send its users' text elsewhere."""
    if not os.path.isdir(name):  # noqa: PTH112 (Path raises for an over-long name)
        raise CflError(f"{name}: no such folder on the server, and no version of its log.")
    return Path(name).resolve()


def _fault(errors: Sequence[Any]) -> str:
    """The field, and what is wrong with it. Of a field's several types, the closest speaks."""
    field = errors[0]["loc"][:2]
    error = max(
        (one for one in errors if one["loc"][:2] == field),
        key=lambda one: (len(one["loc"]), not one["type"].endswith("_type")),
    )
    # pydantic puts the names of the types that it tried among those of the fields.
    place = [str(part) for part in error["loc"][2:] if not TYPE_NAME.fullmatch(str(part))]
    named = [str(part) for part in field[1:] if isinstance(part, str)]
    return f"{'.'.join(named + place) or 'body'}: {error['msg']}."


async def _refusal(_: fastapi.Request, error: Exception) -> JSONResponse:
    status = next((code for kind, code in STATUSES.items() if isinstance(error, kind)), 422)
    reason = str(error)
    if isinstance(error, RequestValidationError):
        # FastAPI's own answer repeats the input, which JSON cannot always spell.
        reason = _fault(error.errors())
    return problem(status, printable(reason[:1000]))
