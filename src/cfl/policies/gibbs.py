"""The Gibbs ranker, π(y|x) ∝ exp(α·score(y) + θ·φ(x, y)), of Lawrence et al. (2017)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from torch import Generator, Tensor

from cfl.features.choice_space import ChoiceSpace, read_space
from cfl.features.lists import Lists
from cfl.features.space import Features, FeatureSpace
from cfl.features.sparse import SPARSE_SIZE
from cfl.policies.drawing import sample_candidates
from cfl.policies.ragged import Ragged
from cfl.policies.sparse_rows import as_tensors, product
from cfl.policies.stages import Ranker, Router
from cfl.policies.trainable import Drawn, Encoded, ListScores, Trainable
from cfl.records import Input
from cfl.runtime.devices import CPU, send, summing_device
from cfl.storage.folder import Folder
from cfl.storage.formats import WEIGHTS, digest, read_arrays, write_arrays

# α and the features' scales come from this many inputs at the head of the data.
CALIBRATION_INPUTS = 512
# The default α spreads a typical list's scores this far, in nats.
SCORE_SPREAD = 0.7
# Dense features occur in every row, so they need smaller steps than word features.
DENSE_SCALE = 0.03
# An engine that is left out ranks this far below all others, so exploring can still show it.
LEFT_OUT_MARGIN = 1.0


def choose_alpha(inputs: Sequence[Input]) -> float:
    """From inputs with lists, an α that explores about equally at any scale of their scores."""
    spreads = np.array([np.std([c.score for c in item.candidates] or [0]) for item in inputs])
    spreads = spreads[spreads > 1e-12]
    if not len(spreads):
        return 1.0
    return float(f"{SCORE_SPREAD / np.median(spreads):.3g}")


class GibbsRanker(Ranker, Trainable):
    """With θ = 0 it prefers what the decoder prefers."""

    family = "gibbs"

    def __init__(self, alpha: float = 1.0, device: torch.device = CPU) -> None:
        self.alpha = alpha
        self.device = summing_device(device)
        self.space: FeatureSpace | None = None
        self.dense_weights = torch.zeros(0, device=self.device)
        self.sparse_weights = torch.zeros(0, device=self.device)

    @property
    def engines(self) -> Sequence[str]:
        known = self.space.engines if self.space else ()
        return [name for name in known if name not in self.left_out]

    @property
    def left_out(self) -> Sequence[str]:
        """Other engines that it knows, and does without."""
        return self.space.left_out if isinstance(self.space, ChoiceSpace) else ()

    def leave_out(self, engines: Sequence[str]) -> None:
        """From now on, pass over these engines' outputs, and only theirs."""
        if isinstance(self.space, ChoiceSpace):
            self.space = replace(self.space, left_out=sorted(engines))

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
        """Give scores [N], dense features [N, D], and the sparse ones as compressed rows."""
        if self.space is None:
            return self._encode(features, with_words)
        features = features.with_word_rule(self.space.word_rule)
        self.space.check_decoder(features.inputs)
        called = self.space.called(features)
        if called is None:
            return self._encode(features, with_words)
        whole = {"called": torch.tensor(called), "all_sizes": torch.tensor(features.sizes)}
        return self._encode(features.only(called), with_words) | whole

    def _encode(self, features: Features, with_words: bool) -> Encoded:
        scores = features.scores.copy()
        if self.space and not self.space.follows_scores:
            scores[:] = 0
        # A list's first line is the decoder's choice, even where its scores say otherwise.
        scores[features.starts] = np.maximum.reduceat(scores, features.starts)
        encoded = {"scores": torch.tensor(scores), "sizes": torch.tensor(features.sizes)}
        if self.space is None:
            return encoded
        # Only differences within a list matter, and most features cancel in them.
        first = features.starts[features.row]
        dense = self.space.dense_within_lists(features)
        dense = DENSE_SCALE * (dense - dense[first])
        encoded |= (
            as_tensors(dense, "dense_") if issparse(dense) else {"dense": torch.tensor(dense)}
        )
        sparse = csr_array((len(features), SPARSE_SIZE))
        if with_words:
            sparse = self.space.sparse_within_lists(features)
        return encoded | as_tensors(sparse - sparse[first])

    def encoded_logits(self, encoded: Encoded) -> tuple[Tensor, Ragged]:
        """Give α·score + θ·φ as [N] in float64, and the lists that those entries form."""
        tensors = {name: send(tensor, self.device) for name, tensor in encoded.items()}
        logits = self.alpha * tensors["scores"]
        if "value" in tensors:
            if "dense" in tensors:
                by_dense = tensors["dense"] @ self.dense_weights
            else:
                by_dense = product(tensors, self.dense_weights, "dense_")
            logits = logits + (by_dense + product(tensors, self.sparse_weights)).double()
        lists = Ragged.of(encoded["sizes"], self.device)
        if "called" not in tensors:
            return logits, lists
        floors = logits[lists.argmax(-logits)] - LEFT_OUT_MARGIN
        lists = Ragged.of(encoded["all_sizes"], self.device)
        return floors[lists.row].masked_scatter(tensors["called"], logits), lists

    def logits(self, lists: Features) -> Tensor:
        # Word features take most of the time, and are not needed while their weights are all 0.
        has_words = self.space is not None and any(self.sparse_weights.detach().aminmax())
        return self.encoded_logits(self.encode(lists, has_words))[0]

    def list_scores(self, encoded: Encoded) -> ListScores:
        logits, lists = self.encoded_logits(encoded)
        log_probs = lists.log_softmax(logits)
        return ListScores(log_probs, log_probs)

    def draw(
        self, inputs: Sequence[Input], encoded: Encoded, generator: Generator, pairs: bool
    ) -> Drawn:
        logits, ragged = self.encoded_logits(encoded)
        lists = Lists(inputs)
        texts = []
        joint = logits.new_zeros(len(inputs))
        for signed in [logits, -logits] if pairs else [logits]:
            chosen, log_prob = sample_candidates(lists, ragged.log_softmax(signed), generator)
            texts.append([candidate.text for candidate in chosen])
            joint = joint + log_prob
        return Drawn(texts, joint)

    def describe(self) -> dict[str, Any]:
        return {"family": self.family, "alpha": self.alpha}

    def content(self) -> list[Any]:
        weights = [digest(part.detach().cpu().numpy().tobytes()) for part in self.parameters()]
        return [self.alpha, self.space.stored() if self.space else None, weights]

    def write_weights(self, folder: Folder) -> dict[str, Any]:
        if self.space is None:
            return {"features": None}
        sparse = self.sparse_weights.detach().cpu().numpy()
        columns = np.flatnonzero(sparse).astype(np.int32)
        arrays: dict[str, NDArray[Any]] = {
            "dense": self.dense_weights.detach().cpu().numpy(),
            "sparse_columns": columns,
            "sparse": sparse[columns],
        }
        return {"features": self.space.stored(), "sha256": write_arrays(folder, WEIGHTS, arrays)}

    @torch.no_grad()
    def read_weights(self, folder: Folder, header: Mapping[str, Any]) -> None:
        """Take the features and weights that `write_weights` stored."""
        if header["features"] is None:
            return
        self.use(read_space(header["features"]))
        stored = read_arrays(folder, WEIGHTS, header["sha256"])
        arrays = {name: torch.tensor(array, device=self.device) for name, array in stored.items()}
        self.dense_weights.copy_(arrays["dense"])
        self.sparse_weights[arrays["sparse_columns"]] = arrays["sparse"]


class GibbsRouter(GibbsRanker, Router):
    """A Gibbs distribution over engines, whose features read the request and no output."""

    def __init__(
        self, engine_names: Sequence[str], alpha: float = 1.0, device: torch.device = CPU
    ) -> None:
        super().__init__(alpha, device)
        self.engine_names = list(engine_names)
