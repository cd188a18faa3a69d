"""Named, real-valued features of candidates."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cfl.features.lists import Lists
from cfl.features.ngrams import NgramCounts
from cfl.texts import field_number

Columns = dict[str, NDArray[np.float64]]
DECODER_PREFIX = "decoder:"
COLUMN_PREFIX = "column:"
FAULTS = ("untranslated_words", "repeated_words", "dropped_names")
PLACES = ("first", "place")


def text_features(lists: Lists) -> Columns:
    """Return the features [N] of a source and one output alone: lengths, copies and faults."""
    words = lists.outputs.lengths.astype(float)
    source_words = lists.sources.lengths[lists.row].astype(float)
    characters = lists.characters
    source_characters = np.array(list(map(len, lists.source_texts)), dtype=float)[lists.row]
    word_ratio = np.log((words + 1) / (source_words + 1))
    character_ratio = np.log((characters + 1) / (source_characters + 1))
    columns = {
        "words": words,
        "characters": characters,
        "source_words": source_words,
        "source_length": np.log1p(source_characters),
        "word_length": characters / np.maximum(words, 1),
        "word_ratio": word_ratio,
        "word_mismatch": np.abs(word_ratio),
        "character_ratio": character_ratio,
        "character_mismatch": np.abs(character_ratio),
    }
    for order in (1, 2):
        ngrams = lists.ngram_counts(order)
        total = np.maximum(words - order + 1, 1)
        copied = ngrams.counts * ngrams.is_among(*lists.sources.ngrams(order))
        repeated = ngrams.counts - 1
        columns[f"copied_{order}grams"] = lists.sum_by_candidate(copied, ngrams) / total
        columns[f"repeated_{order}grams"] = lists.sum_by_candidate(repeated, ngrams) / total
    return columns | _fault_counts(lists)


def _fault_counts(lists: Lists) -> Columns:
    """Count what raters notice at once. Plain words should be translated, and names copied."""
    outputs, unigrams = lists.outputs, lists.ngram_counts(1)
    hashes, rows = lists.sources.ngrams(1)

    is_plain = lists.source_words.apply(lambda word: len(word) > 2 and word.islower())
    is_untranslated = unigrams.is_among(hashes[is_plain], rows[is_plain])

    is_long = lists.output_words.apply(lambda word: len(word) > 3)
    long_words = NgramCounts.count(outputs.hashes[is_long], outputs.owner[is_long], lists.row)

    is_name = lists.source_words.apply(lambda word: word[0].isupper() or word[0].isdigit())
    is_name &= lists.sources.positions > 0
    names = NgramCounts.count(hashes[is_name], rows[is_name], np.arange(len(lists.inputs)))
    source_names = np.bincount(names.owner, minlength=len(lists.inputs))[lists.row]
    is_copied_name = unigrams.is_among(hashes[is_name], rows[is_name])
    return {
        "untranslated_words": lists.sum_by_candidate(is_untranslated, unigrams),
        "repeated_words": lists.sum_by_candidate(long_words.counts - 1, long_words),
        "dropped_names": source_names - lists.sum_by_candidate(is_copied_name, unigrams),
    }


def list_features(lists: Lists) -> Columns:
    """Return the features [N] that compare a candidate with the others of its list."""
    outputs, row, scores = lists.outputs, lists.row, lists.scores
    log_words = np.log1p(outputs.lengths)
    log_characters = np.log1p(lists.characters)
    columns = {
        "score": scores,
        "score_below_first": scores - scores[lists.starts[row]],
        "score_above_mean": scores - lists.list_mean(scores),
        "words_above_mean": log_words - lists.list_mean(log_words),
        "characters_above_mean": log_characters - lists.list_mean(log_characters),
    }
    for order in (1, 2, 3, 4):
        ngrams = lists.ngram_counts(order)
        covered = lists.sum_by_candidate(ngrams.candidates_containing, ngrams) / lists.sizes[row]
        distinct = np.bincount(ngrams.owner, minlength=len(lists))
        columns[f"agreement_{order}grams"] = covered / np.maximum(distinct, 1)
        if order <= 2:
            columns[f"coverage_{order}grams"] = covered / np.maximum(lists.list_mean(covered), 1e-9)
    return columns


def place_features(lists: Lists) -> Columns:
    return {"first": (lists.rank == 0).astype(float), "place": np.log1p(lists.rank)}


def order_is_informative(lists: Lists) -> bool:
    """Say whether a candidate's place tells something that its score and its engine do not."""
    first_engines = {item.candidates[0].system for item in lists.inputs}
    if len(first_engines) == 1 and None not in first_engines:
        return False
    seconds = np.flatnonzero(lists.rank == 1)
    follows_score = lists.scores[seconds - 1] > lists.scores[seconds]
    return bool(follows_score.sum() < len(seconds) / 2)


def decoder_features(lists: Lists, names: Sequence[str]) -> Columns:
    """Return these features [N] of the decoder. One that a candidate lacks is zero."""
    return {
        DECODER_PREFIX + name: np.array([c.features.get(name, 0.0) for c in lists.candidates])
        for name in names
    }


def column_features(lists: Lists, names: Sequence[str]) -> Columns:
    """Return these numeric columns of the log as features [N], with NaN where a row has none."""
    columns = {}
    for name in names:
        numbers = [field_number(item.context.get(name)) for item in lists.inputs]
        columns[COLUMN_PREFIX + name] = np.array(numbers, dtype=float)[lists.row]
    return columns
