"""A text as its words and the gaps before them, so that edits keep its spacing."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from cfl.texts import canonical
from cfl.words import split_words, word_places

# An edit that took "don't" or "l'article" apart would leave half a word.
INNER_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
PAIRS = ('""', "“”", "„“", "„”", "””", "«»", "»«", "「」", "()", "（）", "[]")
PAIRED_MARK = re.compile(f"[{re.escape(''.join(PAIRS))}]")


class Word(NamedTuple):
    gap: str
    text: str


Sentence = list[Word]


def sentence_of(text: str) -> Sentence:
    """Split a text, less its outer white space."""
    words, previous_end = [], None
    for start, end in word_places(INNER_APOSTROPHE.sub("_", text)):
        gap = "" if previous_end is None else text[previous_end:start]
        words.append(Word(gap, canonical(text[start:end])))
        previous_end = end
    return words


def texts_of(sentence: Sequence[Word]) -> list[str]:
    return [word.text for word in sentence]


def plain_words(text: str) -> list[str]:
    """Give the texts of `sentence_of`, more quickly."""
    if "'" in text or "’" in text:
        return texts_of(sentence_of(text))
    return split_words(canonical(text))


def joined(sentence: Sequence[Word], like: str = "") -> str:
    """Make a text of the words, with the outer white space of the text `like`."""
    inner = "".join(word.gap + word.text for word in sentence).strip()
    before, _, after = like.partition(like.strip()) if like.strip() else ("", "", "")
    return before + inner + after


def has_paired_marks(text: str) -> bool:
    """Say whether every quotation mark and bracket has its partner."""
    opened = ""
    for mark in PAIRED_MARK.findall(text):
        opened = opened[:-1] if opened[-1:] + mark in PAIRS else opened + mark
    return not opened


def distance(text: str, other: str) -> int:
    """Count the words and punctuation marks to change, add or remove."""
    return Levenshtein.distance(split_words(canonical(text)), split_words(canonical(other)))
