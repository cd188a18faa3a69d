"""The Gibbs policy over a candidate list: π(y|x) ∝ exp(α·score(y) + θ·φ(x, y))."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Generator, Tensor

from cfl.checks import check_records
from cfl.features.choice_space import ChoiceSpace, read_space
from cfl.features.lists import Lists
from cfl.features.space import Features, FeatureSpace
from cfl.features.sparse import SPARSE_SIZE
from cfl.policies.base import (
    Choice,
    Drawn,
    Encoded,
    ListScores,
    Policy,
    Sampler,
    Trainable,
    add_candidates,
)
from cfl.policies.outside import OutsideDecoder
from cfl.policies.ragged import Ragged
from cfl.policies.registry import read_policy
from cfl.policies.sparse_rows import as_tensors, product
from cfl.records import Candidate, Input, Output
from cfl.runtime.devices import CPU, summing_device
from cfl.storage.folder import Folder
from cfl.storage.formats import (
    DECODER_FOLDER,
    UNKNOWN_CONTENT,
    WEIGHTS,
    digest,
    read_arrays,
    write_arrays,
)

# α and the features' scales come from this many inputs at the head of the data.
CALIBRATION_INPUTS = 512
# The default α spreads a typical list's scores this far, in nats.
SCORE_SPREAD = 0.7
# Dense features occur in every row, so they need smaller steps than word features.
DENSE_SCALE = 0.03
# An engine that is left out ranks this far below all others, so exploring can still show it.
LEFT_OUT_MARGIN = 1.0


def choose_alpha(inputs: Sequence[Input]) -> float:
    """An α that explores about equally, whatever the scale of the decoder's scores."""
    spreads = np.array([np.std([c.score for c in item.candidates] or [0]) for item in inputs])
    spreads = spreads[spreads > 1e-12]
    return float(f"{SCORE_SPREAD / np.median(spreads):.3g}") if len(spreads) else 1.0


