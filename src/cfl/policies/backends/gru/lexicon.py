"""Each source word's likeliest translation, for replacing unknown words."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.records import Location
from cfl.storage.text_files import iter_lines
from cfl.words import split_words

Lexicon = dict[str, str]
ITERATIONS = 5
DIAGONAL_TENSION = 4.0
# A target word that no source word explains better than this is left unaligned.
NULL_WEIGHT = 1e-3
# Alignment holds every (source word, target word) pair of a sentence in memory.
MAX_WORD_PAIRS = 30_000_000
MAX_SENTENCE_WORDS = 100
LINK = re.compile(r"(\d{1,9})-(\d{1,9})")


def learn_lexicon(sources: Sequence[str], targets: Sequence[str]) -> Lexicon:
    """Align parallel texts by IBM Model 1 with a preference for the diagonal, trained by EM."""
    numbers: dict[str, int] = {}

    def numbered(text: str) -> NDArray[np.int64]:
        return np.array([numbers.setdefault(word, len(numbers)) for word in split_words(text)])

    # A key has the source word's number in its upper 32 bits, and the target word's below.
    keys, priors, source_lengths = [], [], []
    room = MAX_WORD_PAIRS
    for source, target in zip(sources, targets, strict=True):
        x, y = numbered(source), numbered(target)
        if not (0 < len(x) <= MAX_SENTENCE_WORDS and 0 < len(y) <= MAX_SENTENCE_WORDS):
            continue
        room -= len(x) * len(y)
        if room < 0:
            break
        keys.append(np.add.outer(y, x << 32).ravel())
        distance = np.subtract.outer(_relative_positions(len(y)), _relative_positions(len(x)))
        priors.append(np.exp(-DIAGONAL_TENSION * np.abs(distance), dtype=np.float32).ravel())
        source_lengths += [len(x)] * len(y)
    if not keys:
        return {}
    pairs, entry = np.unique(np.concatenate(keys), return_inverse=True)
    prior = np.concatenate(priors)
    target_token = np.repeat(np.arange(len(source_lengths)), source_lengths)
    source_word = pairs >> 32
    probability = np.ones(len(pairs))
    for _ in range(ITERATIONS):
        weight = probability[entry] * prior
        totals = np.bincount(target_token, weight) + NULL_WEIGHT
        counts = np.bincount(entry, weight / totals[target_token])
        probability = counts / np.bincount(source_word, counts)[source_word]
    words = list(numbers)
    likeliest_last = pairs[np.argsort(probability, kind="stable")].tolist()
    return {words[pair >> 32]: words[pair & 0xFFFFFFFF] for pair in likeliest_last}


def _relative_positions(length: int) -> NDArray[np.float64]:
    return (np.arange(length) + 0.5) / length


def read_lexicon(path: Location, sources: Sequence[str], targets: Sequence[str]) -> Lexicon:
    """From word links such as `0-0 1-2`, a line for each pair, or from a table of word pairs."""
    lines = list(iter_lines(path))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise CflError(f"{path} is empty.")
    scored: Iterable[tuple[tuple[str, str], float]]
    if all(map(LINK.fullmatch, filled[0][1].split())):
        scored = _count_links(path, lines, sources, targets).items()
    else:
        scored = [_entry(path, number, line) for number, line in filled]
    return {source: target for (source, target), _ in sorted(scored, key=lambda entry: entry[1])}


def _entry(path: Location, number: int, line: str) -> tuple[tuple[str, str], float]:
    try:
        source, target, *score = line.split()
        (value,) = map(float, score or ["0"])
    except ValueError:
        raise CflError(
            f"{path}, line {number}: expected SOURCE TARGET and perhaps a score."
        ) from None
    return (source, target), value


def _count_links(
    path: Location, lines: Sequence[str], sources: Sequence[str], targets: Sequence[str]
) -> Counter[tuple[str, str]]:
    if len(lines) != len(sources):
        raise CflError(f"{path} has {len(lines):,} lines of links, for {len(sources):,} sources.")
    counts: Counter[tuple[str, str]] = Counter()
    for number, (line, source, target) in enumerate(zip(lines, sources, targets, strict=True), 1):
        x, y = source.split(), target.split()
        matches = list(map(LINK.fullmatch, line.split()))
        links = [(int(match[1]), int(match[2])) for match in matches if match]
        if not all(matches) or any(i >= len(x) or j >= len(y) for i, j in links):
            raise CflError(
                f"{path}, line {number}: expected links from {len(x)} source words to {len(y)} "
                "reference words, counted from 0. Align these very files, source first."
            )
        counts.update((_bare(x[i]), _bare(y[j])) for i, j in links)
    return counts


def _bare(word: str) -> str:
    """An aligner splits at spaces only, which leaves punctuation on the words."""
    return max(split_words(word), key=len, default="")
