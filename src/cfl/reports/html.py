"""Pages that need no other file, and run no script."""

import base64
import re
from dataclasses import dataclass
from typing import Any

import jinja2
from rapidfuzz.distance import Levenshtein

from cfl.reports.escaping import printable

WORD = re.compile(r"\s+|\w+|.")
# A page can lay out line breaks and the marks of direction, which a terminal spells out.
PAGE_CONTROLS = "\n\u200e\u200f"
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
        finalize=_printable_on_page,
    )
    return templates.get_template(template).render(word_changes=word_changes, **values)


def _printable_on_page(value: Any) -> Any:
    # A subclass of str is markup, which must stay marked as safe.
    if type(value) is not str:
        return value
    return re.sub(f"[^{PAGE_CONTROLS}]+", lambda run: printable(run[0]), value)


def word_changes(before: str, after: str) -> tuple[Segments, Segments]:
    """Cut two texts into segments, and say of each whether the other text lacks it."""
    old_words, new_words = WORD.findall(before), WORD.findall(after)
    old, new = [], []
    for edit in Levenshtein.opcodes(old_words, new_words):
        is_changed = edit.tag != "equal"
        if edit.tag != "insert":
            old.append(("".join(old_words[edit.src_start : edit.src_end]), is_changed))
        if edit.tag != "delete":
            new.append(("".join(new_words[edit.dest_start : edit.dest_end]), is_changed))
    return old, new
