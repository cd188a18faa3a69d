"""The candidates of many inputs, laid end to end."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfl.features.ngrams import NgramCounts
from cfl.features.tokens import Indices, Tokens, Words
from cfl.records import Input
from cfl.texts import canonical
from cfl.words import CURRENT_RULE


class Lists:
    """B inputs with N candidates. Candidate i has place `rank[i]` in the list of input `row[i]`."""

    def __init__(self, inputs: Sequence[Input], word_rule: int = CURRENT_RULE) -> None:
        self.inputs, self.word_rule = inputs, word_rule
        self.candidates = [candidate for item in inputs for candidate in item.candidates]
        self.sizes: Indices = np.array([len(item.candidates) for item in inputs], dtype=np.int64)
        self.starts: Indices = np.cumsum(self.sizes) - self.sizes
        self.row: Indices = np.repeat(np.arange(len(inputs)), self.sizes)
        self.rank: Indices = np.arange(len(self.row)) - self.starts[self.row]
        self._ngram_counts: dict[int, NgramCounts] = {}

    def __len__(self) -> int:
        return len(self.candidates)

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        return np.array([candidate.score for candidate in self.candidates], dtype=np.float64)

    @cached_property
    def systems(self) -> list[str | None]:
        return [candidate.system for candidate in self.candidates]

    @cached_property
    def source_texts(self) -> list[str]:
        return [canonical(item.text) for item in self.inputs]

    @cached_property
    def texts(self) -> list[str]:
        return [canonical(candidate.text) for candidate in self.candidates]

    @cached_property
    def characters(self) -> NDArray[np.float64]:
        return np.fromiter(map(len, self.texts), float)

    @cached_property
    def source_words(self) -> Words:
        return Words.from_texts(self.source_texts, self.word_rule)

    @cached_property
    def output_words(self) -> Words:
        return Words.from_texts(self.texts, self.word_rule)

    @cached_property
    def sources(self) -> Tokens:
        return self.source_words.hashed()

    @cached_property
    def lowered_sources(self) -> Tokens:
        return self.source_words.hashed(str.lower)

    @cached_property
    def outputs(self) -> Tokens:
        return self.output_words.hashed()

    def ngram_counts(self, order: int) -> NgramCounts:
        if order not in self._ngram_counts:
            hashes, owner = self.outputs.ngrams(order)
            self._ngram_counts[order] = NgramCounts.count(hashes, owner, self.row)
        return self._ngram_counts[order]

    def sum_by_candidate(self, values: NDArray[Any], ngrams: NgramCounts) -> NDArray[np.float64]:
        """Add up a value for each entry of `ngrams` into one for each candidate, [N]."""
        return np.bincount(ngrams.owner, values, len(self)).astype(float, copy=False)

    def list_mean(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Return for each candidate the mean of `values` [N] over its list."""
        return (np.bincount(self.row, values, len(self.inputs)) / self.sizes)[self.row]

    def best_entries(self, scores: NDArray[np.float64]) -> Indices:
        """Return the first candidate of each list that has the highest of `scores` [N], as [B]."""
        highest = np.maximum.reduceat(scores, self.starts)
        entries = np.flatnonzero(~(scores < highest[self.row]))
        return entries[np.searchsorted(entries, self.starts)]

    def matches(self, outputs: Sequence[str]) -> NDArray[np.bool_]:
        """Say which candidates [N] spell their row's output. A text may be listed twice."""
        wanted = list(map(canonical, outputs))
        pairs = zip(self.texts, self.row.tolist(), strict=True)
        return np.array([text == wanted[row] for text, row in pairs], dtype=bool)

    def find_entries(self, rows: Sequence[int], outputs: Sequence[str]) -> Indices:
        """Return for each output the first candidate of its row that spells it, or -1."""
        keys = list(zip(self.row.tolist(), self.texts, strict=True))
        # Going backwards, the first of two equal keys is written last.
        first = dict(zip(reversed(keys), reversed(range(len(self))), strict=True))
        wanted = zip(rows, map(canonical, outputs), strict=True)
        return np.array([first.get(key, -1) for key in wanted], dtype=np.int64)
