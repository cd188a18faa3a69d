"""Sources on which a policy is to keep its outputs while it learns from others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nsmallest

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from cfl.errors import CflError
from cfl.features.space import Features
from cfl.features.tokens import hash_token
from cfl.feedback.logged_lists import usable_rows
from cfl.learners.loop import Epochs, Metrics, Step, gradient_of, snapshot
from cfl.logging.corpus import Corpus
from cfl.logging.current import open_log
from cfl.policies.drawing import ragged_of
from cfl.policies.network import Ids, length_batches
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.policies.trainable import Trainable
from cfl.records import Candidate, Input, Location
from cfl.runtime import ranks
from cfl.runtime.devices import autocast
from cfl.runtime.progress import chunks
from cfl.storage.formats import digest, is_log

MAX_SOURCES = 1000
CHECKED_SOURCES = 200
# What one step looks at.
NETWORK_TOKENS = 256
RERANKER_ROWS = 256
# At each position, the likeliest tokens are remembered one by one, and the others as a whole.
LIKELIEST_TOKENS = 8
MIN_PROBABILITY = 1e-6
# A reranker's choice must retain this share of its lead over each other candidate.
RETAINED_LEAD = 0.5
# At this shortfall, the pull is as strong as the step's own gradient.
TOLERANCE = 0.02
MAX_PULL = 10

Shortfall = Callable[[], Tensor]
"""Gives how far the policy has moved from its starting outputs on a few sources."""


@dataclass(frozen=True)
class AnchorResult:
    """How well the outputs for the anchor's sources were preserved."""

    sources: int
    checked: int
    unchanged: int
    """How many of those checked still get the very same output."""
    are_held_out: bool
    """Whether those checked were left out of the pull, so that they speak for other sources."""


def anchor_sources(location: Location | None, start: Policy) -> list[Input]:
    """Read as many distinct sources of a text file or a log as are used, in a fixed shuffle."""
    if location is None:
        return []
    limit = MAX_SOURCES + CHECKED_SOURCES
    by_hash: dict[tuple[int, str], Input] = {}
    inputs = (item for item in _read_inputs(location, start) if item.text.strip())
    for block in chunks(inputs, limit):
        by_hash |= {(hash_token(item.text), item.text): item for item in block}
        by_hash = {key: by_hash[key] for key in nsmallest(limit, by_hash)}
    if not by_hash:
        raise CflError(f"--anchor {location} holds no source.")
    if start.needs_lists and not all(item.candidates for item in by_hash.values()):
        raise CflError(
            "This policy reranks the lists of an outside decoder, so --anchor must be a log that "
            "holds them. Make one with: cfl log --source FILE --nbest FILE --out anchor/"
        )
    return list(by_hash.values())


def _read_inputs(location: Location, start: Policy) -> Iterable[Input]:
    if not is_log(location):
        return (item for item, _ in Corpus(location))
    log = open_log(location)
    return (item for rows in usable_rows(start, log, log.all_rows()) for item in rows.inputs)


def anchor_fingerprint(inputs: Sequence[Input]) -> list[str]:
    """Give what an anchor adds to a job's fingerprints: one hash, or none if it is empty."""
    texts = [[item.text, *(candidate.text for candidate in item.candidates)] for item in inputs]
    return [digest(texts)] if inputs else []


