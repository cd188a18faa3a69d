"""Learning what real outputs look like, beside corrupted copies of them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from cfl.features.lists import Lists
from cfl.features.tokens import Tokens
from cfl.features.word_alignments import WordAlignments, stems
from cfl.rewards.forest import training
from cfl.rewards.forest.plausibility import (
    Norms,
    Plausibility,
    length_discount,
    lengths,
    pair_features,
)
from cfl.storage.folds import FOLDS, source_buckets
from cfl.texts import canonical
from cfl.words import CURRENT_RULE

Pairs = Sequence[tuple[str, str]]
MAX_PAIRS, TREES = 4000, 20
# The share of real outputs that fall below the norms' least values.
RARE = 0.002


class PlausibilityOnDemand:
    """Learns from logged sources and their outputs, without any rating.

    Lists like the log's own need only the lengths, so the rest waits until it is needed.
    """

    def __init__(self, pairs: Pairs, seed: int) -> None:
        self.seed = seed
        sample = [
            pairs[row] for row in np.random.default_rng(seed).permutation(len(pairs))[:MAX_PAIRS]
        ]
        self.pairs = [(canonical(source), canonical(output)) for source, output in sample]
        source_lengths = lengths([source for source, _ in self.pairs])
        ratios = lengths([output for _, output in self.pairs]) / source_lengths
        self.length = np.median(source_lengths, keepdims=True)
        self.least_ratio = np.quantile(ratios, [RARE])

    def discount(self, lists: Lists, listed: bool, knows_lists: bool) -> NDArray[np.float64]:
        if listed and knows_lists:
            return length_discount(lists, listed, self.length, self.least_ratio)
        return self.fitted.discount(lists, listed, knows_lists)

    @cached_property
    def fitted(self) -> Plausibility:
        """Each fold's features come from the other folds' alignments, as a new pair's would."""
        pairs, random = self.pairs, np.random.default_rng([self.seed, 1])
        sources = stems([source for source, _ in pairs])
        outputs = stems([output for _, output in pairs])
        folds = source_buckets(source for source, _ in pairs) % FOLDS
        features, is_real = [], []
        for fold in np.unique(folds):
            real = list(compress(pairs, folds == fold))
            corrupted = _corrupted(real, random)
            forward, backward = _alignments(sources.of(folds != fold), outputs.of(folds != fold))
            features.append(pair_features(forward, backward, real + corrupted, CURRENT_RULE))
            is_real += [True] * len(real) + [False] * len(corrupted)
        targets, every_row = np.array(is_real, float), np.ones(len(is_real), bool)
        fit = training.fit_trees(np.concatenate(features), targets, TREES, self.seed, every_row)
        chances = fit.predictions[is_real]
        norms = Norms(
            length=self.length,
            chance=chances.mean(keepdims=True),
            least_chance=np.quantile(chances, [RARE]),
            least_ratio=self.least_ratio,
        )
        return Plausibility(*_alignments(sources, outputs), fit.forest, norms)


def _alignments(sources: Tokens, outputs: Tokens) -> tuple[WordAlignments, WordAlignments]:
    return WordAlignments.learn(sources, outputs), WordAlignments.learn(outputs, sources)


def _corrupted(pairs: Pairs, random: np.random.Generator) -> list[tuple[str, str]]:
    """Pair each source with its output cut short, and with another source's output."""
    corrupted = []
    for source, output in pairs:
        _, unrelated = pairs[int(random.integers(len(pairs)))]
        start = output[: max(int(len(output) * random.uniform(-0.1, 0.8)), 0)]
        whole_words = start.rpartition(" ")[0] or start
        corrupted += [(source, y) for y in (whole_words, unrelated) if y.strip() != output.strip()]
    return corrupted
