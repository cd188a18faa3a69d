"""The one table of what a chat server's failure means, and what to do about it.

A status alone says little: a bad key is 400 at Gemini, and moderation is 403 at OpenRouter.
"""

import json
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any


class Kind(Enum):
    REFUSED_SOURCE = auto()
    """The server would take the next source."""
    REFUSED_PARAMETER = auto()
    PASSING = auto()
    LASTING = auto()


@dataclass(frozen=True)
class Failure:
    kind: Kind
    advice: str
    """For a refused source, its cause. Otherwise the remedy."""
    said: str = ""
    status: int | None = None
    renamed: Mapping[str, str | None] = field(default_factory=dict)
    """For refused parameters, the new name of each, or None to leave it out."""


# Why a source has no answer.
MODERATED = "the server refused it"
TOO_LONG = "it is too long for the model's context, with --max-length"
ONLY_THOUGHTS = "the model was still thinking at the limit of --max-length"
SILENT = "the server said nothing"
UNUSABLE = "the model wrote no usable text"

RERUN = "Run the command again: the answers so far are kept."
CHECK_KEY = "Check OPENAI_API_KEY."
CHECK_MODEL = "Check --model, and that the address ends in /v1."
LOWER_LIMIT = "Lower --max-length."
SPENT = f"The account's credit or quota is spent. Once it has more: {RERUN}"
ANY, CLIENT_ERRORS, BAD_REQUESTS = range(1000), range(400, 500), (400, 413, 422)
Rule = tuple[Container[int], str, Kind, str]

# The first rule whose status and words fit decides. These come before any parameter that is named.
CLEAR_RULES: list[Rule] = [
    ([402], "in_flight_budget", Kind.PASSING, RERUN),
    ([402], "", Kind.LASTING, SPENT),
    # Gemini says "You exceeded your current quota" of a minute's limit too.
    (
        CLIENT_ERRORS,
        r"insufficient_quota|credit.balance|credits are depleted|spend(ing)?.(limit|cap)"
        r"|usage.limit|key limit exceeded|per.?day|limit: 0\b",
        Kind.LASTING,
        SPENT,
    ),
    (
        CLIENT_ERRORS,
        r"content.?(filter|policy|management)|moderation|flagged|safety system|invalid_prompt"
        r"|request blocked|content exists risk|prohibited.content",
        Kind.REFUSED_SOURCE,
        MODERATED,
    ),
    ([400], r"api.?key|authorization header", Kind.LASTING, CHECK_KEY),
    ([400], "higher max_tokens", Kind.REFUSED_SOURCE, ONLY_THOUGHTS),
    (
        BAD_REQUESTS,
        r"at most \d+ completion|number of output tokens|greater than max_model_len"
        r"|maxOutputTokens|range of max_tokens"
        r"|max_\w*tokens\W+must be (less|<= \d+\W+given: \d+\")",
        Kind.LASTING,
        LOWER_LIMIT,
    ),
    (
        (*BAD_REQUESTS, 429),
        r"context.?(length|size|window|limit)|too long|(request|input) (is )?too large"
        r"|too large for model|maximum number of tokens|input.? tokens exceed|`inputs`",
        Kind.REFUSED_SOURCE,
        TOO_LONG,
    ),
    ([413], "", Kind.REFUSED_SOURCE, TOO_LONG),
    (
        [500],
        "failed to parse input|does not match the expected|token repeat limit",
        Kind.REFUSED_SOURCE,
        UNUSABLE,
    ),
    ([500], "requires more system memory", Kind.LASTING, "Serve a smaller model."),
]
REMAINING_RULES: list[Rule] = [
    ([429], "", Kind.PASSING, f"Lower --concurrency, or wait. {RERUN}"),
    ([501, *range(300, 400), 404, 405], "", Kind.LASTING, CHECK_MODEL),
    ([408, 409, *range(500, 600)], "", Kind.PASSING, RERUN),
    ([401, 403], "", Kind.LASTING, CHECK_KEY),
    (ANY, "", Kind.LASTING, "Check --model and the other options."),
]
# cfl can do without these. Each has the words by which servers name it.
OPTIONAL = {
    "logprobs": r"log.?prob",
    "seed": r"\bseed\b",
    "stream_options": r"stream_options|include_usage",
    "temperature": r"\btemperature\b",
    "n": r"""['"`]n\\?['"`]|\bn (must|value|=|>)|n_cmpl|one (completion )?choice|candidate""",
}
CONTEXT_SIZE = re.compile(r"(?:context length is|must be <=|limit:?|\d >) (\d+)", re.IGNORECASE)
# These repeat the user's own text, which must not be mistaken for the server's words.
ECHOES = ("flagged_input", "patterns", "input")
STATUS_BY_NAME = {"rate_limit": 429, "invalid_request": 400, "authentication": 401, "quota": 429}


def failure_of(status: int, body: Any, sent: Mapping[str, Any]) -> Failure:
    """Classify an error's status and body, given the parameters that were `sent`."""
    error = _unwrapped(body)
    words = json.dumps(_without_echoes(error), ensure_ascii=False, default=str)
    if status < 300:
        status = _status_within(error, words)
    message = error.get("message", error.get("detail", error)) if isinstance(error, dict) else error
    said = f"status {status}, {_without_echoes(message)}" if message else f"status {status}"

    def first_of(rules: list[Rule]) -> Failure | None:
        for statuses, pattern, kind, advice in rules:
            if status in statuses and re.search(pattern, words, re.IGNORECASE):
                # Servers quote parts of a key that they refuse.
                return Failure(
                    kind, advice, f"status {status}" if advice == CHECK_KEY else said, status
                )
        return None

    if clear := first_of(CLEAR_RULES):
        size = CONTEXT_SIZE.search(words)
        limit = sent.get("max_tokens", sent.get("max_completion_tokens", 0))
        if clear.advice == TOO_LONG and size and int(size[1]) <= limit:
            return Failure(Kind.LASTING, LOWER_LIMIT, said, status)
        return clear
    if status in (400, 403, 422, 500) and (renamed := _plainer(sent, words, status)):
        return Failure(Kind.REFUSED_PARAMETER, "", said, status, renamed)
    remaining = first_of(REMAINING_RULES)
    assert remaining is not None
    return remaining


def _unwrapped(body: Any) -> Any:
    """Gemini sends a list, and most servers an object around the error."""
    if isinstance(body, list) and body:
        body = body[0]
    return body["error"] if isinstance(body, dict) and body.get("error") else body


def _without_echoes(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_echoes(item) for key, item in value.items() if key not in ECHOES}
    return list(map(_without_echoes, value)) if isinstance(value, list) else value


def _status_within(error: Any, words: str) -> int:
    """A gateway that has already sent 200 puts its provider's status into the error."""
    code = str(error.get("code") if isinstance(error, dict) else "")
    if re.fullmatch(r"[45]\d\d", code):
        return int(code)
    return next((status for name, status in STATUS_BY_NAME.items() if name in words), 502)


def _plainer(sent: Mapping[str, Any], words: str, status: int) -> dict[str, str | None]:
    """Return changes to a request that the server may take."""
    if "max_tokens" in sent and "max_completion_tokens" in words:
        return {"max_tokens": "max_completion_tokens"}
    named = [name for name in OPTIONAL if re.search(OPTIONAL[name], words, re.IGNORECASE)]
    if refused := [name for name in named if name in sent and (status != 500 or name == "n")]:
        return dict.fromkeys(refused)
    # A server that gives one answer a request does not always say so in words that are known.
    return {"n": None} if "n" in sent and status in BAD_REQUESTS else {}
