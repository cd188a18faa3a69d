"""Hashed features of candidates: n-grams, word pieces, and source words tied to target words."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cfl.features.lists import Lists
from cfl.features.tokens import Hashes, Indices, Tokens, combine_hashes, hash_token, joined_ranges
from cfl.texts import field_text

SPARSE_SIZE = 1 << 20
PIECE_LENGTH = 4
KIND_BITS = 4
# Source words this far from the diagonal are paired with a target word.
PAIR_WINDOW = 2
# A kind's value sets how freely its weights move under one shared penalty. With equal values the
# reward model is less accurate, and every stored model depends on these.
NGRAM_VALUES = {1: 1.0, 2: 1.0, 3: 0.5}
PAIR_VALUE = 0.5
PIECE_VALUE = 0.3
SOURCE_VALUE = 0.7
SOURCE_ALONE_VALUE = 0.25
NAMED_VALUE = 0.3
# These keep a source word and a word piece apart from an output word that is spelled alike.
SOURCE_SALT, PIECE_SALT = 7, 5

Entries = tuple[Hashes, Indices, float | NDArray[np.float64]]
"""Cells of a matrix: the hash that gives each its column, its row, and its value."""


def word_features(lists: Lists) -> sparse.csr_array:
    """Count each candidate's n-grams, word pairs, pieces and source words, as [N, SPARSE_SIZE]."""
    sources = lists.lowered_sources
    counts = sources.lengths[lists.row]
    places = joined_ranges(sources.starts[lists.row], counts)
    owner = np.repeat(np.arange(len(lists)), counts)
    source_words = combine_hashes(sources.hashes, SOURCE_SALT)[places], owner, SOURCE_VALUE
    entries = [*_ngrams(lists.outputs), *_word_pairs(lists), _word_pieces(lists), source_words]
    return _counts(entries, len(lists))


def source_features(
    lists: Lists, scale: NDArray[np.float64], categories: Sequence[str]
) -> sparse.csr_array:
    """Return [B, SPARSE_SIZE]: each source's words, times its `scale` [B], and its categories."""
    named = [
        (hash_token(f"column {name} {field_text(item.context[name])}"), row)
        for row, item in enumerate(lists.inputs)
        for name in categories
        if item.context.get(name) is not None
    ]
    hashes, owner = np.array(named, dtype=np.uint64).reshape(-1, 2).T
    words = lists.lowered_sources
    values = SOURCE_ALONE_VALUE * scale[words.owner]
    of_words = combine_hashes(words.hashes, SOURCE_SALT), words.owner, values
    return _matrix([of_words, (hashes, owner.astype(np.int64), 1.0)], len(lists.inputs))


def engine_word_features(lists: Lists) -> sparse.csr_array:
    """Return [N, SPARSE_SIZE]: the source's words, each paired with the candidate's engine."""
    words = lists.lowered_sources
    counts = words.lengths[lists.row]
    owner = np.repeat(np.arange(len(lists)), counts)
    by_name = {name: hash_token(f"engine {name}") for name in set(lists.systems)}
    engines = np.fromiter(map(by_name.__getitem__, lists.systems), np.uint64, len(lists))
    source_hashes = words.hashes[joined_ranges(words.starts[lists.row], counts)]
    hashes = combine_hashes(source_hashes, engines[owner])
    return _matrix([(hashes, owner, 1 / np.sqrt(counts[owner], dtype=float))], len(lists))


def named_features(
    lists: Lists, dense_decoder: frozenset[str] | None, categories: Sequence[str]
) -> sparse.csr_array:
    """Return [N, SPARSE_SIZE]: the decoder's rare features, and categories of the log.

    A feature is rare if it is not in `dense_decoder`. With None, the decoder's are all left out.
    """
    names, owners, values = [], [], []
    for entry, row in enumerate(lists.row.tolist()):
        features = lists.candidates[entry].features
        if dense_decoder is not None and not dense_decoder.issuperset(features):
            rare = [name for name in features if name not in dense_decoder]
            names += [f"decoder {name}" for name in rare]
            owners += [entry] * len(rare)
            # Their scale is unknown, so large values are damped.
            values += [np.arcsinh(features[name]) for name in rare]
        for name in categories:
            category = f"column {name} {field_text(lists.inputs[row].context.get(name))}"
            names += [category, f"{category} {lists.texts[entry]}"]
            owners += [entry, entry]
            values += [1.0, 0.5]
    hashes = np.fromiter(map(hash_token, names), np.uint64)
    return _matrix([(hashes, np.array(owners), NAMED_VALUE * np.array(values))], len(lists))


