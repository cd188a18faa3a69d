"""Samples for many prompts: from the cache where it has them, and otherwise from the server."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from typing import Any

from cfl.errors import CflError
from cfl.policies.backends.server.answers import Answer, cached_answers, for_cache
from cfl.policies.backends.server.client import Client
from cfl.policies.backends.server.failures import ONLY_THOUGHTS
from cfl.policies.calls import CallLedger
from cfl.records import Prompt
from cfl.runtime.progress import tracked
from cfl.storage.caches import Cache
from cfl.storage.formats import digest

ANSWER_CACHE = "answers.sqlite"
MAX_CACHED_SOURCES = 50_000_000
# Thoughts cost money too, so a job ends once this many of its first sources got nothing else.
MAX_FRUITLESS = 20


@dataclass(frozen=True)
class Sampler:
    """Answers cost money, so each whole one is stored as it comes, and not asked for again."""

    address: str
    model: str
    options: Mapping[str, Any]
    """The parameters of each request, but for `n` and `seed`."""
    wanted: int
    ledger: CallLedger | None

    def key(self, prompt: Prompt) -> str:
        return digest([self.address, self.model, prompt.messages, self.options])

    def known(self, prompts: Iterable[Prompt]) -> dict[Prompt, list[Answer]]:
        """Give the answers that need no call."""
        keys = {prompt: self.key(prompt) for prompt in prompts}
        stored = Cache(ANSWER_CACHE, MAX_CACHED_SOURCES).get(keys.values())
        failures = self.ledger.failures if self.ledger else {}
        answers = {}
        for prompt, key in keys.items():
            whole = cached_answers(json.loads(stored.get(key, "[]")), prompt.text)
            answers[prompt] = [*whole, *failures.get(key, ())][: self.wanted]
        return answers

    def lacking(self, answers: Mapping[Prompt, list[Answer]]) -> dict[str, int]:
        """Give the number of samples that each prompt still needs, by its key."""
        counts = {prompt: self.wanted - len(known) for prompt, known in answers.items()}
        return {self.key(prompt): count for prompt, count in counts.items() if count}

    def answers(
        self, prompts: Mapping[Prompt, str], connect: Callable[[], Client], concurrency: int
    ) -> dict[Prompt, list[Answer]]:
        """Give all the answers that are wanted for each prompt, which comes with its source."""
        answers = self.known(prompts)
        lacking = [prompt for prompt in prompts if len(answers[prompt]) < self.wanted]
        if not lacking:
            return answers
        client, stop = connect(), threading.Event()
        if self.ledger:
            self.ledger.announce(self.address, self.lacking(answers))
        is_fruitless = not any(answers.values())
        with ThreadPoolExecutor(concurrency) as pool:
            try:
                jobs = [
                    pool.submit(
                        self._complete, prompt, prompts[prompt], answers[prompt], client, stop
                    )
                    for prompt in lacking
                ]
                done = tracked(as_completed(jobs), "asking the server", len(jobs), "line")
                for count, job in enumerate(done, 1):
                    is_fruitless &= {answer.cause for answer in job.result()} == {ONLY_THOUGHTS}
                    if is_fruitless and count == MAX_FRUITLESS:
                        raise CflError(f"No source gets an answer: {ONLY_THOUGHTS}. Raise it.")
            finally:
                stop.set()
        return answers

    def _complete(
        self,
        prompt: Prompt,
        source: str,
        known: list[Answer],
        client: Client,
        stop: threading.Event,
    ) -> list[Answer]:
        """Add to the `known` answers. A server that ignores `n` is asked again for the rest."""
        key = self.key(prompt)
        while len(known) < self.wanted and not stop.is_set():
            options = {"seed": int(key[:7], 16) + len(known), **self.options}
            if self.wanted - len(known) > 1:
                options["n"] = self.wanted - len(known)
            try:
                new = client.ask(prompt.messages, options, stop)
            except Exception:
                stop.set()
                raise
            known += new
            if any(answer.is_whole for answer in new):
                whole = [for_cache(answer) for answer in known if answer.is_whole]
                cache = Cache(ANSWER_CACHE, MAX_CACHED_SOURCES)
                cache.put({key: json.dumps(whole).encode()}, {key: source})
        if self.ledger and (failures := [answer for answer in known if not answer.is_whole]):
            self.ledger.failures[key] = failures
        return known
