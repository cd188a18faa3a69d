"""Named, real-valued features of candidates."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cfl.features.grams import Grams
from cfl.features.lists import Lists
from cfl.texts import field_number

Columns = dict[str, NDArray[np.float64]]
DECODER_PREFIX = "decoder:"
COLUMN_PREFIX = "column:"
FAULTS = ("untranslated_words", "repeated_words", "dropped_names")
PLACES = ("first", "place")


def text_features(lists: Lists) -> Columns:
    """What the source and the output say by themselves."""
    outputs, row = lists.outputs, lists.row
    words, source_words = outputs.lengths.astype(float), lists.sources.lengths[row].astype(float)
    characters = lists.characters
    source_characters = np.array(list(map(len, lists.source_texts)), dtype=float)[row]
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
        grams, count = lists.grams(order), np.maximum(words - order + 1, 1)
        copied = grams.times * grams.among(*lists.sources.ngrams(order))
        columns[f"copied_{order}grams"] = lists.total(copied, grams) / count
        columns[f"repeated_{order}grams"] = lists.total(grams.times - 1, grams) / count
    return columns | dict(zip(FAULTS, _faults(lists), strict=True))


def _faults(lists: Lists) -> list[NDArray[np.float64]]:
    """Counts of what raters notice at once, in the order of FAULTS."""
    sources, outputs, written = lists.sources, lists.outputs, lists.grams(1)
    # Plain words should not reach the output, and names and numbers should.
    is_plain = lists.source_words.each(lambda word: len(word) > 2 and word.islower())
    is_name = lists.source_words.each(lambda word: word[0].isupper() or word[0].isdigit())
    is_name &= sources.positions > 0
    is_long = lists.output_words.each(lambda word: len(word) > 3)
    hashes, rows = sources.ngrams(1)
    plain, names = (written.among(hashes[some], rows[some]) for some in (is_plain, is_name))
    wanted = Grams.of(hashes[is_name], rows[is_name], np.arange(len(lists.inputs))).owner
    long_words = Grams.of(outputs.hashes[is_long], outputs.owner[is_long], lists.row)
    return [
        lists.total(plain, written),
        lists.total(long_words.times - 1, long_words),
        np.bincount(wanted, minlength=len(lists.inputs))[lists.row] - lists.total(names, written),
    ]


def list_features(lists: Lists) -> Columns:
    """How a candidate stands among the others of its list."""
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
        grams = lists.grams(order)
        covered = lists.total(grams.holders, grams) / lists.sizes[row]
        distinct = np.bincount(grams.owner, minlength=len(lists))
        columns[f"agreement_{order}grams"] = covered / np.maximum(distinct, 1)
        if order <= 2:
            columns[f"coverage_{order}grams"] = covered / np.maximum(lists.list_mean(covered), 1e-9)
    return columns


def place_features(lists: Lists) -> Columns:
    return dict(zip(PLACES, (1.0 * (lists.rank == 0), np.log1p(lists.rank)), strict=True))


def order_is_news(lists: Lists) -> bool:
    """Whether a candidate's place says something that its score and its engine do not."""
    first_engines = {item.candidates[0].system for item in lists.inputs}
    if len(first_engines) == 1 and None not in first_engines:
        return False
    seconds = np.flatnonzero(lists.rank == 1)
    return bool(2 * (lists.scores[seconds - 1] > lists.scores[seconds]).sum() < len(seconds))


def decoder_features(lists: Lists, names: Sequence[str]) -> Columns:
    """The decoder's own features. Decoders leave out those that are zero."""
    return {
        DECODER_PREFIX + name: np.array([c.features.get(name, 0.0) for c in lists.candidates])
        for name in names
    }


def column_features(lists: Lists, names: Sequence[str]) -> Columns:
    """Numeric columns of the log; NaN where a row has no number."""

    def values(name: str) -> list[float | None]:
        return [field_number(item.context.get(name)) for item in lists.inputs]

    return {COLUMN_PREFIX + name: np.array(values(name), dtype=float)[lists.row] for name in names}
