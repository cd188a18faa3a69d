"""Answers, pieces of streams and errors, as OpenAI's clients read them."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

from cfl.serving.server import Response

MODEL = "cfl"
DONE = b"data: [DONE]\n\n"


@dataclass(frozen=True)
class Completion:
    id: str
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, response: Response) -> dict[str, Any]:
        message = {"role": "assistant", "content": response.y, "refusal": None}
        choice = {"message": message, "finish_reason": _ending(response)}
        return self._body("chat.completion", [choice], response) | {"usage": _usage(response)}

    def piece(self, text: str, is_first: bool) -> bytes:
        delta = {"role": "assistant", "content": text} if is_first else {"content": text}
        return self._chunk([{"delta": delta, "finish_reason": None}], None)

    def end(self, response: Response, with_usage: bool) -> bytes:
        last = self._chunk([{"delta": {}, "finish_reason": _ending(response)}], response)
        if with_usage:
            last += self._chunk([], response, usage=_usage(response))
        return last + DONE

    def _chunk(self, choices: list[Any], response: Response | None, **more: Any) -> bytes:
        return event(self._body("chat.completion.chunk", choices, response) | more)

    def _body(self, kind: str, choices: list[Any], response: Response | None) -> dict[str, Any]:
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": (response.system or response.model_version) if response else MODEL,
            "choices": [{"index": 0, **choice, "logprobs": None} for choice in choices],
        }


def event(body: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(body)}\n\n".encode()


def model_card(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": MODEL}


def _ending(response: Response) -> str:
    return "length" if response.call.is_cut else "stop"


def _usage(response: Response) -> dict[str, int]:
    """Applications read these without looking whether they are there, so unknown ones are 0."""
    asked, written = response.call.input_tokens or 0, response.call.output_tokens or 0
    return {"prompt_tokens": asked, "completion_tokens": written, "total_tokens": asked + written}
