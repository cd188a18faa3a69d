"""Learning what real outputs look like, beside corrupted copies of them."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from cfl.features.word_alignments import WordAlignments, stems
from cfl.rewards.forest import training
from cfl.rewards.forest.plausibility import Norms, Plausibility, lengths, pair_features
from cfl.storage.folds import FOLDS, source_buckets
from cfl.texts import canonical
from cfl.words import CURRENT_RULE

Pairs = Sequence[tuple[str, str]]
MAX_PAIRS, TREES = 4000, 20
# The share of real outputs that fall below the norms' least values.
RARE = 0.002


def fit_plausibility(pairs: Pairs, seed: int) -> Plausibility:
    """Learn from logged sources and their outputs, without any rating.

    Each fold's features come from the word alignments of the other folds, as a new pair's would.
    """
    random = np.random.default_rng(seed)
    sample = [pairs[row] for row in random.permutation(len(pairs))[:MAX_PAIRS]]
    pairs = [(canonical(source), canonical(output)) for source, output in sample]
    folds = source_buckets(source for source, _ in pairs) % FOLDS
    features, is_real = [], []
    for fold in np.unique(folds):
        real = list(compress(pairs, folds == fold))
        corrupted = _corrupted(real, random)
        forward, backward = _alignments(list(compress(pairs, folds != fold)))
        features.append(pair_features(forward, backward, real + corrupted, CURRENT_RULE))
        is_real += [True] * len(real) + [False] * len(corrupted)
    forest = training.fit_trees(np.concatenate(features), np.array(is_real, float), TREES, seed)
    chances = forest.oob_prediction_[is_real]
    source_lengths = lengths([source for source, _ in pairs])
    ratios = lengths([output for _, output in pairs]) / source_lengths
    norms = Norms(
        length=np.median(source_lengths, keepdims=True),
        chance=chances.mean(keepdims=True),
        least_chance=np.quantile(chances, [RARE]),
        least_ratio=np.quantile(ratios, [RARE]),
    )
    forward, backward = _alignments(pairs)
    return Plausibility(forward, backward, training.export_forest(forest), norms)


def _alignments(pairs: Pairs) -> tuple[WordAlignments, WordAlignments]:
    sources = stems([source for source, _ in pairs])
    outputs = stems([output for _, output in pairs])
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