class GibbsPolicy(Trainable):
    """With θ = 0 it prefers what the decoder prefers.

    `sample` draws from the Gibbs distribution at the rate `exploration`, and otherwise takes the
    best candidate.
    """

    family = "gibbs"
    takes_lists = True
    support = "candidates"

    def __init__(
        self,
        decoder: Policy | None,
        alpha: float = 1.0,
        device: torch.device = CPU,
        exploration: float = 1.0,
    ) -> None:
        device = summing_device(device)
        self._decoder, self.alpha, self.device = decoder or OutsideDecoder(), alpha, device
        self.exploration = exploration
        self.space: FeatureSpace | None = None
        self.dense_weights = torch.zeros(0, device=device)
        self.sparse_weights = torch.zeros(0, device=device)

    @property
    def decoder(self) -> Policy:
        return self._decoder

    @property
    def engines(self) -> Sequence[str]:
        known = self.space.engines if self.space else ()
        return [name for name in known if name not in self.left_out]

    @property
    def left_out(self) -> Sequence[str]:
        return self.space.left_out if isinstance(self.space, ChoiceSpace) else ()

    def leave_out(self, engines: Sequence[str]) -> None:
        if isinstance(self.space, ChoiceSpace):
            self.space = replace(self.space, left_out=sorted(engines))

    def configure(self, decoding: Mapping[str, Any]) -> None:
        self.decoder.configure(decoding)

    def start_learning(self, sample: Sequence[Input]) -> None:
        """Fix the features from a sample of lists, unless earlier learning has."""
        self.exploration = 1.0
        if self.space is None:
            self.use(FeatureSpace.fit(Features(sample[:CALIBRATION_INPUTS])))

    @torch.no_grad()
    def sharpen(self, alpha: float) -> None:
        """Change α and scale θ with it, which leaves every ranking as it was."""
        for weights in self.parameters():
            weights *= alpha / self.alpha
        self.alpha = alpha

    def use(self, space: FeatureSpace) -> None:
        """Take these features, each with the weight 0."""
        self.space = space
        self.dense_weights = torch.zeros(len(space.names), device=self.device, requires_grad=True)
        self.sparse_weights = torch.zeros(SPARSE_SIZE, device=self.device, requires_grad=True)

    def parameters(self) -> list[Tensor]:
        return [self.dense_weights, self.sparse_weights]

    @property
    def trains(self) -> str:
        return self.family

    def encode(self, features: Features, with_words: bool = True) -> Encoded:
        """Scores [N], dense features [N, D], and the sparse ones as compressed rows."""
        if self.space is None:
            return self._encode(features, with_words)
        self.space.check_decoder(features.inputs)
        if (called := self.space.called(features)) is None:
            return self._encode(features, with_words)
        whole = {"called": torch.tensor(called), "all_sizes": torch.tensor(features.sizes)}
        return self._encode(features.only(called), with_words) | whole

    def _encode(self, features: Features, with_words: bool) -> Encoded:
        scores = features.scores * (self.space is None or self.space.follows_scores)
        # A list's first line is the decoder's choice, even where its scores say otherwise.
        scores[features.starts] = np.maximum.reduceat(scores, features.starts)
        encoded = {"scores": torch.tensor(scores), "sizes": torch.tensor(features.sizes)}
        if self.space is None:
            return encoded
        # Only differences within a list matter, and most features cancel in them.
        first = features.starts[features.row]
        dense = self.space.dense(features)
        sparse = csr_array((len(features), SPARSE_SIZE))
        if with_words:
            sparse = self.space.sparse(features, features.list_mean(features.outputs.lengths))
        dense_differences = {"dense": torch.tensor(DENSE_SCALE * (dense - dense[first]))}
        return encoded | dense_differences | as_tensors(sparse - sparse[first])

    def logits(self, encoded: Encoded) -> tuple[Tensor, Ragged]:
        """α·score + θ·φ as [N] in float64, and the lists that those entries form."""
        here = {name: tensor.to(self.device) for name, tensor in encoded.items()}
        logits = self.alpha * here["scores"]
        if "dense" in here:
            learned = here["dense"] @ self.dense_weights + product(here, self.sparse_weights)
            logits = logits + learned.double()
        lists = Ragged.of(encoded["sizes"], self.device)
        if "called" not in here:
            return logits, lists
        floors = logits[lists.argmax(-logits)] - LEFT_OUT_MARGIN
        lists = Ragged.of(encoded["all_sizes"], self.device)
        return floors[lists.row].masked_scatter(here["called"], logits), lists

    def _present_logits(self, features: Features) -> tuple[Tensor, Ragged]:
        """Word features take most of the time, and need none while their weights are all 0."""
        has_words = self.space is not None and any(self.sparse_weights.detach().aminmax())
        return self.logits(self.encode(features, has_words))

    @torch.no_grad()
    def scores(self, features: Features) -> NDArray[np.float64]:
        return self._present_logits(features)[0].cpu().numpy()

    def list_scores(self, encoded: Encoded) -> ListScores:
        logits, lists = self.logits(encoded)
        log_probs = lists.log_softmax(logits)
        return ListScores(log_probs, log_probs)

    def _behaviour(self, features: Features) -> tuple[Tensor, Ragged]:
        """The log-probability [N] with which `sample` takes each entry."""
        logits, lists = self._present_logits(features)
        log_probs = lists.log_softmax(logits)
        if self.exploration == 1:
            return log_probs, lists
        explores, exploits = logits.new_tensor([self.exploration, 1 - self.exploration]).log()
        return torch.logaddexp(log_probs + explores, lists.greedy(log_probs) + exploits), lists

    @torch.no_grad()
    def distribution(self, inputs: Sequence[Input], seed: int) -> Choice:
        listed = self.with_lists(inputs)
        return Choice([item.candidates for item in listed], self._behaviour(Features(listed))[0])

    def candidates(self, inputs: Sequence[Input]) -> list[list[Candidate]]:
        return self.ranked(Features(self.with_lists(inputs)))

    @torch.no_grad()
    def ranked(self, features: Features) -> list[list[Candidate]]:
        if not features.sizes.all():
            features = Features(self.with_lists(features.inputs))
        logits = self.scores(features)
        ranked = (
            features.candidates[entry] for entry in np.lexsort((-logits, features.row)).tolist()
        )
        return [list(islice(ranked, size)) for size in features.sizes]

    def chooser(self, features: Features) -> Callable[[], list[str]]:
        encoded = self.encode(features)

        def best() -> list[str]:
            logits, lists = self.logits(encoded)
            return [features.candidates[entry].text for entry in lists.argmax(logits).tolist()]

        return best

    def sample(self, inputs: Sequence[Input], generator: Generator) -> list[Output]:
        return self.choose(inputs, generator)[0]

    @torch.no_grad()
    def choose(self, inputs: Sequence[Input], generator: Generator) -> tuple[list[Output], Tensor]:
        """A sample for each input, and the log-probability [N] that each candidate had."""
        features = Features(self.with_lists(inputs))
        log_probs, lists = self._behaviour(features)
        chosen, total = _pick(features, log_probs, lists, generator)
        pairs = zip(chosen, total.tolist(), strict=True)
        return [Output(c.text, log_prob, c.token_ids, c.system) for c, log_prob in pairs], log_probs

    def log_prob(self, inputs: Sequence[Input], outputs: Sequence[Output]) -> Tensor:
        check_records(outputs, Output, "outputs")
        features = Features(self.with_lists(inputs))
        return _of_texts(features, *self._behaviour(features), [o.text for o in outputs])

    def draw(
        self, inputs: Sequence[Input], encoded: Encoded, generator: Generator, pairs: bool
    ) -> Drawn:
        (logits, lists), entries = self.logits(encoded), Lists(inputs)
        texts, log_prob = [], logits.new_zeros(len(inputs))
        for side in [logits, -logits] if pairs else [logits]:
            chosen, total = _pick(entries, lists.log_softmax(side), lists, generator)
            texts.append([candidate.text for candidate in chosen])
            log_prob = log_prob + total
        return Drawn(texts, log_prob)

    def describe(self) -> dict[str, Any]:
        return {
            "family": self.family,
            "alpha": self.alpha,
            "exploration": self.exploration,
            "decoder": self.decoder.describe() or None,
        }

    def fingerprint(self) -> str:
        if (decoder := self.decoder.fingerprint()) == UNKNOWN_CONTENT:
            return decoder
        weights = [digest(part.detach().cpu().numpy().tobytes()) for part in self.parameters()]
        space = self.space and asdict(self.space)
        return digest([self.alpha, self.exploration, decoder, space, weights])

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        if self.decoder.describe():
            self.decoder.save(folder / DECODER_FOLDER)
        if self.space is None:
            return {"features": None}
        sparse = self.sparse_weights.detach().cpu().numpy()
        columns = np.flatnonzero(sparse).astype(np.int32)
        arrays: dict[str, NDArray[Any]] = {
            "dense": self.dense_weights.detach().cpu().numpy(),
            "sparse_columns": columns,
            "sparse": sparse[columns],
        }
        return {"features": asdict(self.space), "sha256": write_arrays(folder, WEIGHTS, arrays)}


