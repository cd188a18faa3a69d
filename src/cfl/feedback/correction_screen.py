"""Telling a correction from spam, a comment or a text in another language, by the log alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from random import Random

import numpy as np

from cfl.features.tokens import hash_token
from cfl.feedback.base import ImplausibleFeedback, Texts
from cfl.words import split_words

SPAM = "as spam"
FOREIGN = "as another language"
UNRELATED = "as unrelated to the output"

LINK = re.compile(r"https?://|www\.", re.IGNORECASE)
# Texts that share this much of their character trigrams are versions of one another, or copies.
CLOSE = 0.5
COPIED = 0.8
# The correction of so few words may share nothing with them, or be the source, as a name is.
SHORT_WORDS = 3
# A rewrite whose text is given for this many different sources is spam.
SPAM_SOURCES = 3
# But a short one that is given again for like texts is a term, however little it has of them.
TERM_WORDS, COMPARED_USES, ALIKE = 4, 10, 0.4
ABBREVIATION = 5
# A text is foreign if more of its trigrams are new than an output's are, by this share and this
# number. Without the outputs' own share or the number, a small log loses real corrections.
NEW_SHARE = 0.2
NEW_TRIGRAMS = 4
# A rewrite must be closer to its own output than to others, of which a few may be alike by chance.
OTHER_OUTPUTS = 20
CHANCE_MATCHES = 2


class CorrectionScreen:
    """Judges corrections by a sample of a log's rows and by all of its corrections."""

    def __init__(self, sample: Sequence[Texts], corrections: Iterable[tuple[Texts, str]]) -> None:
        outputs = sorted({output for _, output in sample})
        others = Random(0).sample(outputs, min(OTHER_OUTPUTS, len(outputs)))
        self._other_outputs = [_trigrams(output) for output in others]
        self._words = {word for text in outputs for word in split_words(text.casefold())}
        counts = Counter(trigram for output in outputs for trigram in _trigrams(output))
        self._known_trigrams = set(counts)
        self._usual_new_share = sum(n == 1 for n in counts.values()) / max(counts.total(), 1)
        self._length_ratio = float(np.median([(len(y) + 1) / (len(x) + 1) for x, y in sample]))
        # Where outputs only rewrite their sources, a correction may well be close to the source.
        overlaps = [_overlap(_trigrams(source), _trigrams(output)) for source, output in sample]
        self._is_translation = np.median(overlaps) < CLOSE

        sources: dict[int, set[int]] = defaultdict(set)
        short_ones: dict[int, list[Texts]] = defaultdict(list)
        for texts, correction in corrections:
            key = _hash(correction)
            sources[key].add(_hash(texts[0]))
            if len(split_words(correction)) <= TERM_WORDS and len(short_ones[key]) < COMPARED_USES:
                short_ones[key].append(texts)
        self._repeated = {key for key, seen in sources.items() if len(seen) >= SPAM_SOURCES}
        self._terms = {key for key, uses in short_ones.items() if _are_alike(uses)}

    def check(self, source: str, shown: str, correction: str) -> None:
        """Raise `ImplausibleFeedback`, with its cause, unless this could be a real correction."""
        if LINK.search(correction) and not LINK.search(source + shown):
            raise ImplausibleFeedback(SPAM)

        if _hash(correction) in self._terms:
            return

        trigrams = _trigrams(correction)
        shown_trigrams = _trigrams(shown)
        overlap = _overlap(trigrams, shown_trigrams)
        is_short = len(split_words(shown)) <= SHORT_WORDS
        # An output may rightly be near its source, and a small edit of it then is too.
        copies_source = _overlap(trigrams, _trigrams(source)) > max(overlap, COPIED)
        if copies_source and self._is_translation and not is_short:
            raise ImplausibleFeedback(FOREIGN)

        # An abbreviation that is spelled out has nothing of its length or its letters.
        spells_out = shown.isupper() and len(shown) <= ABBREVIATION and correction[:1].isalpha()
        if spells_out and len(split_words(correction)) <= len(shown) + 2:
            if _hash(correction) in self._repeated:
                raise ImplausibleFeedback(SPAM)
            return

        # The output may have the wrong length itself, so the source says what to expect too.
        expected_lengths = [len(shown), self._length_ratio * len(source)]
        # The added characters are for short outputs, whose corrections can have any length.
        shortest, longest = 0.4 * min(expected_lengths) - 5, 2 * max(expected_lengths) + 10
        if not shortest <= len(correction) <= longest:
            raise ImplausibleFeedback(UNRELATED)

        # The remaining tests are for rewrites. They would also catch many small, common edits.
        if overlap >= CLOSE:
            return
        # A stock answer repeats too, but it is short, and in words that the outputs use.
        words = split_words(correction.casefold())
        is_stock = len(words) <= SHORT_WORDS and self._words.issuperset(words)
        if _hash(correction) in self._repeated and not is_stock:
            raise ImplausibleFeedback(SPAM)
        new_trigrams = trigrams - self._known_trigrams - shown_trigrams
        if len(new_trigrams) > NEW_TRIGRAMS + len(trigrams) * (self._usual_new_share + NEW_SHARE):
            raise ImplausibleFeedback(FOREIGN)
        # An output that was left untranslated has nothing in common with its translation.
        is_untranslated = shown == source
        if not (is_short or is_untranslated) and overlap <= self._chance_overlap(trigrams):
            raise ImplausibleFeedback(UNRELATED)

    def _chance_overlap(self, trigrams: set[str]) -> float:
        """Return how close a correction comes to outputs that have nothing to do with its own."""
        overlaps = sorted(_overlap(trigrams, other) for other in self._other_outputs)
        return max(overlaps[:-CHANCE_MATCHES], default=0.0)


def _are_alike(uses: Sequence[Texts]) -> bool:
    """Say whether a correction was given again, and always for a like source or output."""
    if len(uses) < 2:
        return False
    sides = [[_trigrams(text) for text in side] for side in zip(*uses, strict=True)]
    return all(
        any(
            _overlap(side[use], side[other]) >= ALIKE
            for side in sides
            for other in range(len(uses))
            if other != use
        )
        for use in range(len(uses))
    )


def _trigrams(text: str) -> set[str]:
    padded = f" {text.casefold()} "
    return {padded[start : start + 3] for start in range(len(padded) - 2)}


def _overlap(first: set[str], second: set[str]) -> float:
    """Return Dice's coefficient: 0 for sets with nothing in common, and 1 for equal ones."""
    return 2 * len(first & second) / max(len(first) + len(second), 1)


def _hash(text: str) -> int:
    return hash_token(" ".join(text.casefold().split()))
