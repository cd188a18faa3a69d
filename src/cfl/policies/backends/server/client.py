"""Asking a chat server for samples, and asking again where that can help."""

import json
import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any

from cfl.errors import CflError, Outage, first_line, warn
from cfl.policies.backends.server.addresses import DEFAULT_KEY
from cfl.policies.backends.server.answers import Answer, answer_of, call_of, is_broken_off
from cfl.policies.backends.server.connection import Connection, ConnectionFault, Reply
from cfl.policies.backends.server.failures import (
    BAD_REQUESTS,
    MODERATED,
    RERUN,
    Failure,
    Kind,
    failure_of,
)
from cfl.policies.backends.server.streams import StreamedAnswer
from cfl.policies.calls import CallLedger
from cfl.records import Caller

RETRIES = 6
TIMEOUT_SECONDS = 600
FIRST_WAIT_SECONDS, MAX_OWN_WAIT_SECONDS, MAX_WAIT_SECONDS = 0.5, 8, 120
# Gemini says how long to wait in the body.
RETRY_DELAY = re.compile(r'"retryDelay": ?"([\d.]+)s"')


NO_CALLER = Caller("", {})


class Client:
    """Safe to share among threads."""

    def __init__(
        self,
        address: str,
        model: str,
        key_variable: str | None,
        timeout: float | None,
        retries: int,
        ledger: CallLedger | None,
    ) -> None:
        """With a `timeout`, someone is waiting for each answer, and allows so many `retries`."""
        self.address, self.model, self._key_variable = address, model, key_variable
        self._timeout, self._ledger = timeout, ledger
        self._retries = RETRIES if timeout is None else retries
        self._connection = Connection(address, key_variable, timeout or TIMEOUT_SECONDS)
        self._renamed: dict[str, str | None] = {}

    def ask(
        self,
        messages: Sequence[Any],
        options: Mapping[str, Any],
        stop: threading.Event,
        caller: Caller = NO_CALLER,
    ) -> list[Answer]:
        """Send one chat with these options, and give at least one answer and at most `n`.

        An option of None is left out, and so is one that the server refuses, unless the `caller`
        chose a wrong value for it. It gives no answer if `stop` is set while it waits to try again.
        """
        wanted, renamed, retries = options.get("n", 1), dict(self._renamed), 0
        chosen = caller.parameters.keys() - {"max_tokens"}
        if caller.show:
            options = {**options, "stream": True, "stream_options": {"include_usage": True}}
        while True:
            outcome, asked_wait = self._send(messages, _renamed(options, renamed), caller)
            if not isinstance(outcome, Failure):
                self._remember(renamed, options)
                return outcome[:wanted]
            if outcome.kind is Kind.REFUSED_SOURCE:
                return [Answer(cause=outcome.advice)] * wanted
            if outcome.kind is Kind.REFUSED_PARAMETER:
                if chosen.isdisjoint(outcome.renamed) or "support" in outcome.said.lower():
                    renamed |= outcome.renamed
                    continue
                raise self._error(replace(outcome, advice=""))
            wait = asked_wait or _own_wait(retries)
            retries += 1
            is_over = retries > self._retries or wait > (self._timeout or MAX_WAIT_SECONDS)
            if outcome.kind is Kind.LASTING or is_over:
                raise self._error(outcome)
            if stop.wait(wait):
                return []

    def _send(
        self, messages: Sequence[Any], sent: Mapping[str, Any], caller: Caller
    ) -> tuple[list[Answer] | Failure, float | None]:
        """Make one call. Also give the seconds for which the server asks to be left alone."""
        if self._ledger:
            self._ledger.count_call()
        source, start = messages[-1]["content"], time.perf_counter()
        try:
            with self._connection.post(
                {"model": self.model, "messages": messages, **sent}
            ) as reply:
                if caller.show and reply.is_stream:
                    stream = StreamedAnswer(caller.show)
                    body = stream.read(reply)
                    if stream.broken_off:
                        call = call_of(None, time.perf_counter() - start)
                        call = replace(call, broken_off=stream.broken_off)
                        return [Answer(stream.text, call=call)], None
                else:
                    body = reply.body()
        except ConnectionFault as error:
            return Failure(Kind.PASSING, RERUN, str(error)), None
        if reply.status < 300:
            outcome = self._completion(body, sent, source)
        else:
            outcome = failure_of(reply.status, body, sent)
        if isinstance(outcome, Failure):
            return outcome, _asked_wait(reply, body)
        call = call_of(body.get("usage"), time.perf_counter() - start)
        return [replace(outcome[0], call=call), *outcome[1:]], None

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
        key = self._connection.key
        said = first_line(Exception(failure.said.replace(key, "KEY") if key else failure.said))
        advice = failure.advice.replace(DEFAULT_KEY, self._key_variable or "its key_variable")
        if self._timeout is not None:
            advice = advice.replace(RERUN, "")
        kind = CflError if failure.status in BAD_REQUESTS else Outage
        return kind(f"The request to {self.address} failed: {said.rstrip('.')}. {advice}".strip())


def _renamed(options: Mapping[str, Any], names: Mapping[str, str | None]) -> dict[str, Any]:
    """An option whose value or new name is None is left out."""
    renamed = {names.get(name, name): value for name, value in options.items()}
    return {name: value for name, value in renamed.items() if name and value is not None}


def _own_wait(retries: int) -> float:
    return min(FIRST_WAIT_SECONDS * 2**retries, MAX_OWN_WAIT_SECONDS) * random.uniform(0.75, 1)


def _asked_wait(reply: Reply, body: Any) -> float | None:
    headers, seconds = reply.headers, 0.0
    with suppress(ValueError, OverflowError):
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "retry-after" in headers and ":" in headers["retry-after"]:
            seconds = parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
        elif "retry-after" in headers:
            seconds = float(headers["retry-after"])
        elif delay := RETRY_DELAY.search(json.dumps(body)):
            seconds = float(delay[1])
    return seconds if seconds > 0 else None
