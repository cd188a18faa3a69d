"""Many texts as words, where all that is done to a word in Python is done once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cfl.features.tokens import TOKEN, Indices, Tokens, hash_token, runs


@dataclass(frozen=True)
class Words:
    """Word i is `vocabulary[codes[i]]`, and stands in the text `owner[i]`."""

    vocabulary: Sequence[str]
    codes: Indices
    owner: Indices
    lengths: Indices

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Words":
        # No word holds a space, so the slow pattern need only see each spaced piece once.
        pieces, piece, piece_counts = _numbered(map(str.split, texts))
        vocabulary, word, word_counts = _numbered(map(TOKEN.findall, pieces))
        counts = word_counts[piece]
        codes = word[runs((np.cumsum(word_counts) - word_counts)[piece], counts)]
        owner = np.repeat(np.repeat(np.arange(len(texts)), piece_counts), counts)
        return cls(vocabulary, codes, owner, np.bincount(owner, minlength=len(texts)))

    def each(self, measure: Callable[[str], Any], kind: DTypeLike = bool) -> NDArray[Any]:
        return np.fromiter(map(measure, self.vocabulary), kind)[self.codes]

    def hashed(self, spelling: Callable[[str], str] = str) -> Tokens:
        hashes = self.each(lambda word: hash_token(spelling(word)), np.uint64)
        return Tokens(hashes, self.owner, self.lengths)


def _numbered(groups: Iterable[list[str]]) -> tuple[list[str], Indices, Indices]:
    """The different strings, each string's number among them, and the size of each group."""
    listed = list(groups)
    flat = list(chain.from_iterable(listed))
    numbers = dict(zip(dict.fromkeys(flat), count()))
    codes = np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))
    return list(numbers), codes, np.fromiter(map(len, listed), np.int64)
