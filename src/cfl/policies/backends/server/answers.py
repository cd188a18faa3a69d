"""What one choice of a chat completion holds: a whole answer, a cut one, or none."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cfl.chats.conversations import answer_in
from cfl.chats.messages import fields_of
from cfl.chats.thoughts import without_thoughts
from cfl.policies.backends.server.failures import MODERATED, ONLY_THOUGHTS, SILENT, UNUSABLE
from cfl.records import Call

# Finish reasons. Any other ends a whole answer.
CUT = re.compile(r"length|model_length|max_tokens|repetition", re.IGNORECASE)
BROKEN_OFF = re.compile(r"error|abort|cancel|insufficient_system_resource", re.IGNORECASE)
REFUSED = re.compile(
    r"content_filter|refusal|safety|recitation|blocklist|prohibited|spii", re.IGNORECASE
)
# Servers write -9999, or less, for a token that is merely very unlikely.
UNLIKELY, LEAST_LOG_PROB = -9999.0, -20.0


@dataclass(frozen=True)
class Answer:
    text: str = ""
    is_cut: bool = False
    log_prob: float | None = None
    tokens: int = 0
    cause: str | None = None
    """Why it has no text."""
    call: Call | None = None
    """Of the answers that one call gave, only the first has this."""

    @property
    def is_whole(self) -> bool:
        return bool(self.text) and not self.is_cut


def call_of(usage: Any, seconds: float) -> Call:
    """Read the tokens that a server says it has used."""
    counts = [fields_of(usage).get(name) for name in ("prompttokens", "completiontokens")]
    input_tokens, output_tokens = (n if type(n) is int and 0 <= n < 2**30 else None for n in counts)
    return Call(input_tokens, output_tokens, seconds)


def all_calls(answers: Sequence[Answer]) -> Call | None:
    """Add up the calls that these answers took."""
    calls = [answer.call for answer in answers if answer.call]

    def total(name: str) -> Any:
        values = [getattr(call, name) for call in calls]
        return None if None in values else sum(values)

    return Call(total("input_tokens"), total("output_tokens"), total("seconds")) if calls else None


def is_broken_off(choice: Mapping[str, Any], usage: Any) -> bool:
    """Say whether the server failed while it wrote this choice."""
    ending = choice.get("finish_reason")
    if ending is None and isinstance(usage, dict) and usage.get("completion_tokens") == 0:
        return True
    return bool(choice.get("error") or BROKEN_OFF.match(str(ending)))


def answer_of(choice: Mapping[str, Any], source: str) -> Answer:
    """Read a choice that was written for the user's text `source`, without the model's thoughts."""
    ending, message = str(choice.get("finish_reason")), fields_of(choice.get("message"))
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    has_refusal = message.get("refusal") or any(fields_of(part).get("refusal") for part in parts)
    if has_refusal or REFUSED.match(ending):
        return Answer(cause=MODERATED)
    try:
        written = answer_in({**message, "role": "assistant"})
    except ValueError:
        return Answer(cause=UNUSABLE)
    # JSON can spell half of a surrogate pair, which no file can store.
    text = without_thoughts(written, source).strip().encode(errors="replace").decode()
    is_cut = bool(CUT.match(ending))
    if not text:
        return Answer(cause=ONLY_THOUGHTS if is_cut else SILENT)
    steps = fields_of(choice.get("logprobs")).get("content", [])
    if text != written.strip() or any(key.startswith(("reasoning", "think")) for key in message):
        steps = _steps_of_answer(steps, text)
    values = [_log_prob(step.get("logprob")) for step in steps]
    return Answer(text, is_cut, sum(values) if values else None, len(values))


def _steps_of_answer(steps: list[Any], text: str) -> list[Any]:
    """vLLM and llama.cpp list the thoughts' tokens too, before those of the answer."""
    spelled = ""
    for start in reversed(range(len(steps))):
        spelled = str(steps[start].get("token")) + spelled
        if text in spelled:
            return steps[start:]
    return steps


def _log_prob(value: Any) -> float:
    is_known = isinstance(value, int | float) and not math.isnan(value)
    return min(max(value, LEAST_LOG_PROB), 0.0) if is_known else LEAST_LOG_PROB


def for_cache(answer: Answer) -> list[Any]:
    call = answer.call
    usage = [call.input_tokens, call.output_tokens, call.seconds] if call else []
    return [answer.text, False, answer.log_prob, answer.tokens, *usage]


def cached_answers(stored: list[list[Any]], source: str) -> list[Answer]:
    """Read answers from the cache, in which earlier versions also left failures and thoughts."""
    answers = []
    for written, is_cut, log_prob, tokens, *usage in stored:
        text = without_thoughts(written, source)
        if log_prob is not None and log_prob <= UNLIKELY:
            clamped = log_prob % UNLIKELY + log_prob // UNLIKELY * LEAST_LOG_PROB
            log_prob = max(clamped, tokens * LEAST_LOG_PROB)
        if text and not is_cut:
            answers.append(
                Answer(text, False, log_prob, tokens, call=Call(*usage) if usage else None)
            )
    return answers
