"""Which word on one side goes with which on the other, learned from a log's texts alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.features.tokens import TOKEN, Hashes, Tokens, combine

# Words that start alike count as one, so that their forms share evidence.
STEM_LENGTH = 4
MAX_STEMS = 60
# The log-odds that a word which the other side merely repeats stands for.
COPY_EVIDENCE = 3.0


def stems(texts: Sequence[str]) -> Tokens:
    """Each text's different stems."""
    found = (dict.fromkeys(w[:STEM_LENGTH] for w in TOKEN.findall(t.lower())) for t in texts)
    return Tokens.of([list(some)[:MAX_STEMS] for some in found])


@dataclass(frozen=True)
class WordAlignments:
    """For each stem, sorted: its likeliest partner, and the log-odds of seeing or missing that."""

    stem: Hashes
    partner: Hashes
    if_present: NDArray[np.float64]
    if_absent: NDArray[np.float64]

    @classmethod
    def learn(cls, ours: Tokens, theirs: Tokens) -> "WordAlignments":
        (names, here), (others, there) = _incidence(ours), _incidence(theirs)
        counts, other_counts, together = here.sum(0), there.sum(0), (here.T @ there).tocoo()
        repeated = together.data > 1
        stem, other, both = (part[repeated] for part in (together.row, together.col, together.data))
        order = np.lexsort((-both / (counts[stem] + other_counts[other]), stem))
        best = order[np.diff(stem[order], prepend=-1) != 0]
        stem, other, both = stem[best], other[best], both[best]
        # One meeting is discounted, since the best of many partners was chosen.
        given = (both - 0.5) / counts[stem]
        anyway = np.minimum(other_counts[other] / (len(ours.lengths) + 1), given)
        odds = np.log(given / anyway), np.log((1 - given) / (1 - anyway))
        return cls(names[stem], others[other], *odds)

    def evidence(self, ours: Tokens, theirs: Tokens) -> NDArray[np.float64]:
        """[N, 3]: the log-odds that each pair belongs together, and the shares found and copied."""
        there = combine(theirs.hashes, theirs.owner)
        copied = np.isin(combine(ours.hashes, ours.owner), there)
        is_known = np.isin(ours.hashes, self.stem)
        entry = np.searchsorted(self.stem, ours.hashes[is_known])
        present = np.isin(combine(self.partner[entry], ours.owner[is_known]), there)
        odds, possible = COPY_EVIDENCE * copied, COPY_EVIDENCE * copied
        odds[is_known] = np.where(present, self.if_present[entry], self.if_absent[entry])
        possible[is_known] = self.if_present[entry]
        total, found, most = (
            np.bincount(ours.owner, part, len(ours.lengths))
            for part in (odds, odds.clip(min=0), possible)
        )
        return np.c_[total, (found + 1) / (most + 2), ours.mean(copied, ours.owner)]


def _incidence(texts: Tokens) -> tuple[Hashes, csr_array]:
    names, column = np.unique(texts.hashes, return_inverse=True)
    shape = (len(texts.lengths), len(names))
    return names, csr_array((np.ones(len(column), np.float32), (texts.owner, column)), shape)
