"""Finding the remembered sources that are like a new one, with SQLite's full-text index."""

import sqlite3
import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from cfl.features.tokens import Indices, hash_token, joined_ranges
from cfl.memory.arrays import Growing, Postings

Terms = NDArray[np.uint32]
COUNTERS = 1 << 22
# Words that start alike count as one, so that their forms are found too.
STEM_LENGTH = 6
# A search reads the rarest terms, up to so many occurrences in all, so its time has a bound.
MAX_POSTINGS = 2000
MAX_TERMS = 64


class SourceIndex:
    """Sources are numbered as they are added. Their `scope` keeps them apart."""

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("create virtual table sources using fts5(terms, content='')")
        self._same = Postings()
        self._terms, self._offsets = Growing(np.uint32), Growing(np.int64, [0])
        self._counts = np.zeros(COUNTERS, np.int32)

    def __len__(self) -> int:
        return self._offsets.size - 1

    def add(self, sources: Sequence[Sequence[str]], scopes: Sequence[int]) -> None:
        """Add sources, given as their words."""
        keys = np.array(list(map(_key, sources, scopes)), np.uint32)
        numbers = len(self) + np.arange(len(keys))
        # A source is indexed once, however often it comes.
        is_new = np.zeros(len(keys), dtype=bool)
        is_new[np.unique(keys, return_index=True)[1]] = True
        is_new[self._same.latest(keys, 1)[0]] = False
        self._same.add(keys, numbers)
        compared, searched, documents = [], [], []
        for number, words, scope, new in zip(
            numbers.tolist(), sources, scopes, is_new, strict=True
        ):
            own, pairs = _terms(words, scope)
            compared.append(own)
            if new:
                searched += own + pairs
                documents.append((number, " ".join(map(str, own + pairs))))
        self._database.executemany("insert into sources(rowid, terms) values (?, ?)", documents)
        self._database.commit()
        np.add.at(self._counts, np.array(searched, np.int64) % COUNTERS, 1)
        self._offsets.extend(self._terms.size + np.cumsum([len(own) for own in compared]))
        self._terms.extend([term for own in compared for term in own])

    def same(self, words: Sequence[str], scope: int, limit: int) -> list[int]:
        """Give the latest sources with these very words, latest first. A hash decides that."""
        numbers = self._same.latest(np.array([_key(words, scope)]), limit)[1]
        return sorted(numbers.tolist(), reverse=True)

    def near(self, words: Sequence[str], scope: int, limit: int) -> list[int]:
        """Give the first of each source that shares rare words with this one, by BM25."""
        own, pairs = _terms(words, scope)
        terms = np.array(own + pairs, np.int64)
        counts = self._counts[terms % COUNTERS]
        order = np.argsort(counts, kind="stable")
        order = order[(counts[order] > 0) & (np.cumsum(counts[order]) <= MAX_POSTINGS)]
        if not len(order):
            return []
        query = " OR ".join(map(str, terms[order[:MAX_TERMS]].tolist()))
        found = self._database.execute(
            "select rowid from sources where sources match ? order by rank limit ?", [query, limit]
        )
        return [number for (number,) in found]

    def similarity(self, words: Sequence[str], scope: int, numbers: Indices) -> NDArray[np.float64]:
        """Give each numbered source's share of words in common with this one, weighed by rarity."""
        own = np.array(_terms(words, scope)[0], np.uint32)
        starts = self._offsets.values[numbers]
        sizes = self._offsets.values[numbers + 1] - starts
        terms = self._terms.values[joined_ranges(starts, sizes)]
        owner, weights = np.repeat(np.arange(len(numbers)), sizes), self._rarity(terms)
        is_shared = np.append(own, 0)[np.searchsorted(own, terms)] == terms
        shared = np.bincount(owner, weights * is_shared, len(numbers))
        total = np.bincount(owner, weights, len(numbers)) + self._rarity(own).sum()
        return 2 * shared / np.maximum(total, 1e-9)

    def _rarity(self, terms: Terms) -> NDArray[np.float64]:
        return np.log((len(self) + 2) / (self._counts[terms % COUNTERS] + 1)).clip(min=0) + 0.1


def _key(words: Sequence[str], scope: int) -> int:
    return zlib.crc32(" ".join(words).encode(errors="replace"), scope)


def _terms(words: Sequence[str], scope: int) -> tuple[list[int], list[int]]:
    """Give the sorted hashes by which sources are compared, and further ones to find them by."""
    stems = [hash_token(word.lower()[:STEM_LENGTH]) ^ scope for word in words]
    pairs = {(first * 31 + second * 0x9E3779B1) & 0xFFFFFFFF for first, second in pairwise(stems)}
    # In a script without spaces, a pair of characters says as much as a word.
    if 2 * sum(len(word) == 1 and word.isalpha() for word in words) > len(words):
        return sorted(pairs.union(stems)), []
    return sorted(set(stems)), list(pairs)
