"""The HTTP answers that refuse a request."""

from typing import Any

from starlette.responses import JSONResponse

CHAT_PREFIX = "/v1"
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal(path: str, status: int, reason: str) -> JSONResponse:
    """Under /v1, it has the form and the status that OpenAI's clients expect."""
    if not path.startswith(f"{CHAT_PREFIX}/"):
        return JSONResponse({"detail": reason}, status, HEADERS.get(status))
    status = 400 if status == 422 else status
    # Those clients would take a contradiction for a passing conflict.
    headers = {"X-Should-Retry": "false"} if status == 409 else HEADERS.get(status)
    return JSONResponse(error_body(status, reason), status, headers)


def error_body(status: int, reason: str) -> dict[str, Any]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = "invalid_api_key" if status == 401 else None
    return {"error": {"message": reason, "type": kind, "param": None, "code": code}}
