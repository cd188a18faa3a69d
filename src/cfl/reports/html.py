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
KEPT = re.compile("([\n\u200e\u200f])")
Pieces = list[tuple[str, bool]]


@dataclass(frozen=True)
class Chart:
    caption: str
    svg: bytes

    @property
    def url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg).decode()


def filled(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("cfl.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: _shown(value) if type(value) is str else value,
    )
    return templates.get_template(template).render(marked=marked, **values)


def _shown(text: str) -> str:
    return "".join(part if k % 2 else printable(part) for k, part in enumerate(KEPT.split(text)))


def marked(before: str, after: str) -> tuple[Pieces, Pieces]:
    """Two texts in pieces, each with whether the other text lacks it."""
    old, new = WORD.findall(before), WORD.findall(after)
    edits = Levenshtein.opcodes(old, new).as_list()
    return (
        [("".join(old[i:j]), tag != "equal") for tag, i, j, _, _ in edits if j > i],
        [("".join(new[i:j]), tag != "equal") for tag, _, _, i, j in edits if j > i],
    )
