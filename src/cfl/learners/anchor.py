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
from cfl.learners.loop import Epochs, Metrics, Step, gradient_of, snapshot
from cfl.logging.corpus import Corpus
from cfl.logging.current import open_log
from cfl.logging.lists import adapted
from cfl.policies.network import Ids, length_batches
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.policies.ragged import Ragged
from cfl.policies.trainable import Trainable
from cfl.records import Input, Location
from cfl.runtime import ranks
from cfl.runtime.devices import autocast
from cfl.runtime.progress import chunks
from cfl.storage.formats import digest, is_log

MAX_SOURCES, CHECKED_SOURCES = 1000, 200
# What one step looks at.
NETWORK_TOKENS, RERANKER_ROWS = 256, 256
# At each position, the likeliest tokens are remembered one by one, and the others as a whole.
LIKELIEST_TOKENS, LEAST_PROBABILITY = 8, 1e-6
# A reranker's choice must keep this share of its lead over each other candidate.
LEAD_KEPT = 0.5
# At this shortfall, the pull is as strong as the step's own gradient.
TOLERANCE, MOST_PULL = 0.02, 10

Shortfall = Callable[[], Tensor]
"""How far the policy has moved from its first outputs on a few sources."""


@dataclass(frozen=True)
class AnchorResult:
    sources: int
    checked: int
    unchanged: int
    """Of those checked, how many still get the very same output."""
    are_held_out: bool
    """Whether those checked were left out of the pull, so that they speak for other sources."""


def anchor_sources(location: Location | None, start: Policy) -> list[Input]:
    """The distinct sources of a text file or a log, as many as are used, in a fixed shuffle."""
    if location is None:
        return []
    kept: dict[tuple[int, str], Input] = {}
    most = MAX_SOURCES + CHECKED_SOURCES
    for block in chunks((item for item in _inputs(location, start) if item.text.strip()), most):
        kept |= {(hash_token(item.text), item.text): item for item in block}
        kept = {key: kept[key] for key in nsmallest(most, kept)}
    if not kept:
        raise CflError(f"--anchor {location} holds no source.")
    if start.needs_lists and not all(item.candidates for item in kept.values()):
        raise CflError(
            "This policy reranks the lists of an outside decoder, so --anchor must be a log that "
            "holds them. Make one with: cfl log --source FILE --nbest FILE --out anchor/"
        )
    return list(kept.values())


def _inputs(location: Location, start: Policy) -> Iterable[Input]:
    if not is_log(location):
        return (item for item, _ in Corpus(location))
    log = open_log(location)
    return (item for rows in adapted(start, log, log.all_rows()) for item in rows.inputs)


def fingerprint_of(sources: Sequence[Input]) -> list[str]:
    """What the sources add to a job's inputs."""
    texts = [[item.text, *(c.text for c in item.candidates)] for item in sources]
    return [digest(texts)] if sources else []


class Anchor:
    """Make it while the policy still has its starting parameters."""

    def __init__(self, policy: Policy, inputs: Sequence[Input], seed: int) -> None:
        self._holds_out = len(inputs) >= MAX_SOURCES + CHECKED_SOURCES
        pulled = inputs[:MAX_SOURCES] if self._holds_out else inputs
        self.policy, self.sources = policy, len(pulled)
        own = _share_of(policy, pulled)
        self._checked = own[: CHECKED_SOURCES // ranks.world()]
        if self._holds_out:
            self._checked = _share_of(policy, inputs[MAX_SOURCES:])
        self._start, first = None, list[str]()
        if writer := policy.token_sampler:
            best = [listed[0] for listed in policy.candidates(own)] if own else []
            sources, targets = writer.encode_sources(own), [one.token_ids or () for one in best]
            first = [] if self._holds_out else [one.text for one in best[: len(self._checked)]]
            self._shortfalls = [
                _of_tokens(writer, [sources[i] for i in some], [targets[i] for i in some])
                for some in length_batches(list(map(len, targets)), NETWORK_TOKENS)
            ]
        else:
            self._shortfalls = [
                _of_choices(policy.trainable, some) for some in chunks(own, RERANKER_ROWS)
            ]
            self._start = snapshot(policy.trainable.parameters())
        self._first = first or self._best()
        self._turns = Epochs(len(self._shortfalls), len(self._shortfalls), seed)

    def holding(self, step: Step) -> Step:
        return partial(self._step, step) if self._shortfalls else step

    def _step(self, step: Step, index: int) -> Metrics:
        """The pull is measured in the step's own gradient, so it suits any objective and scale."""
        metrics, parameters = step(index), self.policy.trainable.parameters()
        shortfall = self._shortfalls[self._turns.at(index)[0]]()
        pull = torch.autograd.grad(shortfall, parameters, materialize_grads=True)
        if self._start is not None:
            # Only back toward the start: else a reranker learns these very sources' words.
            for part, now, first in zip(pull, parameters, self._start, strict=True):
                part *= part * (now.detach() - first) > 0
        own = [gradient_of(parameter) for parameter in parameters]
        if size := get_total_norm(pull).item():
            strength = min(shortfall.item() / TOLERANCE, MOST_PULL) * get_total_norm(own).item()
            for gradient, part in zip(own, pull, strict=True):
                gradient.add_(part, alpha=strength / size)
        return metrics | {"anchor": shortfall.item()}

    def _best(self) -> list[str]:
        return self.policy.best(self._checked) if self._checked else []

    def outcome(self) -> AnchorResult:
        now = self._best()
        unchanged = sum(map(str.__eq__, now, self._first))
        checked = ranks.total(len(now))
        return AnchorResult(self.sources, checked, ranks.total(unchanged), self._holds_out)


def _share_of(policy: Policy, inputs: Sequence[Input]) -> Sequence[Input]:
    return policy.with_fixed_lists(inputs[ranks.share(len(inputs))])


def _of_tokens(policy: NeuralDecoder, sources: Sequence[Ids], targets: Sequence[Ids]) -> Shortfall:
    """The mean KL divergence from the first next-token distributions, along the first outputs."""
    network, groups = policy.network, [[ids] for ids in targets]

    def log_probs() -> Tensor:
        with autocast(network.device):
            hidden = network.hidden_states(sources, groups)
        return policy.untempered.log_probs(hidden)

    def coarse(whole: Tensor) -> Tensor:
        some = whole.gather(1, likeliest).exp()
        return torch.cat([some, 1 - some.sum(1, keepdim=True)], 1).clamp(min=LEAST_PROBABILITY)

    with torch.no_grad():
        first = log_probs()
        likeliest = first.topk(min(LIKELIEST_TOKENS, network.vocabulary_size)).indices
        first = coarse(first)
    return lambda: (first * (first / coarse(log_probs())).log()).sum(1).mean()


def _of_choices(policy: Trainable, inputs: Sequence[Input]) -> Shortfall:
    features = Features(inputs)
    encoded, lists = policy.encode(features), Ragged.of(torch.tensor(features.sizes), policy.device)
    with torch.no_grad():
        first = policy.list_scores(encoded).within_list
    chosen = lists.argmax(first)[lists.row]
    needed = LEAD_KEPT * (first[chosen] - first)

    def shortfall() -> Tensor:
        now = policy.list_scores(encoded).within_list
        return (needed - (now[chosen] - now)).relu().sum() / len(inputs)

    return shortfall
