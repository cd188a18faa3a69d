"""Many texts as numbers into one vocabulary, so that Python looks at each distinct word once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cfl.features.tokens import TOKEN, Indices, Tokens, hash_token, joined_ranges


@dataclass(frozen=True)
class Words:
    """Word i is `vocabulary[codes[i]]`, and stands in the text `owner[i]`."""

    vocabulary: Sequence[str]
    codes: Indices
    owner: Indices
    lengths: Indices

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> "Words":
        # No word contains a space, so the slow pattern need only see each spaced chunk once.
        chunks, chunk_codes, chunks_per_text = _numbered(map(str.split, texts))
        vocabulary, word_codes, words_per_chunk = _numbered(map(TOKEN.findall, chunks))
        chunk_starts = np.cumsum(words_per_chunk) - words_per_chunk
        counts = words_per_chunk[chunk_codes]
        codes = word_codes[joined_ranges(chunk_starts[chunk_codes], counts)]
        owner = np.repeat(np.repeat(np.arange(len(texts)), chunks_per_text), counts)
        return cls(vocabulary, codes, owner, np.bincount(owner, minlength=len(texts)))

    def apply(self, function: Callable[[str], Any], dtype: DTypeLike = bool) -> NDArray[Any]:
        """Return the function's value for every word of every text."""
        return np.fromiter(map(function, self.vocabulary), dtype)[self.codes]

    def hashed(self, spelling: Callable[[str], str] = str) -> Tokens:
        hashes = self.apply(lambda word: hash_token(spelling(word)), np.uint64)
        return Tokens(hashes, self.owner, self.lengths)


def _numbered(groups: Iterable[list[str]]) -> tuple[list[str], Indices, Indices]:
    """Return the distinct strings, each string's number among them, and each group's size."""
    listed = list(groups)
    flat = list(chain.from_iterable(listed))
    numbers = dict(zip(dict.fromkeys(flat), count()))
    codes = np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))
    return list(numbers), codes, np.fromiter(map(len, listed), np.int64)
