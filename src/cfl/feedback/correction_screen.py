"""Telling a correction from spam, a comment or a text in another language, by the log alone."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from cfl.features.tokens import TOKEN, hash_token
from cfl.feedback.base import ImplausibleFeedback, Texts

SPAM, FOREIGN, UNRELATED = "as spam", "as another language", "as unrelated to the output"
LINK = re.compile(r"https?://|www\.", re.IGNORECASE)
# Texts that share this much of their character trigrams are versions of one another.
CLOSE, COPIED = 0.5, 0.8
# A rewrite must be closer to its own output than to all but two of twenty others of its length.
DECOYS, EXCUSED = 20, 2
# An output of so few words may have a correction that shares nothing with it.
SHORT_WORDS = 3
REPEATS = 3
# A text is foreign if this much more of it is unknown than of the log's own outputs.
UNKNOWN_SHARE = 0.2


def trigrams(text: str) -> set[str]:
    padded = f" {text.casefold()} "
    return {padded[start : start + 3] for start in range(len(padded) - 2)}


def closeness(one: set[str], other: set[str]) -> float:
    return 2 * len(one & other) / max(len(one) + len(other), 1)


class CorrectionScreen:
    def __init__(self, usual: Sequence[Texts], given: Iterable[tuple[Texts, str]]) -> None:
        self._outputs = sorted({y for _, y in usual}, key=lambda text: (len(text), text))
        counts = Counter(gram for text in self._outputs for gram in trigrams(text))
        self._known = set(counts)
        self._usually_unknown = sum(n == 1 for n in counts.values()) / max(counts.total(), 1)
        self._growth = float(np.median([(len(y) + 1) / (len(x) + 1) for x, y in usual]))
        self._translates = np.median([closeness(*map(trigrams, row)) for row in usual]) < CLOSE
        sources: dict[int, set[int]] = defaultdict(set)
        for (source, shown), text in given:
            if closeness(trigrams(text), trigrams(shown)) < CLOSE:
                sources[_key(text)].add(_key(source))
        self._repeated = {text for text, seen in sources.items() if len(seen) >= REPEATS}
        self._words = {word for text in self._outputs for word in TOKEN.findall(text.casefold())}

    def check(self, source: str, shown: str, text: str) -> None:
        """Raises `ImplausibleFeedback`."""
        asked, written, edited = map(trigrams, (source, shown, text))
        close = closeness(edited, written)
        is_short = len(TOKEN.findall(shown)) <= SHORT_WORDS
        if LINK.search(text) and not LINK.search(source + shown):
            raise ImplausibleFeedback(SPAM)
        if self._translates and not is_short and closeness(edited, asked) > max(close, COPIED):
            raise ImplausibleFeedback(FOREIGN)
        least, most = sorted((len(shown), self._growth * len(source)))
        if not 0.4 * least - 5 <= len(text) <= 2 * most + 10:
            raise ImplausibleFeedback(UNRELATED)
        if close >= CLOSE:
            return
        # A stock answer repeats too, but it is short, and in words that the outputs use.
        words = TOKEN.findall(text.casefold())
        is_stock = len(words) <= SHORT_WORDS and self._words.issuperset(words)
        if _key(text) in self._repeated and not is_stock:
            raise ImplausibleFeedback(SPAM)
        unknown = len(edited - self._known - asked - written)
        if unknown > 4 + len(edited) * (self._usually_unknown + UNKNOWN_SHARE):
            raise ImplausibleFeedback(FOREIGN)
        if not is_short and close <= self._by_chance(edited, shown):
            raise ImplausibleFeedback(UNRELATED)

    def _by_chance(self, edited: set[str], shown: str) -> float:
        """How close it comes to outputs that have nothing to do with its own."""
        start = max(bisect(self._outputs, len(shown), key=len) - DECOYS // 2, 0)
        own, decoys = trigrams(shown), map(trigrams, self._outputs[start : start + DECOYS])
        found = sorted(closeness(edited, d) for d in decoys if closeness(own, d) < CLOSE)
        return max(found[:-EXCUSED], default=0.0)


def _key(text: str) -> int:
    return hash_token(" ".join(text.casefold().split()))