def read(folder: Folder, header: Mapping[str, Any], device: torch.device) -> GibbsPolicy:
    decoder = read_policy(folder / DECODER_FOLDER, device) if header["decoder"] else None
    policy = GibbsPolicy(decoder, float(header["alpha"]), device, float(header["exploration"]))
    if header["features"] is not None:
        policy.use(read_space(header["features"]))
        stored = read_arrays(folder, WEIGHTS, header["sha256"])
        arrays = {name: torch.tensor(array, device=policy.device) for name, array in stored.items()}
        with torch.no_grad():
            policy.dense_weights.copy_(arrays["dense"])
            policy.sparse_weights[arrays["sparse_columns"]] = arrays["sparse"]
    return policy


def reranker_of(
    policy: Policy, head: Sequence[Input], alpha: float | None = None
) -> tuple[GibbsPolicy, Sequence[Input]]:
    """A Gibbs policy that ranks as `policy` does, and `head` with any lists decoded to set α."""
    if isinstance(policy, GibbsPolicy):
        if alpha is not None and alpha != policy.alpha:
            policy.sharpen(alpha)
        return policy, head
    if alpha is None:
        head = add_candidates(policy, head)
        alpha = choose_alpha(head[:CALIBRATION_INPUTS])
    reranker = GibbsPolicy(policy, alpha, policy.device)
    reranker.trained_on = policy.trained_on
    return reranker, head


def sampler_of(policy: Policy) -> Sampler:
    """A policy that cannot sample by itself samples from its lists, by their scores."""
    return policy if isinstance(policy, Sampler) else reranker_of(policy, (), 1.0)[0]


def _of_texts(entries: Lists, log_probs: Tensor, lists: Ragged, texts: Sequence[str]) -> Tensor:
    """The log-probability [B] of one text a list, from that of each entry, [N]."""
    matches = torch.tensor(entries.matches(texts), device=log_probs.device)
    return lists.log_mass(log_probs, matches).clamp(max=0)


def _pick(
    entries: Lists, log_probs: Tensor, lists: Ragged, generator: Generator
) -> tuple[list[Candidate], Tensor]:
    """Sample an entry of each list by the Gumbel-max trick, and give its text's log-probability."""
    noise = -torch.empty_like(log_probs).exponential_(generator=generator).log()
    chosen = [entries.candidates[k] for k in lists.argmax(log_probs.detach() + noise).tolist()]
    return chosen, _of_texts(entries, log_probs, lists, [candidate.text for candidate in chosen])
