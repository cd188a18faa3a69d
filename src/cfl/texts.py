"""When two texts are the same, how a kept value reads as a text or a number, and lists."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import partial
from numbers import Real

ODD_SPACE = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
# Composing a run of accents takes the square of its length, so in a long text such runs are cut.
MANY_MARKS = re.compile(r"([^\w\s]{32})")
LONG_TEXT = 2000
# As JSON writes a number. A code such as 007 would lose something as one.
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII)
# A float holds no larger whole number exactly.
EXACT = 2**53
# The full-width, Arabic and Persian forms of digits and their signs, and the true minus.
PLAIN_DIGITS = str.maketrans(
    "０１２３４５６７８９٠١٢٣٤٥٦٧٨٩۰۱۲۳۴۵۶۷۸۹．٫，＋－−％٪", "0123456789" * 3 + "..,+--%%"
)
_NFC = partial(unicodedata.normalize, "NFC")


def canonical(text: str) -> str:
    """Without outer white space, in composed Unicode, and with one kind of space and line end."""
    if not text.isascii():
        # A printable text has no space but the plain one.
        if not text.isprintable():
            text = ODD_SPACE.sub(" ", text)
        if len(text) > LONG_TEXT:
            text = "".join(map(_NFC, MANY_MARKS.split(text)))
        else:
            text = _NFC(text)
    return text.strip().replace("\r\n", "\n")


def plain_digits(text: str) -> str:
    """Without outer white space, and with any number in it written in ASCII."""
    return (text if text.isascii() else text.translate(PLAIN_DIGITS)).strip()


def field_text(value: object) -> str:
    """A kept value as a column of texts holds it: 3.0 is 3, and True is true."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, Real) else str(value)


def field_number(value: object) -> float | None:
    """A kept value as a column of numbers holds it, or None if it is no number."""
    if isinstance(value, str):
        digits = plain_digits(value)
        return float(digits) if PLAIN_NUMBER.fullmatch(digits) else None
    if isinstance(value, bool) or not isinstance(value, Real):
        return None
    is_exact = abs(value) <= EXACT if isinstance(value, int) else math.isfinite(value)
    return float(value) if is_exact else None


def field_key(value: object) -> str:
    """Equal for the spellings that one kept value gets from pandas, a spreadsheet or JSON."""
    text = field_text(value).strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.removesuffix(".0") if PLAIN_NUMBER.fullmatch(text) else text


def counted(count: int, noun: str) -> str:
    """Give "1 row" or "2,000 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def in_words(names: Sequence[str], conjunction: str = "and") -> str:
    """As a sentence lists them: a, b and c."""
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}"


def loose_name(name: str) -> str:
    """Return a form of a name that ignores letter case, spacing, hyphens and underscores."""
    return re.sub(r"[\s_-]+", " ", name.strip().casefold())
