"""Asking a chat server for samples: the one user of the openai package."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from cfl.errors import CflError, Outage, first_line, warn
from cfl.policies.backends.server.addresses import is_loopback
from cfl.policies.backends.server.answers import Answer, answer_of, is_broken_off
from cfl.policies.backends.server.failures import (
    BAD_REQUESTS,
    MODERATED,
    RERUN,
    Failure,
    Kind,
    failure_of,
)
from cfl.policies.calls import CallLedger

RETRIES = 6
TIMEOUT_SECONDS = 600
FIRST_WAIT_SECONDS, MAX_OWN_WAIT_SECONDS, MAX_WAIT_SECONDS = 0.5, 8, 120
# Gemini says how long to wait in the body.
RETRY_DELAY = re.compile(r'"retryDelay": ?"([\d.]+)s"')


class Client:
    """Safe to share among threads."""

    def __init__(
        self, address: str, model: str, timeout: float | None, ledger: CallLedger | None
    ) -> None:
        """With a `timeout`, someone is waiting for each answer, so it is tried again only once."""
        try:
            import openai
        except ModuleNotFoundError:
            raise CflError("A chat server needs the openai extra: pip install openai") from None
        self._openai, self.address, self.model = openai, address, model
        self._timeout, self._ledger = timeout, ledger
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise CflError("OPENAI_API_KEY holds a character that no key has. Set it again.")
        # A redirect or a proxy would carry the text past the address that was checked.
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_loopback(address))
        # The library's own reply makes an object of every token, which is most of the work. Its
        # retries go by the status alone, and would insist on a spent quota.
        self._chat = openai.OpenAI(
            base_url=address,
            api_key=self._key or "none",
            max_retries=0,
            timeout=timeout or TIMEOUT_SECONDS,
            http_client=http,
        ).chat.completions.with_raw_response
        self._renamed: dict[str, str | None] = {}

    def ask(
        self, messages: Sequence[Any], options: Mapping[str, Any], stop: threading.Event
    ) -> list[Answer]:
        """Send one chat with these options, and give at least one answer and at most `n`.

        It gives none if `stop` is set while it waits to try again.
        """
        wanted, renamed, retries = options.get("n", 1), dict(self._renamed), 0
        while True:
            outcome, asked_wait = self._send(messages, _renamed(options, renamed))
            if not isinstance(outcome, Failure):
                self._remember(renamed, options)
                return outcome[:wanted]
            if outcome.kind is Kind.REFUSED_SOURCE:
                return [Answer(cause=outcome.advice)] * wanted
            if outcome.kind is Kind.REFUSED_PARAMETER:
                renamed |= outcome.renamed
                continue
            wait = asked_wait or _own_wait(retries)
            retries += 1
            is_over = retries > (RETRIES if self._timeout is None else 1)
            if (
                outcome.kind is Kind.LASTING
                or is_over
                or wait > (self._timeout or MAX_WAIT_SECONDS)
            ):
                raise self._error(outcome)
            if stop.wait(wait):
                return []

    def _send(
        self, messages: Sequence[Any], sent: Mapping[str, Any]
    ) -> tuple[list[Answer] | Failure, float | None]:
        """Make one call. Also give the seconds for which the server asks to be left alone."""
        if self._ledger:
            self._ledger.count_call()
        try:
            reply = self._chat.create(model=self.model, messages=messages, extra_body=sent)
            response = reply.http_response
        except self._openai.APIStatusError as error:
            response = error.response
        except self._openai.APIConnectionError as error:
            return Failure(Kind.PASSING, RERUN, first_line(error)), None
        except (self._openai.OpenAIError, ValueError) as error:
            return Failure(Kind.LASTING, "Check the options.", first_line(error)), None
        body = response.text
        with suppress(ValueError, RecursionError):
            body = json.loads(response.content)
        if response.status_code < 300:
            outcome = self._completion(body, sent, messages[-1]["content"])
        else:
            outcome = failure_of(response.status_code, body, sent)
        return outcome, _asked_wait(response) if isinstance(outcome, Failure) else None

    def _completion(self, body: Any, sent: Mapping[str, Any], text: str) -> list[Answer] | Failure:
        """A status of 200 may hold an error too."""
        if isinstance(body, str) and body.lstrip()[:1] in ("", "{"):
            return Failure(Kind.PASSING, RERUN, "its answer broke off")
        with suppress(AttributeError, IndexError, KeyError, TypeError):
            if (body[0] if isinstance(body, list) else body).get("error"):
                return failure_of(200, body, sent)
            choices = body["choices"] or []
            finished = [one for one in choices if not is_broken_off(one, body.get("usage"))]
            if finished:
                return [answer_of(choice, text) for choice in finished]
            if choices and choices[0].get("error"):
                return failure_of(200, choices[0], sent)
            if '"filtered": true' in json.dumps(body):
                return Failure(Kind.REFUSED_SOURCE, MODERATED)
            return Failure(Kind.PASSING, RERUN, "its answer broke off")
        raise CflError(f"{self.address} did not answer as a chat server does. Does it end in /v1?")

    def _remember(self, renamed: dict[str, str | None], options: Mapping[str, Any]) -> None:
        if "temperature" in renamed.keys() - self._renamed.keys() and options["temperature"] != 1:
            warn("The server refuses this --temperature, so it samples at its own.")
        self._renamed = self._renamed | renamed

    def _error(self, failure: Failure) -> CflError:
        said = failure.said.replace(self._key, "KEY") if self._key else failure.said
        said = first_line(Exception(said)).rstrip(".")
        kind = CflError if failure.status in BAD_REQUESTS else Outage
        return kind(f"The request to {self.address} failed: {said}. {failure.advice}")


def _renamed(options: Mapping[str, Any], names: Mapping[str, str | None]) -> dict[str, Any]:
    """An option whose new name is None is left out."""
    renamed = {names.get(name, name): value for name, value in options.items()}
    return {name: value for name, value in renamed.items() if name}


def _own_wait(retries: int) -> float:
    return min(FIRST_WAIT_SECONDS * 2**retries, MAX_OWN_WAIT_SECONDS) * random.uniform(0.75, 1)


def _asked_wait(response: Any) -> float | None:
    headers, seconds = response.headers, 0.0
    with suppress(ValueError, OverflowError):
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "retry-after" in headers and ":" in headers["retry-after"]:
            seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
        elif "retry-after" in headers:
            seconds = float(headers["retry-after"])
        elif delay := RETRY_DELAY.search(response.text):
            seconds = float(delay[1])
    return seconds if seconds > 0 else None
