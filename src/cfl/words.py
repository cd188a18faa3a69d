"""The one rule for where a text's words are. Features, edits, marks and the report all use it."""

import re
from typing import Any

import regex

# Letters and digits keep their vowel signs, accents and joiners, as in Unicode's UAX 29.
_LETTER = r"\p{WB=ALetter}\p{WB=Hebrew_Letter}\p{WB=Numeric}\p{Connector_Punctuation}"
_ATTACHED = r"\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}"
_KATAKANA = r"\p{WB=Katakana}"
# Python splits at the four separators too, and Thai and Khmer put U+200B between words.
_SPACE = r"\s\x1c-\x1f\u200b"
_FIRST_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"

# A model stores the number of the rule that it was trained with. One that stores none has rule 1.
FIRST_RULE, CURRENT_RULE = 1, 2
RULES: dict[int, Any] = {
    1: re.compile(rf"[{_FIRST_UNSPACED}]|[^\W{_FIRST_UNSPACED}]+|\S"),
    # Anything else counts as a word for each character that a reader sees: punctuation, emoji, and
    # scripts without spaces, where a dictionary would change a saved model with each new edition.
    2: regex.compile(
        rf"[{_LETTER}][{_LETTER}{_ATTACHED}]*|{_KATAKANA}[{_KATAKANA}{_ATTACHED}]*"
        rf"|(?![{_SPACE}])\X"
    ),
}


def split_words(text: str, rule: int = CURRENT_RULE) -> list[str]:
    """Give a text's words and punctuation marks."""
    if rule == FIRST_RULE:
        return RULES[rule].findall(text)
    # Or it would hand Python's lock to another thread for every word.
    return RULES[rule].findall(text, concurrent=False)


def word_places(text: str, rule: int = CURRENT_RULE) -> list[tuple[int, int]]:
    """Give the start and the end of each of a text's words and punctuation marks."""
    return [match.span() for match in RULES[rule].finditer(text)]
