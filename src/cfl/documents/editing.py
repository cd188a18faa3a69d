"""Changing parts of a file's text, so that every other byte stays as it was."""

import codecs
import re
from collections.abc import Iterable
from typing import NamedTuple

from cfl.errors import CflError
from cfl.records import Location

# These codecs leave the mark in the text, so it is written back.
ENCODINGS_BY_MARK = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Edit(NamedTuple):
    """New text in place of the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


def decode(path: Location, content: bytes, declared: str) -> tuple[str, str]:
    """Return a file's text and its encoding: that of its byte order mark, or the `declared` one."""
    marked = (name for mark, name in ENCODINGS_BY_MARK.items() if content.startswith(mark))
    encoding = next(marked, declared)
    try:
        return content.decode(encoding), encoding
    except (LookupError, ValueError) as error:
        raise CflError(
            f"{path} is not {encoding.upper()} text ({error}). Save it as UTF-8, and let any "
            "header say so."
        ) from None


def line_end(text: str) -> str:
    """Return what ends the text's first line."""
    match = re.search(r"\r\n?|\n", text)
    return match[0] if match else "\n"


def edited(text: str, edits: Iterable[Edit], start: int = 0, end: int | None = None) -> str:
    """Return `text[start:end]` with the edits, which count in the whole text and never overlap."""
    parts = []
    for edit in sorted(edits):
        parts += [text[start : edit.start], edit.text]
        start = edit.end
    return "".join([*parts, text[start:end]])
