"""A chat server as a decoder. Its samples are the candidates."""

import math
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from cfl.errors import CflError, warn
from cfl.policies.backends.server.addresses import DEFAULT_KEY, checked_address, may_be_remembered
from cfl.policies.backends.server.answers import Answer, all_calls
from cfl.policies.backends.server.client import NO_CALLER, Client
from cfl.policies.backends.server.failures import ONLY_THOUGHTS, TOO_LONG
from cfl.policies.backends.server.sampler import Sampler
from cfl.policies.calls import CURRENT_LEDGER, CallLedger
from cfl.policies.decoder import BaseDecoder
from cfl.policies.prompts import Decoding, prompts_for, refuse_options
from cfl.records import Call, Caller, Candidate, Input, Prompt
from cfl.runtime.devices import summing_device
from cfl.runtime.progress import chunks
from cfl.storage.formats import digest
from cfl.texts import canonical, counted

COUNTED_AT_ONCE = 2048
CONCURRENCY = 8
CONCURRENCY_WHEN_SERVING = 64
LIMITS = ("max_tokens", "max_completion_tokens")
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
        self.key_variable: str | None = DEFAULT_KEY
        self._concurrency: int | None = None
        self._retries = 0
        self._client: Client | None = None
        self._timeout: float | None = None
        self._ledger: CallLedger | None = None
        self._has_answered = False

    def __getstate__(self) -> dict[str, Any]:
        """A worker makes a client of its own, with the key in its own environment."""
        return vars(self) | {"_client": None, "_ledger": None}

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
        self.key_variable = options.get("key_variable", self.key_variable)
        self.model, self._client = options.get("model", self.model), None
        self._concurrency = options.get("concurrency", self._concurrency)
        self._ledger = CURRENT_LEDGER.get()
        own = {name: value for name, value in options.items() if name in vars(self.decoding)}
        self.decoding = replace(self.decoding, **own)

    @property
    def parallel_calls(self) -> int:
        return self._concurrency or CONCURRENCY_WHEN_SERVING

    def trust(self, addresses: Collection[str]) -> None:
        self._was_typed |= self.address in map(checked_address, addresses)

    @property
    def is_trusted(self) -> bool:
        return self._was_typed or may_be_remembered(self.address, self.key_variable)

    def give_up_after(self, seconds: float, retries: int = 1) -> None:
        self._timeout, self._retries, self._client = seconds, retries, None

    def describe(self) -> dict[str, Any]:
        key = {} if self.key_variable == DEFAULT_KEY else {"key_variable": self.key_variable}
        return key | {
            "family": self.family,
            "address": self.address,
            "model": self.model,
            "decoding": self.settings,
            "weights_key": digest(self.model),
        }

    def candidates(self, inputs: Sequence[Input]) -> list[list[Candidate]]:
        if len(inputs) > 1 and any(item.caller for item in inputs):
            # Each caller has parameters of its own.
            return [self.candidates([item])[0] for item in inputs]
        filled = [item for item in inputs if item.text.strip()]
        prompts = self._prompts(filled)
        sources = dict(zip(prompts, (item.text for item in filled), strict=True))
        sampler = self._sampler(filled[0].caller if filled else None)
        answers = sampler.answers(sources, self.connect, self._concurrency or CONCURRENCY)
        self._report_failures(answers, sources)
        by_prompt = dict(zip(answers, map(_listed, answers.values()), strict=True))
        lists = (by_prompt[prompt] for prompt in prompts)
        return [next(lists) if item.text.strip() else _listed([]) for item in inputs]

    @property
    def gives_one_answer(self) -> bool:
        return self.decoding.candidates == 1

    def answer(self, item: Input) -> Candidate:
        """Ask for one answer past the cache, and stream it to a caller who wants that."""
        if not item.text.strip():
            return Candidate("")
        (prompt,), caller = self._prompts([item]), item.caller or NO_CALLER
        options = self._options(caller) | {"logprobs": None}
        (answer,) = self.connect().ask(prompt.messages, options, threading.Event(), caller)
        if not answer.text:
            raise CflError(f"This source gets no answer: {answer.cause}.")
        return Candidate(answer.text, call=replace(answer.call or Call(), is_cut=answer.is_cut))

    def expect(self, inputs: Iterable[Input]) -> None:
        if self._ledger is None:
            return
        sampler, lacking = self._sampler(None), dict[str, int]()
        for block in chunks((item for item in inputs if item.text.strip()), COUNTED_AT_ONCE):
            lacking |= sampler.lacking(sampler.known(self._prompts(block)))
        self._ledger.announce(self.address, lacking)

    def _prompts(self, inputs: Sequence[Input]) -> Sequence[Prompt]:
        return prompts_for(inputs, self.decoding, self.prompters, is_chat=True)

    def _sampler(self, caller: Caller | None) -> Sampler:
        options, wanted = self._options(caller or NO_CALLER), self.decoding.candidates
        return Sampler(self.address, self.model, options, wanted, self._ledger)

    def _options(self, caller: Caller) -> dict[str, Any]:
        """The request fields come before the caller's parameters, and those before the defaults."""
        decoding = self.decoding
        fields = dict(decoding.request_fields or {})
        given = {
            name: value
            for name, value in caller.parameters.items()
            if fields.get(name) is None and not (name in LIMITS and any(map(fields.get, LIMITS)))
        }
        options: dict[str, Any] = {"temperature": decoding.temperature, "logprobs": True}
        if "max_completion_tokens" not in fields | given:
            options["max_tokens"] = decoding.max_length
        if decoding.chat_arguments:
            options["chat_template_kwargs"] = decoding.chat_arguments
        return options | fields | given

    def _report_failures(
        self, answers: Mapping[Prompt, Sequence[Answer]], sources: Mapping[Prompt, str]
    ) -> None:
        """A source without an answer fails alone, unless the fault must lie with the options."""
        failed: dict[str | None, list[str]] = {}
        cut = 0
        for prompt, samples in answers.items():
            if not any(answer.text for answer in samples):
                failed.setdefault(samples[0].cause, []).append(sources[prompt])
            else:
                self._has_answered = True
                cut += not any(answer.is_whole for answer in samples)
        for cause, texts in failed.items():
            if self._timeout is not None:
                raise CflError(f"This source gets no answer: {cause}.")
            if cause in (TOO_LONG, ONLY_THOUGHTS) and len(texts) > 1 and not self._has_answered:
                remedy = "Lower it, or shorten the prompt" if cause == TOO_LONG else "Raise it"
                raise CflError(f"No source gets an answer: {cause}. {remedy}.")
            warn(
                f"The output is empty for {counted(len(texts), 'source')}, such as "
                f"{texts[0][:40]!r}: {cause}."
            )
        if cut:
            limit = self.decoding.max_length
            warn(f"{cut:,} outputs were cut at the limit of {limit} tokens. Raise --max-length.")

    def connect(self) -> Client:
        """Give its client. That raises if the address is not trusted, or the key is unusable."""
        if not self.is_trusted:
            raise CflError(
                f"This policy remembers the server {self.address}, which would get your texts and "
                f"your key. If you trust it, add --server {self.address}, or set OPENAI_BASE_URL "
                "to it."
            )
        self._client = self._client or Client(
            self.address, self.model, self.key_variable, self._timeout, self._retries, self._ledger
        )
        return self._client


def _listed(answers: Sequence[Answer]) -> list[Candidate]:
    """Each text once, best first: by its mean log-probability, or else by how often it came."""
    call, written = all_calls(answers), [answer for answer in answers if answer.text]
    answers = [answer for answer in written if answer.is_whole] or written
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
        own_call = replace(call, is_cut=True) if call and answer.is_cut else call
        candidates.append(Candidate(answer.text, score, features, call=own_call))
    return sorted(candidates, key=lambda candidate: -candidate.score)
