"""The candidates of many inputs, laid end to end."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfl.features.grams import Grams
from cfl.features.tokens import Indices, Tokens
from cfl.features.words import Words
from cfl.records import Input
from cfl.texts import canonical


class Lists:
    """Candidate i is entry `rank[i]` of the list of input `row[i]`."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = inputs
        self.candidates = [candidate for item in inputs for candidate in item.candidates]
        self.sizes: Indices = np.array([len(item.candidates) for item in inputs], dtype=np.int64)
        self.starts: Indices = np.cumsum(self.sizes) - self.sizes
        self.row: Indices = np.repeat(np.arange(len(inputs)), self.sizes)
        self.rank: Indices = np.arange(len(self.row)) - self.starts[self.row]
        self._grams: dict[int, Grams] = {}

    def __len__(self) -> int:
        return len(self.candidates)

    @cached_property
    def scores(self) -> NDArray[np.float64]:
        return np.array([candidate.score for candidate in self.candidates], dtype=np.float64)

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
        return Words.of(self.source_texts)

    @cached_property
    def output_words(self) -> Words:
        return Words.of(self.texts)

    @cached_property
    def sources(self) -> Tokens:
        return self.source_words.hashed()

    @cached_property
    def lowered_sources(self) -> Tokens:
        return self.source_words.hashed(str.lower)

    @cached_property
    def outputs(self) -> Tokens:
        return self.output_words.hashed()

    def grams(self, order: int) -> Grams:
        if order not in self._grams:
            self._grams[order] = Grams.of(*self.outputs.ngrams(order), self.row)
        return self._grams[order]

    def total(self, values: NDArray[Any], grams: Grams) -> NDArray[np.float64]:
        """For each candidate, the sum of the values of its n-grams."""
        return np.bincount(grams.owner, values, len(self)).astype(float, copy=False)

    def list_mean(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """For each candidate, the mean of `values` over its list."""
        return (np.bincount(self.row, values, len(self.inputs)) / self.sizes)[self.row]

    def best_entries(self, scores: NDArray[np.float64]) -> Indices:
        """[N] to [B]: the first entry of each list that has its highest score."""
        return np.lexsort((-scores, self.row))[self.starts]

    def matches(self, outputs: Sequence[str]) -> NDArray[np.bool_]:
        """Which candidates spell their row's output; a text may be listed twice."""
        wanted, pairs = (
            list(map(canonical, outputs)),
            zip(self.texts, self.row.tolist(), strict=True),
        )
        return np.array([text == wanted[row] for text, row in pairs], dtype=bool)

    def entries_of(self, rows: Sequence[int], outputs: Sequence[str]) -> Indices:
        """Where each output first stands in the list of its row, or -1."""
        keys = zip(reversed(self.row.tolist()), reversed(self.texts), strict=True)
        first = dict(zip(keys, reversed(range(len(self))), strict=True))
        wanted = zip(rows, map(canonical, outputs), strict=True)
        return np.array([first.get(key, -1) for key in wanted], dtype=np.int64)
