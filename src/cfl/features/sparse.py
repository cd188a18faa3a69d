"""Hashed features of candidates: n-grams, word pieces, and source words tied to target words."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cfl.features.lists import Lists
from cfl.features.tokens import Hashes, Indices, Tokens, combine, hash_token, runs
from cfl.texts import field_text

SPARSE_SIZE = 1 << 20
PIECE_LENGTH = 4
# Source words this far from the diagonal are paired with a target word.
PAIR_WINDOW = 2
# A kind's value sets how freely its weights move under one shared penalty.
NGRAM_VALUES = {1: 1.0, 2: 1.0, 3: 0.5}
PAIR_VALUE = 0.5
PIECE_VALUE = 0.3
SOURCE_VALUE = 0.7
SOURCE_ALONE_VALUE = 0.25

Entries = tuple[Hashes, Indices, float | NDArray[np.float64]]


def word_features(lists: Lists) -> sparse.csr_array:
    """Counts of the features of the text, one row a candidate."""
    entries = [*_ngrams(lists.outputs), *_pairs(lists, lists.lowered_sources), _pieces(lists)]
    return _matrix(entries, len(lists)) + _source_words(lists, SOURCE_VALUE)[lists.row]


def source_features(
    lists: Lists, scale: NDArray[np.float64], categories: Sequence[str]
) -> sparse.csr_array:
    """One row an input: its words, which count by its `scale`, and its values of the categories."""
    named = [
        (hash_token(f"column {name} {field_text(item.context[name])}"), row)
        for row, item in enumerate(lists.inputs)
        for name in categories
        if item.context.get(name) is not None
    ]
    hashes, owner = np.array(named, dtype=np.uint64).reshape(-1, 2).T
    words = _source_words(lists, SOURCE_ALONE_VALUE * scale[lists.lowered_sources.owner])
    return words + _matrix([(hashes, owner.astype(np.int64), 1.0)], len(lists.inputs))


def engine_word_features(lists: Lists) -> sparse.csr_array:
    """The source's words, each paired with the candidate's engine."""
    words = lists.lowered_sources
    counts = words.lengths[lists.row]
    owner = np.repeat(np.arange(len(lists)), counts)
    engines = np.array([hash_token(f"engine {c.system}") for c in lists.candidates], np.uint64)
    hashes = combine(words.hashes[runs(words.starts[lists.row], counts)], engines[owner])
    return _matrix([(hashes, owner, 1 / np.sqrt(counts[owner], dtype=float))], len(lists))


def _source_words(lists: Lists, value: float | NDArray[np.float64]) -> sparse.csr_array:
    words = lists.lowered_sources
    return _matrix([(combine(words.hashes, 7), words.owner, value)], len(lists.inputs))


def named_features(
    lists: Lists, dense_decoder: frozenset[str] | None, categories: Sequence[str]
) -> sparse.csr_array:
    """The decoder's features that are not dense (None: no decoder), and categories of the log."""
    named: list[tuple[str, int, float]] = []
    for index, (candidate, row) in enumerate(
        zip(lists.candidates, lists.row.tolist(), strict=True)
    ):
        if dense_decoder is not None and not dense_decoder.issuperset(candidate.features):
            rare = (item for item in candidate.features.items() if item[0] not in dense_decoder)
            # Their scale is unknown, so large values are damped.
            named += [(f"decoder {name}", index, np.arcsinh(value)) for name, value in rare]
        for name in categories:
            category = f"column {name} {field_text(lists.inputs[row].context.get(name))}"
            named += [(category, index, 1.0), (f"{category} {lists.texts[index]}", index, 0.5)]
    hashes = np.array([hash_token(name) for name, _, _ in named], dtype=np.uint64)
    owner = np.array([index for _, index, _ in named], dtype=np.int64)
    return _matrix([(hashes, owner, np.array([value for *_, value in named]))], len(lists))


def without_empty_columns(matrix: sparse.csr_array) -> tuple[sparse.csr_array, NDArray[np.int32]]:
    """Also returns the numbers that the remaining columns had."""
    numbers = np.zeros(matrix.shape[1], dtype=np.int32)
    numbers[matrix.indices] = 1
    used = np.flatnonzero(numbers).astype(np.int32)
    numbers[used] = np.arange(len(used))
    arrays = matrix.data, numbers.take(matrix.indices), matrix.indptr
    return sparse.csr_array(arrays, (matrix.shape[0], len(used))), used


def _ngrams(outputs: Tokens) -> Iterator[Entries]:
    bounded = outputs.with_boundaries()
    for order, value in NGRAM_VALUES.items():
        yield *(outputs if order == 1 else bounded).ngrams(order), value


def _pairs(lists: Lists, sources: Tokens) -> Iterator[Entries]:
    outputs = lists.outputs
    row = lists.row[outputs.owner]
    source_length, source_start = sources.lengths[row], sources.starts[row]
    diagonal = (2 * outputs.positions + 1) * source_length // (2 * outputs.lengths[outputs.owner])
    for offset in range(-PAIR_WINDOW, PAIR_WINDOW + 1):
        position = diagonal + offset
        inside = (position >= 0) & (position < source_length)
        partners = sources.hashes[(source_start + position)[inside]]
        yield combine(outputs.hashes[inside], partners), outputs.owner[inside], PAIR_VALUE


def _pieces(lists: Lists) -> Entries:
    """Character 4-grams let the forms of a word share evidence."""
    vocabulary, word = lists.output_words.vocabulary, lists.output_words.codes
    pieces = Tokens.of(
        [
            [f"<{w}>"[i : i + PIECE_LENGTH] for i in range(max(1, len(w) + 3 - PIECE_LENGTH))]
            for w in vocabulary
        ]
    )
    counts = pieces.lengths[word]
    hashes = combine(pieces.hashes, 5)[runs(pieces.starts[word], counts)]
    return hashes, np.repeat(lists.outputs.owner, counts), PIECE_VALUE


def _matrix(entries: Sequence[Entries], rows: int) -> sparse.csr_array:
    columns = np.concatenate(
        [(h & np.uint64(SPARSE_SIZE - 1)).astype(np.int32) for h, *_ in entries]
    )
    owners = np.concatenate([owner.astype(np.int32) for _, owner, _ in entries])
    values = np.concatenate([np.full(len(owner), v, np.float32) for _, owner, v in entries])
    return sparse.csr_array((values, (owners, columns)), shape=(rows, SPARSE_SIZE))
