"""A chat server as a decoder. Its samples are the candidates."""

import json
import math
import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import astuple, replace
from typing import Any

import torch

from cfl.errors import warn
from cfl.policies.backends.server.addresses import check_remembered, checked_address
from cfl.policies.backends.server.client import Answer, Client
from cfl.policies.decoder import BaseDecoder
from cfl.policies.prompts import SERVING, Decoding, prompts_for, refuse_options
from cfl.records import Candidate, Input, Prompt
from cfl.runtime.devices import summing_device
from cfl.runtime.progress import tracked
from cfl.storage.caches import Cache
from cfl.storage.formats import digest
from cfl.texts import canonical

ANSWER_CACHE = "answers.sqlite"
MAX_CACHED_SOURCES = 50_000_000
CONCURRENCY = 8
CONCURRENCY_WHEN_SERVING = 64
NOT_FOR_SERVERS = ("source_language", "target_language", "engine", "unk")


class ServerDecoder(BaseDecoder):
    family = "server"
    samples_lists = True
    without_network = (
        "--family {family} changes a network's weights, and a server gives only text. Leave it "
        "out, to learn a reranker of the server's samples. Or, if you have the weights, name them "
        "with --policy NAME, and give the server the adapter from cfl export --format peft."
    )

    def __init__(
        self, address: str, model: str, decoding: Decoding, device: torch.device, was_typed: bool
    ) -> None:
        self.address, self.model, self.decoding = checked_address(address), model, decoding
        self.device, self._was_typed = summing_device(device), was_typed
        self._concurrency: int | None = None
        self._client: Client | None = None
        self._timeout: float | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes a client of its own, with the key in its own environment."""
        return vars(self) | {"_client": None}

    @property
    def settings(self) -> dict[str, Any]:
        return self.decoding.stored()

    def accepts(self, option: str) -> bool:
        return option not in NOT_FOR_SERVERS

    def configure(self, decoding: Mapping[str, Any]) -> None:
        options = {name: value for name, value in decoding.items() if name not in ("engine", "unk")}
        refuse_options((name for name in options if not self.accepts(name)), "a chat server")
        if "server" in options:
            self.address, self._was_typed = checked_address(options["server"]), True
        self.model, self._client = options.get("model", self.model), None
        self._concurrency = options.get("concurrency", self._concurrency)
        self.decoding = replace(
            self.decoding, **{k: v for k, v in options.items() if k not in SERVING}
        )

    @property
    def parallel_calls(self) -> int:
        return self._concurrency or CONCURRENCY_WHEN_SERVING

    def trust(self, addresses: Collection[str]) -> None:
        self._was_typed |= self.address in map(checked_address, addresses)

    def give_up_after(self, seconds: float) -> None:
        self._timeout, self._client = seconds, None

    def describe(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "address": self.address,
            "model": self.model,
            "decoding": self.settings,
            "weights_key": digest(self.model),
        }

    def candidates(self, inputs: Sequence[Input]) -> list[list[Candidate]]:
        filled = [item for item in inputs if item.text.strip()]
        prompts = prompts_for(filled, self.decoding, self.prompters)
        answers = self._answers(dict(zip(prompts, (item.text for item in filled), strict=True)))
        written = [[a for a in samples if a.text] for samples in answers.values()]
        if refused := written.count([]):
            warn(
                f"The server refused {refused:,} sources or said nothing. Their outputs are empty."
            )
        if cut := sum(all(a.is_cut for a in samples) for samples in written if samples):
            limit = self.decoding.max_length
            warn(f"{cut:,} outputs were cut at the limit of {limit} tokens. Raise --max-length.")
        by_prompt = dict(zip(answers, map(_listed, written), strict=True))
        lists = (by_prompt[prompt] for prompt in prompts)
        return [next(lists) if item.text.strip() else _listed([]) for item in inputs]

    def _options(self) -> dict[str, Any]:
        decoding = self.decoding
        options: dict[str, Any] = {"temperature": decoding.temperature, "logprobs": True}
        options["max_tokens"] = decoding.max_length
        if decoding.chat_arguments:
            options["chat_template_kwargs"] = decoding.chat_arguments
        return options

    def _answers(self, prompts: Mapping[Prompt, str]) -> dict[Prompt, list[Answer]]:
        """Answers cost money, so each is stored as it comes, and none is asked for twice.

        Each prompt comes with its source.
        """
        cache = Cache(ANSWER_CACHE, MAX_CACHED_SOURCES)
        wanted = self.decoding.candidates
        options = self._options()
        keys = {p: digest([self.address, self.model, p.messages, options]) for p in prompts}
        stored = cache.get(keys.values())
        answers = {
            prompt: [Answer(*fields) for fields in json.loads(stored.get(key, "[]"))][:wanted]
            for prompt, key in keys.items()
        }
        lacking = [prompt for prompt in prompts if len(answers[prompt]) < wanted]
        if not lacking:
            return answers
        client, stop = self._connected(), threading.Event()

        def complete(prompt: Prompt) -> None:
            # A server that ignores n is asked again for the rest.
            known = answers[prompt]
            while len(known) < wanted and not stop.is_set():
                seed = int(keys[prompt][:7], 16) + len(known)
                try:
                    known += client.ask(
                        prompt.messages, options | {"n": wanted - len(known), "seed": seed}
                    )
                except Exception:
                    stop.set()
                    raise
                value = json.dumps(list(map(astuple, known))).encode()
                cache.put({keys[prompt]: value}, {keys[prompt]: prompts[prompt]})

        with ThreadPoolExecutor(self._concurrency or CONCURRENCY) as pool:
            try:
                jobs = [pool.submit(complete, prompt) for prompt in lacking]
                for job in tracked(as_completed(jobs), "asking the server", len(jobs), "line"):
                    job.result()
            finally:
                stop.set()
        return answers

    def _connected(self) -> Client:
        if not self._was_typed:
            check_remembered(self.address)
        self._client = self._client or Client(self.address, self.model, self._timeout)
        return self._client


def _listed(answers: Sequence[Answer]) -> list[Candidate]:
    """Each text once, best first: by its mean log-probability, or else by how often it came."""
    answers = [answer for answer in answers if not answer.is_cut] or answers
    if not answers:
        return [Candidate("")]
    votes = Counter(canonical(answer.text) for answer in answers)
    first_of_text = {canonical(answer.text): answer for answer in reversed(answers)}
    are_scored = all(answer.log_prob is not None for answer in answers)
    candidates = []
    for text, count in votes.items():
        answer = first_of_text[text]
        score = math.log(count / len(answers))
        features = {"log_share": score}
        if are_scored:
            features |= {"log_prob": answer.log_prob or 0.0, "tokens": float(answer.tokens)}
            score = features["log_prob"] / answer.tokens
        candidates.append(Candidate(answer.text, score, features))
    return sorted(candidates, key=lambda candidate: -candidate.score)
