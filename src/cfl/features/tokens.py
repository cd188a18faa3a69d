"""Many texts as flat arrays of token hashes, so that n-gram statistics need no Python loops."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from cfl.records import Span
from cfl.words import split_words

Hashes = NDArray[np.uint64]
Indices = NDArray[np.int64]

# In a script without spaces, a chunk is a whole text, and seldom comes again.
LONGEST_CACHED = 32
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@lru_cache(maxsize=1 << 18)
def hash_token(token: str) -> int:
    return zlib.crc32(token.encode("utf-8", "replace"))


_cached_words = lru_cache(maxsize=1 << 16)(split_words)


def _words_of_chunk(chunk: str, rule: int) -> list[str]:
    return (_cached_words if len(chunk) <= LONGEST_CACHED else split_words)(chunk, rule)


def combine_hashes(left: NDArray[np.integer], right: NDArray[np.integer] | int) -> Hashes:
    """Hash each pair of numbers into one. Their order matters, and every bit is well mixed."""
    mixed = left.astype(np.uint64)
    mixed += np.uint64(1)
    mixed *= _MULTIPLIER
    mixed ^= mixed >> np.uint64(29)
    mixed ^= np.asarray(right, dtype=np.uint64)
    mixed *= _MULTIPLIER
    mixed ^= mixed >> np.uint64(32)
    return mixed


def joined_ranges(starts: Indices, counts: Indices) -> Indices:
    """Return `range(start, start + count)` for each start and count, end to end."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


@dataclass(frozen=True)
class Tokens:
    """`hashes[i]` is a token of the text `owner[i]`. Texts lie one after another."""

    hashes: Hashes
    owner: Indices
    lengths: Indices

    @classmethod
    def from_words(cls, texts: Sequence[Sequence[str]]) -> "Tokens":
        lengths = np.fromiter(map(len, texts), np.int64)
        hashes = np.fromiter(map(hash_token, chain.from_iterable(texts)), np.uint64)
        return cls(hashes, np.repeat(np.arange(len(texts)), lengths), lengths)

    @property
    def starts(self) -> Indices:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def positions(self) -> Indices:
        return np.arange(len(self.hashes)) - self.starts[self.owner]

    def of(self, wanted: NDArray[np.bool_]) -> "Tokens":
        """Return only the `wanted` texts."""
        lengths = self.lengths[wanted]
        owner = np.repeat(np.arange(len(lengths)), lengths)
        return Tokens(self.hashes[wanted[self.owner]], owner, lengths)

    def ngrams(self, order: int) -> tuple[Hashes, Indices]:
        """Return the hash of every n-gram, and the number of the text that it is in."""
        total = max(len(self.hashes) - order + 1, 0)
        hashes, owner = combine_hashes(self.hashes[:total], order), self.owner[:total]
        for offset in range(1, order):
            hashes = combine_hashes(hashes, self.hashes[offset : offset + total])
        within = owner == self.owner[order - 1 :]
        return hashes[within], owner[within]

    def with_boundaries(self) -> "Tokens":
        """Return the same texts, each between two boundary marks."""
        lengths = self.lengths + 2
        hashes = np.zeros(lengths.sum(), dtype=np.uint64)
        hashes[np.arange(len(self.hashes)) + 2 * self.owner + 1] = self.hashes
        return Tokens(hashes, np.repeat(np.arange(len(lengths)), lengths), lengths)


@dataclass(frozen=True)
class Words:
    """Word i is `vocabulary[codes[i]]`, and stands in the text `owner[i]`.

    Whatever Python does to a word is then done once for each distinct one.
    """

    vocabulary: Sequence[str]
    codes: Indices
    owner: Indices
    lengths: Indices

    @classmethod
    def from_texts(cls, texts: Sequence[str], rule: int) -> "Words":
        # No word contains a space, so the slow pattern need only see each spaced chunk once.
        spaced = pc.utf8_split_whitespace(_as_arrow(texts))
        chunks = spaced.flatten().dictionary_encode()
        chunk_codes, chunks_per_text = chunks.indices.to_numpy(), np.diff(spaced.offsets)
        split = (_words_of_chunk(chunk, rule) for chunk in chunks.dictionary.to_pylist())
        vocabulary, word_codes, words_per_chunk = _numbered(split)
        chunk_starts = np.cumsum(words_per_chunk) - words_per_chunk
        counts = words_per_chunk[chunk_codes]
        codes = word_codes[joined_ranges(chunk_starts[chunk_codes], counts)]
        owner = np.repeat(np.repeat(np.arange(len(texts)), chunks_per_text), counts)
        return cls(vocabulary, codes, owner, np.bincount(owner, minlength=len(texts)))

    def of(self, wanted: NDArray[np.bool_]) -> "Words":
        """Return only the `wanted` texts."""
        lengths = self.lengths[wanted]
        owner = np.repeat(np.arange(len(lengths)), lengths)
        return Words(self.vocabulary, self.codes[wanted[self.owner]], owner, lengths)

    def apply(self, function: Callable[[str], Any], dtype: DTypeLike = bool) -> NDArray[Any]:
        """Return the function's value for every word of every text."""
        return np.fromiter(map(function, self.vocabulary), dtype)[self.codes]

    def hashed(self, spelling: Callable[[str], str] = str) -> Tokens:
        hashes = np.fromiter(map(hash_token, map(spelling, self.vocabulary)), np.uint64)
        return Tokens(hashes[self.codes], self.owner, self.lengths)


def _as_arrow(texts: Sequence[str]) -> pa.Array:
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        # Python can hold half of a surrogate pair.
        return pa.array([text.encode("utf-8", "replace") for text in texts], pa.large_string())


def _numbered(groups: Iterable[list[str]]) -> tuple[list[str], Indices, Indices]:
    """Return the distinct strings, each string's number among them, and each group's size."""
    listed = list(groups)
    flat = list(chain.from_iterable(listed))
    numbers = dict(zip(dict.fromkeys(flat), count()))
    codes = np.fromiter(map(numbers.__getitem__, flat), np.int64, len(flat))
    return list(numbers), codes, np.fromiter(map(len, listed), np.int64)


def worst_marks(pieces: Sequence[tuple[int, int]], spans: Sequence[Span]) -> NDArray[np.float64]:
    """Return the gravity of the worst marked span on each of a text's words or tokens.

    `pieces` has the start and end of each, in order. An omission counts against the next one.
    """
    starts, ends = np.array(pieces, dtype=np.int64).reshape(-1, 2).T
    gravity = np.zeros(len(starts))
    for span in spans:
        first = min(int(np.searchsorted(ends, span.start, "right")), len(ends) - 1)
        last = max(int(np.searchsorted(starts, span.end)), first + 1)
        gravity[first:last] = gravity[first:last].clip(min=span.gravity)
    return gravity
