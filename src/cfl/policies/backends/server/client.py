"""Asking a chat server for samples: the one user of the openai package."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cfl.errors import CflError, Outage, first_line
from cfl.policies.backends.server.addresses import is_loopback

RETRIES = 6
TIMEOUT_SECONDS = 600
# Not every server takes these, and each can be done without.
OPTIONAL = ("logprobs", "seed", "n")
# A server that says one of these has refused this source, and would take the next.
ABOUT_THE_SOURCE = re.compile(
    r"content.?(filter|policy)|context.?(length|size|window)", re.IGNORECASE
)


@dataclass(frozen=True)
class Answer:
    text: str = ""
    """Empty where the server refused."""
    is_cut: bool = False
    log_prob: float | None = None
    tokens: int = 0


class Client:
    """Safe to share among threads. The library retries, and waits as long as `Retry-After` asks."""

    def __init__(self, address: str, model: str, timeout: float | None = None) -> None:
        """With a `timeout`, someone is waiting for each answer, so it is tried again only once."""
        try:
            import openai
        except ModuleNotFoundError:
            raise CflError("A chat server needs the openai extra: pip install openai") from None
        self._openai, self.address, self.model = openai, address, model
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise CflError("OPENAI_API_KEY holds a character that no key has. Set it again.")
        # A redirect or a proxy would carry the text past the address that was checked.
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_loopback(address))
        # The library's own reply makes an object of every token, which is most of the work.
        self._chat = openai.OpenAI(
            base_url=address,
            api_key=self._key or "none",
            max_retries=RETRIES if timeout is None else 1,
            timeout=timeout or TIMEOUT_SECONDS,
            http_client=http,
        ).chat.completions.with_raw_response
        self._renamed: dict[str, str | None] = {}

    def ask(self, messages: Sequence[Any], options: Mapping[str, Any]) -> list[Answer]:
        """Send one chat with these options. Gives at least one answer, and at most `n`."""
        renamed = dict(self._renamed)
        while True:
            sent = _renamed(options, renamed)
            try:
                reply = self._chat.create(model=self.model, messages=messages, extra_body=sent)
                break
            except (self._openai.BadRequestError, self._openai.UnprocessableEntityError) as error:
                if ABOUT_THE_SOURCE.search(str(error)):
                    return [Answer()] * options["n"]
                change = _plainer(sent, str(error))
                if not change:
                    raise self._failure(error) from None
                renamed |= change
            except (self._openai.OpenAIError, ValueError) as error:
                raise self._failure(error) from None
        self._renamed = renamed
        try:
            answers = list(map(_answer, json.loads(reply.content)["choices"]))[: options["n"]]
        except (AttributeError, KeyError, TypeError, ValueError):
            answers = []
        if not answers:
            raise CflError(
                f"{self.address} did not answer as a chat server does. Does it end in /v1?"
            )
        return answers

    def _failure(self, error: Exception) -> CflError:
        status, said = getattr(error, "status_code", None), str(error)
        said = first_line(Exception(said.replace(self._key, "KEY") if self._key else said))[:300]
        remedy = "Run the command again: the answers so far are kept."
        if status in (401, 403):
            # Servers quote parts of the key.
            said, remedy = f"status {status}", "Check OPENAI_API_KEY."
        elif status == 404 or (status or 0) // 100 == 3:
            remedy = "Check --model, and that the address ends in /v1."
        elif status in (400, 422):
            remedy = "Check --model and the other options."
        elif status == 429:
            remedy = f"Lower --concurrency, or wait. {remedy}"
        kind = CflError if status in (400, 413, 422) else Outage
        return kind(f"The request to {self.address} failed: {said.rstrip('.')}. {remedy}")


def _renamed(options: Mapping[str, Any], names: Mapping[str, str | None]) -> dict[str, Any]:
    """An option whose new name is None is left out."""
    renamed = {names.get(name, name): value for name, value in options.items()}
    return {name: value for name, value in renamed.items() if name}


def _plainer(sent: Mapping[str, Any], complaint: str) -> dict[str, str | None]:
    """One change to a request that the server may take."""
    if "max_tokens" in sent and "max_completion_tokens" in complaint:
        return {"max_tokens": "max_completion_tokens"}
    named = [name for name in OPTIONAL if name in sent and re.search(rf"\b{name}\b", complaint)]
    if named:
        return {named[0]: None}
    # A server that gives one answer a request does not always say so by that name.
    return {"n": None} if sent.get("n", 1) > 1 else {}


def _answer(choice: Mapping[str, Any]) -> Answer:
    ending = choice.get("finish_reason")
    if ending == "content_filter" or choice["message"].get("refusal"):
        return Answer()
    steps = [float(step["logprob"]) for step in (choice.get("logprobs") or {}).get("content") or ()]
    total = sum(steps) if steps and math.isfinite(sum(steps)) else None
    # JSON can spell half of a surrogate pair, which no file can store.
    text = (choice["message"].get("content") or "").strip().encode(errors="replace").decode()
    return Answer(text, ending == "length", total, len(steps))
