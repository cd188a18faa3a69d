"""Pages that need no other file, and run no script."""

import base64
from collections import Counter
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any
from unicodedata import bidirectional

import jinja2
from rapidfuzz.distance import Levenshtein

from cfl.reports.escaping import readable
from cfl.texts import counted
from cfl.words import split_words, word_places

Segments = list[tuple[str, bool]]


@dataclass(frozen=True)
class Chart:
    caption: str
    svg: bytes

    @property
    def url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


def render_template(template: str, **values: Any) -> str:
    """Fill one of the files in templates/. Every text in `values` is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cfl.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_readable_on_page,
    )
    templates.globals |= {"word_changes": word_changes, "direction": direction, "counted": counted}
    return templates.get_template(template).render(**values)


def direction(text: str) -> str:
    """Give the direction of most of a text's words. A browser would go by its first letter."""
    classes = Counter(bidirectional(word[0]) for word in split_words(text))
    return "rtl" if classes["R"] + classes["AL"] >= max(classes["L"], 1) else "ltr"


def _readable_on_page(value: Any) -> Any:
    # A subclass of str is markup, which must stay marked as safe.
    if type(value) is not str:
        return value
    return readable(value)


def word_changes(before: str, after: str) -> tuple[Segments, Segments]:
    """Cut two texts into segments, and say of each whether the other text lacks it."""
    old_words, new_words = _words_and_spaces(before), _words_and_spaces(after)
    old, new = [], []
    for edit in Levenshtein.opcodes(old_words, new_words):
        is_changed = edit.tag != "equal"
        if edit.tag != "insert":
            old.append(("".join(old_words[edit.src_start : edit.src_end]), is_changed))
        if edit.tag != "delete":
            new.append(("".join(new_words[edit.dest_start : edit.dest_end]), is_changed))
    return old, new


def _words_and_spaces(text: str) -> list[str]:
    edges = sorted({0, *chain.from_iterable(word_places(text)), len(text)})
    return [text[start:end] for start, end in pairwise(edges)]