def _ngrams(outputs: Tokens) -> Iterator[Entries]:
    bounded = outputs.with_boundaries()
    for order, value in NGRAM_VALUES.items():
        tokens = outputs if order == 1 else bounded
        hashes, owner = tokens.ngrams(order)
        yield hashes, owner, value


def _word_pairs(lists: Lists) -> Iterator[Entries]:
    sources, outputs = lists.lowered_sources, lists.outputs
    row = lists.row[outputs.owner]
    source_length, source_start = sources.lengths[row], sources.starts[row]
    diagonal = (2 * outputs.positions + 1) * source_length // (2 * outputs.lengths[outputs.owner])
    for offset in range(-PAIR_WINDOW, PAIR_WINDOW + 1):
        position = diagonal + offset
        inside = (position >= 0) & (position < source_length)
        source_hashes = sources.hashes[(source_start + position)[inside]]
        hashes = combine_hashes(outputs.hashes[inside], source_hashes)
        yield hashes, outputs.owner[inside], PAIR_VALUE


def _word_pieces(lists: Lists) -> Entries:
    """Character 4-grams let the forms of a word share evidence."""
    words = lists.output_words
    pieces = Tokens.from_words([_pieces_of_word(f"<{word}>") for word in words.vocabulary])
    counts = pieces.lengths[words.codes]
    places = joined_ranges(pieces.starts[words.codes], counts)
    hashes = combine_hashes(pieces.hashes, PIECE_SALT)[places]
    return hashes, np.repeat(words.owner, counts), PIECE_VALUE


@lru_cache(maxsize=1 << 16)
def _pieces_of_word(word: str) -> list[str]:
    starts = range(max(1, len(word) - PIECE_LENGTH + 1))
    return [word[start : start + PIECE_LENGTH] for start in starts]


def _counts(entries: Sequence[Entries], rows: int) -> sparse.csr_array:
    """As `_matrix`, where each kind has one value. One sort of plain numbers then orders it all."""
    keys, start = np.empty(sum(len(owner) for _, owner, _ in entries), np.int64), 0
    for kind, (hashes, owner, _) in enumerate(entries):
        part = keys[start : start + len(owner)]
        np.bitwise_and(hashes.view(np.int64), SPARSE_SIZE - 1, out=part)
        part += owner * SPARSE_SIZE
        part <<= KIND_BITS
        part += kind
        start += len(owner)
    keys.sort()
    kinds = keys.astype(np.uint8) & (2**KIND_BITS - 1)
    values = np.array([value for _, _, value in entries], np.float32)[kinds]
    keys >>= KIND_BITS
    row_starts = np.searchsorted(keys, np.arange(rows + 1) * SPARSE_SIZE).astype(np.int32)
    columns = keys.astype(np.int32) & (SPARSE_SIZE - 1)
    matrix = sparse.csr_array((values, columns, row_starts), shape=(rows, SPARSE_SIZE))
    matrix.has_sorted_indices = True
    matrix.sum_duplicates()
    return matrix


def _matrix(entries: Sequence[Entries], rows: int) -> sparse.csr_array:
    mask = np.uint64(SPARSE_SIZE - 1)
    columns = np.concatenate([(hashes & mask).astype(np.int32) for hashes, _, _ in entries])
    owners = np.concatenate([owner.astype(np.int32) for _, owner, _ in entries])
    values = np.concatenate([np.full(len(owner), value, np.float32) for _, owner, value in entries])
    return sparse.csr_array((values, (owners, columns)), shape=(rows, SPARSE_SIZE))
