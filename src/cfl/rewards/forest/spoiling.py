"""Learning what real outputs look like, beside spoiled copies of them."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from cfl.features.word_alignments import WordAlignments, stems
from cfl.rewards.forest.plausibility import Norms, Plausibility, clues, lengths
from cfl.rewards.forest.training import export_forest, fit_trees, fitting
from cfl.storage.folds import FOLDS, source_buckets

PLAUSIBILITY_ROWS = 4000
# Short sources say less about their outputs, so each band of lengths has norms of its own.
BANDS = 8
RARE = 0.002


@fitting()
def fit_plausibility(sources: Sequence[str], outputs: Sequence[str], seed: int) -> Plausibility:
    """It sees no rating. Each fold's clues come from partners that the other folds taught."""
    random = np.random.default_rng(seed)
    chosen = random.permutation(len(sources))[:PLAUSIBILITY_ROWS].tolist()
    # With neighbours of like length, an unrelated output is not given away by its length alone.
    pairs = sorted(((sources[row], outputs[row]) for row in chosen), key=lambda pair: len(pair[0]))
    folds, seen, is_real, reals = source_buckets(x for x, _ in pairs) % FOLDS, [], [], []

    def partners(some: Sequence[tuple[str, str]]) -> tuple[WordAlignments, WordAlignments]:
        ours, theirs = stems([x for x, _ in some]), stems([y for _, y in some])
        return WordAlignments.learn(ours, theirs), WordAlignments.learn(theirs, ours)

    for fold in np.unique(folds):
        real = list(compress(pairs, folds == fold))
        spoiled = [
            (x, other)
            for row, (x, y) in enumerate(real)
            for other in _spoiled(real, row, random)
            if other.strip() != y.strip()
        ]
        known = partners(list(compress(pairs, folds != fold)))
        seen.append(clues(*known, *zip(*real, *spoiled, strict=True)))
        reals += real
        is_real += [1.0] * len(real) + [0.0] * len(spoiled)
    forest = fit_trees(np.concatenate(seen), np.array(is_real), 20, 10, seed)
    sizes = np.array([lengths(side) for side in zip(*reals, strict=True)])
    chances = forest.oob_prediction_[np.array(is_real) > 0]
    bands = np.array_split(np.argsort(sizes[0]), min(BANDS, 1 + len(reals) // 200))
    norms = Norms(
        np.array([np.median(sizes[0][band]) for band in bands]),
        np.array([chances[band].mean() for band in bands]),
        np.array([np.quantile(chances[band], RARE) for band in bands]),
        np.array([np.quantile((sizes[1] / sizes[0])[band], RARE) for band in bands]),
    )
    return Plausibility(*partners(pairs), export_forest(forest), norms)


def _spoiled(pairs: Sequence[tuple[str, str]], row: int, random: np.random.Generator) -> list[str]:
    """The start of this row's output; and another's, of a like length or of any."""
    output, other = pairs[row][1], row - 1 if row % 2 else int(random.integers(len(pairs)))
    start = output[: max(int(len(output) * random.uniform(-0.1, 0.8)), 0)]
    return [start.rpartition(" ")[0] or start, pairs[other][1]]
