"""The one rule for when two texts are the same, which never changes a stored text; and lists."""

import re
import unicodedata
from collections.abc import Sequence
from functools import partial

ODD_SPACE = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
# Composing a run of accents takes the square of its length, so in a long text such runs are cut.
MANY_MARKS, LONG_TEXT = re.compile(r"([^\w\s]{32})"), 2000
_NFC = partial(unicodedata.normalize, "NFC")


def canonical(text: str) -> str:
    """Without outer white space, in composed Unicode, and with one kind of space and line end."""
    if not text.isascii():
        text = ODD_SPACE.sub(" ", text)
        text = "".join(map(_NFC, MANY_MARKS.split(text))) if len(text) > LONG_TEXT else _NFC(text)
    return text.strip().replace("\r\n", "\n")


def in_words(names: Sequence[str], conjunction: str = "and") -> str:
    """As a sentence lists them: a, b and c."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"