class Anchor:
    """Pulls a policy back to its starting outputs for some inputs. Make it before learning."""

    def __init__(self, policy: Policy, inputs: Sequence[Input], seed: int) -> None:
        self.policy = policy
        self._holds_out = len(inputs) >= MAX_SOURCES + CHECKED_SOURCES
        self._sources = MAX_SOURCES if self._holds_out else len(inputs)
        pulled = _rank_inputs(policy, inputs[: self._sources])
        if self._holds_out:
            self._checked = _rank_inputs(policy, inputs[MAX_SOURCES:])
        else:
            self._checked = pulled[: CHECKED_SOURCES // ranks.world()]

        self._start_weights = None
        self._start_outputs: list[str] = []
        if decoder := policy.token_sampler:
            outputs = [candidates[0] for candidates in policy.candidates(pulled)] if pulled else []
            self._shortfalls = _network_shortfalls(decoder, pulled, outputs)
            if not self._holds_out:
                self._start_outputs = [output.text for output in outputs[: len(self._checked)]]
        else:
            blocks = chunks(pulled, RERANKER_ROWS)
            self._shortfalls = [_reranker_shortfall(policy.trainable, block) for block in blocks]
            self._start_weights = snapshot(policy.trainable.parameters())
        self._start_outputs = self._start_outputs or self._checked_outputs()
        self._order = Epochs(len(self._shortfalls), len(self._shortfalls), seed)

    def with_pull(self, step: Step) -> Step:
        """Give a step that adds the anchor's pull to the gradient that `step` leaves."""
        return partial(self._pulled_step, step) if self._shortfalls else step

    def _pulled_step(self, step: Step, index: int) -> Metrics:
        """The pull is measured in the step's own gradient, so it suits any objective and scale."""
        metrics, parameters = step(index), self.policy.trainable.parameters()
        [block] = self._order.at(index)
        shortfall = self._shortfalls[block]()
        pulls = torch.autograd.grad(shortfall, parameters, materialize_grads=True)
        if self._start_weights is not None:
            # Only back toward the start: else a reranker learns these very sources' words.
            for pull, weights, start in zip(pulls, parameters, self._start_weights, strict=True):
                leads_back = pull * (weights.detach() - start) > 0
                pull *= leads_back
        gradients = [gradient_of(parameter) for parameter in parameters]
        pull_norm = get_total_norm(pulls).item()
        if pull_norm:
            strength = min(shortfall.item() / TOLERANCE, MAX_PULL)
            wanted_norm = strength * get_total_norm(gradients).item()
            for gradient, pull in zip(gradients, pulls, strict=True):
                gradient.add_(pull, alpha=wanted_norm / pull_norm)
        return metrics | {"anchor": shortfall.item()}

    def _checked_outputs(self) -> list[str]:
        return self.policy.best(self._checked) if self._checked else []

    def result(self) -> AnchorResult:
        """Decode the checked sources again, and count the outputs that are as they were."""
        pairs = zip(self._checked_outputs(), self._start_outputs, strict=True)
        unchanged = ranks.total(sum(output == start for output, start in pairs))
        checked = ranks.total(len(self._checked))
        return AnchorResult(self._sources, checked, unchanged, self._holds_out)


def _rank_inputs(policy: Policy, inputs: Sequence[Input]) -> Sequence[Input]:
    return policy.with_fixed_lists(inputs[ranks.share(len(inputs))])


def _network_shortfalls(
    decoder: NeuralDecoder, inputs: Sequence[Input], outputs: Sequence[Candidate]
) -> list[Shortfall]:
    sources, targets = decoder.encode_sources(inputs), [out.token_ids or () for out in outputs]
    return [
        _network_shortfall(decoder, [sources[row] for row in rows], [targets[row] for row in rows])
        for rows in length_batches(list(map(len, targets)), NETWORK_TOKENS)
    ]


def _network_shortfall(
    decoder: NeuralDecoder, sources: Sequence[Ids], targets: Sequence[Ids]
) -> Shortfall:
    """The mean KL divergence from the starting next-token distributions, along these targets."""
    network = decoder.network

    def next_token_log_probs() -> Tensor:
        with autocast(network.device):
            hidden = network.hidden_states(sources, [[ids] for ids in targets])
        return decoder.untempered.log_probs(hidden)

    def coarse_probs(log_probs: Tensor) -> Tensor:
        """From [T, V] to the probabilities of the likeliest tokens, and of all the others."""
        probs = log_probs.gather(1, likeliest).exp()
        return torch.cat([probs, 1 - probs.sum(1, keepdim=True)], 1).clamp(min=MIN_PROBABILITY)

    with torch.no_grad():
        start_log_probs = next_token_log_probs()
        likeliest = start_log_probs.topk(min(LIKELIEST_TOKENS, network.vocabulary_size)).indices
        start_probs = coarse_probs(start_log_probs)

    def shortfall() -> Tensor:
        ratios = start_probs / coarse_probs(next_token_log_probs())
        return (start_probs * ratios.log()).sum(1).mean()

    return shortfall


def _reranker_shortfall(ranker: Trainable, inputs: Sequence[Input]) -> Shortfall:
    """How far each list's starting choice is from the lead that it must retain, on average."""
    features = Features(inputs)
    encoded, lists = ranker.encode(features), ragged_of(features, ranker.device)
    with torch.no_grad():
        start_log_probs = ranker.list_scores(encoded).within_list
    chosen = lists.argmax(start_log_probs)[lists.row]
    needed_lead = RETAINED_LEAD * (start_log_probs[chosen] - start_log_probs)

    def shortfall() -> Tensor:
        log_probs = ranker.list_scores(encoded).within_list
        return (needed_lead - (log_probs[chosen] - log_probs)).relu().sum() / len(inputs)

    return shortfall
