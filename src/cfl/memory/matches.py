"""Whole corrections of the same source or a near one, repaired to fit a new request."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import fuzz
from rapidfuzz.distance import Indel, Levenshtein

from cfl.memory.entries import APPROVED, Entry
from cfl.memory.sentences import Sentence, Word, joined, plain_words, sentence_of, texts_of

MAX_PROPOSALS = 5
SAME_LANGUAGE = 0.5
# A source that differs only in numbers and names is nearly as good as the same one.
REPAIRED_SIMILARITY = 0.95
FEATURES = (
    *("similarity", "below_nearest", "agreement", "support", "left_alone"),
    *("share_changed", "age", "length", "size"),
)


@dataclass(frozen=True)
class Match:
    """A remembered entry, with the likeness of its source to the request's, in [0, 1]."""

    entry: Entry
    similarity: float
    age: int


@dataclass(frozen=True)
class Corrections:
    """P texts that could take the place of one output."""

    texts: list[str]
    sizes: NDArray[np.float64]
    features: NDArray[np.float64]
    """[P, FEATURES]."""


def likeness(words: Sequence[str], others: Sequence[str]) -> float:
    """Compare two sources, half by their words and half by their letters."""
    by_words = Levenshtein.normalized_similarity(
        [w.lower() for w in words], [w.lower() for w in others]
    )
    return by_words / 2 + fuzz.ratio(" ".join(words), " ".join(others)) / 200


def corrections_for(
    source: str, output: str, matches: Sequence[Match], is_same_language: bool
) -> Corrections | None:
    """Repair each match's correction, and weigh it by how far the other matches agree with it.

    `is_same_language` says that the request named the matches' target language.
    """
    source_words, sentence = plain_words(source), sentence_of(output)
    repairs: dict[tuple[str, str, str], tuple[Sentence, bool]] = {}
    repaired = []
    for match in matches:
        key = match.entry.source, match.entry.output, match.entry.correction
        if key not in repairs:
            repairs[key] = repair(source_words, sentence, match.entry, is_same_language)
        fitted, is_whole = repairs[key]
        similarity = max(match.similarity, REPAIRED_SIMILARITY if is_whole else 0)
        repaired.append((replace(match, similarity=similarity), fitted))
    repaired.sort(key=lambda pair: (-pair[0].similarity, pair[0].age))
    matches, sentences = [match for match, _ in repaired], [fitted for _, fitted in repaired]
    words, targets = texts_of(sentence), list(map(texts_of, sentences))
    before = np.array([Levenshtein.distance(words, target) for target in targets])
    weights = np.exp([8 * (match.similarity - 1) for match in matches])
    left_alone = [
        m.entry.kind != APPROVED and m.entry.output == m.entry.correction for m in matches
    ]
    texts: list[str] = []
    sizes, rows = [], []
    for match, proposal, target, size in zip(matches, sentences, targets, before, strict=True):
        text = joined(proposal, like=output)
        if (
            not target
            or text in (joined(sentence, like=output), *texts)
            or len(texts) == MAX_PROPOSALS
        ):
            continue
        if size:
            gains = (before - [Levenshtein.distance(target, other) for other in targets]) / size
        else:
            # The editor changed only the spacing.
            gains = np.array([1 if other == proposal else -1 for other in sentences])
        texts.append(text)
        sizes.append(max(size, 0.5))
        rows.append(
            [
                4 * match.similarity,
                4 * (matches[0].similarity - match.similarity),
                2 * weights @ gains / (weights.sum() + 0.3),
                math.log(weights.sum() + 0.1),
                weights @ left_alone / weights.sum(),
                min(size / max(len(words), 1), 1.5),
                math.log(min(match.age, 3000) + 10),
                math.log(len(words) + 1),
                math.log(max(size, 1)),
            ]
        )
    return Corrections(texts, np.array(sizes), np.array(rows)) if texts else None


def repair(
    source: Sequence[str], output: Sentence, entry: Entry, is_same_language: bool
) -> tuple[Sentence, bool]:
    """Fit an entry's correction to another source, whose output is given.

    Numbers and names that differ between the sources are exchanged. For any other difference, the
    editor's changes are merged into the new output. Also say whether there was none.
    """
    old_output, correction = sentence_of(entry.output), sentence_of(entry.correction)
    old_source, words = plain_words(entry.source), texts_of(output)
    is_repaired = True
    for change in Levenshtein.opcodes(old_source, source):
        if change.tag != "equal":
            old = old_source[change.src_start : change.src_end]
            new = _copied(source[change.dest_start : change.dest_end], output)
            if old and new and _exchange(correction, old, new):
                _exchange(old_output, old, new)
            else:
                is_repaired = False
    # Where nobody has said, only the engine's output shows that the two are in one language.
    if entry.kind == APPROVED:
        is_same_language |= likeness(texts_of(correction), words) >= SAME_LANGUAGE
    if is_repaired and (is_same_language or texts_of(old_output) == words):
        return correction, True
    return _merged(old_output, correction, output), is_repaired


def _copied(words: Sequence[str], output: Sentence) -> Sentence:
    """Give these words of the source as the output has them, or nothing if it translated them."""
    start = _only_place(list(words), output)
    return [] if start is None else output[start : start + len(words)]


def _exchange(sentence: Sentence, old: list[str], new: Sentence) -> bool:
    start = _only_place(old, sentence)
    if start is not None:
        sentence[start : start + len(old)] = [Word(sentence[start].gap, new[0].text), *new[1:]]
    return start is not None


def _only_place(words: list[str], sentence: Sentence) -> int | None:
    texts = texts_of(sentence)
    places = [k for k in range(len(texts)) if words and texts[k : k + len(words)] == words]
    return places[0] if len(places) == 1 else None


def _merged(base: Sentence, correction: Sentence, output: Sentence) -> Sentence:
    """Merge two changed versions of `base`. Where both changed it, the engine's new output wins."""
    in_correction, in_output = _aligned(base, correction), _aligned(base, output)
    anchors = [(k, in_correction[k], in_output[k]) for k in in_correction if k in in_output]
    merged: Sentence = []
    start = corrected_start = output_start = 0
    for end, corrected_end, output_end in [*anchors, (len(base), len(correction), len(output))]:
        # Each stretch ends with its anchor, whose gap may have changed too.
        stretch = output[output_start : output_end + 1]
        if stretch == base[start : end + 1]:
            stretch = correction[corrected_start : corrected_end + 1]
        merged += stretch
        start, corrected_start, output_start = end + 1, corrected_end + 1, output_end + 1
    return merged


def _aligned(sentence: Sentence, other: Sentence) -> dict[int, int]:
    blocks = Indel.opcodes(texts_of(sentence), texts_of(other)).as_matching_blocks()
    return {block.a + k: block.b + k for block in blocks for k in range(block.size)}
