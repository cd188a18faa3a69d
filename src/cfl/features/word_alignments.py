"""Which word of one language goes with which of the other, learned from a log's texts alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.features.tokens import Hashes, Tokens, combine_hashes
from cfl.words import CURRENT_RULE, split_words

# Words that start alike count as one, so that their forms share evidence.
STEM_LENGTH = 4
MAX_STEMS = 60
# The log-odds that a word which the other text merely repeats stands for.
COPY_EVIDENCE = 3.0


def stems(texts: Sequence[str], word_rule: int = CURRENT_RULE) -> Tokens:
    """Return the distinct stems of each text, in lower case."""
    by_text = []
    for text in texts:
        words = split_words(text.lower(), word_rule)
        distinct = dict.fromkeys(word[:STEM_LENGTH] for word in words)
        by_text.append(list(distinct)[:MAX_STEMS])
    return Tokens.from_words(by_text)


@dataclass(frozen=True)
class WordAlignments:
    """Each stem, in sorted order, with its likeliest partner in the other language."""

    stem: Hashes
    partner: Hashes
    if_present: NDArray[np.float64]
    if_absent: NDArray[np.float64]
    """The log-odds that a text is the translation, if it has the partner and if it lacks it."""

    @classmethod
    def learn(cls, texts: Tokens, translations: Tokens) -> "WordAlignments":
        """Pair each stem with the one that occurs with it most, by Dice's coefficient."""
        stem_hashes, has_stem = _incidence(texts)
        partner_hashes, has_partner = _incidence(translations)
        stem_counts, partner_counts = has_stem.sum(0), has_partner.sum(0)
        pairs = (has_stem.T @ has_partner).tocoo()
        recurs = pairs.data > 1
        stem, partner, together = pairs.row[recurs], pairs.col[recurs], pairs.data[recurs]
        order = np.lexsort((-together / (stem_counts[stem] + partner_counts[partner]), stem))
        best = order[np.diff(stem[order], prepend=-1) != 0]
        stem, partner, together = stem[best], partner[best], together[best]
        # The count is discounted, since the best of many partners was chosen.
        with_stem = (together - 0.5) / stem_counts[stem]
        by_chance = np.minimum(partner_counts[partner] / (len(texts.lengths) + 1), with_stem)
        if_present = np.log(with_stem / by_chance)
        if_absent = np.log((1 - with_stem) / (1 - by_chance))
        return cls(stem_hashes[stem], partner_hashes[partner], if_present, if_absent)

    def evidence(self, texts: Tokens, translations: Tokens) -> NDArray[np.float64]:
        """Return [N, 3]: the log-odds that each pair belongs together, the share of the possible
        evidence that it has, and the share of its stems that are copied.
        """
        translated = combine_hashes(translations.hashes, translations.owner)
        is_copied = np.isin(combine_hashes(texts.hashes, texts.owner), translated)
        is_known = np.isin(texts.hashes, self.stem)
        entry = np.searchsorted(self.stem, texts.hashes[is_known])
        is_present = np.isin(combine_hashes(self.partner[entry], texts.owner[is_known]), translated)
        odds, best_odds = COPY_EVIDENCE * is_copied, COPY_EVIDENCE * is_copied
        odds[is_known] = np.where(is_present, self.if_present[entry], self.if_absent[entry])
        best_odds[is_known] = self.if_present[entry]

        def by_text(values: NDArray[Any]) -> NDArray[Any]:
            return np.bincount(texts.owner, values, len(texts.lengths))

        share_found = (by_text(odds.clip(min=0)) + 1) / (by_text(best_odds) + 2)
        share_copied = by_text(is_copied) / np.maximum(texts.lengths, 1)
        return np.c_[by_text(odds), share_found, share_copied]


def _incidence(texts: Tokens) -> tuple[Hashes, csr_array]:
    hashes, column = np.unique(texts.hashes, return_inverse=True)
    shape = (len(texts.lengths), len(hashes))
    return hashes, csr_array((np.ones(len(column), np.float32), (texts.owner, column)), shape)
