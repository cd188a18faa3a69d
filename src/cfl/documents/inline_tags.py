"""The inline tags of XLIFF and TMX as short markup in a text, and back again.

A tool's own ids run through a whole file. Here they count from 1 in each source, so the same
sentence is the same text wherever it stands.
"""

import re
from collections import Counter

from cfl.documents.xml_files import Element, local_name
from cfl.documents.xml_text import XmlText

# These enclose text. Any other tag stands alone, and its content is the original file's code.
ENCLOSING = ("g", "pc", "mrk", "hi")
# Tags that stand alone, but end what an earlier one began.
STARTS = {"ept": "bpt", "ex": "bx", "ec": "sc", "em": "sm"}
ANNOTATIONS = ("mrk", "sm", "em")
NAMES = (*ENCLOSING, *STARTS, *STARTS.values(), "x", "ph", "it", "ut", "cp")
TAG = re.compile(rf'<(?:{"|".join(NAMES)}) id="\d+" ?/?>|</(?:{"|".join(ENCLOSING)})>')
OTHER_TAGS = "its output's tags differ from the source's"

Identity = tuple[str, str | None, int]
"""A tag's name, its id in the file, and its place among the tags of its text with both."""


class TaggedSource:
    """A source as text with markup. It numbers the tags of its translations in the same way."""

    def __init__(self, source: Element) -> None:
        self._numbers: dict[Identity, int] = {}
        self._elements: dict[str, Element] = {}
        """By its markup, each of the source's tags but for those that close an element."""
        self._starts: dict[str, str] = {}
        """The markup that must come before that of a tag such as ept."""
        self.text = self._markup(source, Counter(), {}, is_source=True)

    def text_of(self, translation: Element | None) -> str:
        """Return a target or a proposal as text with markup, which is empty for None."""
        if translation is None:
            return ""
        return self._markup(translation, Counter(), {}, is_source=False)

    def _markup(
        self,
        parent: Element,
        counts: Counter[tuple[str, str | None]],
        started: dict[tuple[str, str | None], int],
        is_source: bool,
    ) -> str:
        """`counts` has the tags met so far, and `started` the number of each that may be ended."""
        parts = [parent.text or ""]
        for element in parent:
            kind = element.get("mtype") or element.get("type")
            if not local_name(element) or kind == "x-sdl-deleted":
                parts.append(element.tail or "")
                continue
            name = local_name(element) if local_name(element) in NAMES else "x"
            is_protected = kind == "protected" or element.get("translate") == "no"
            encloses = name in ENCLOSING and not is_protected
            number = None
            if kind not in ("seg", "mtc:match"):
                # A reviewer's comment or tracked change is no part of the translation.
                may_be_new = is_source or name not in ANNOTATIONS or is_protected
                number = self._number(element, name, counts, started, may_be_new)
            content = self._markup(element, counts, started, is_source) if encloses else ""
            if number is None:
                parts += [content, element.tail or ""]
                continue
            tag = f'<{name} id="{number}"{"" if encloses else "/"}>'
            parts += [tag, content, f"</{name}>" if encloses else "", element.tail or ""]
            if is_source:
                self._elements[tag] = element
                if name in STARTS:
                    self._starts[tag] = f'<{STARTS[name]} id="{number}"/>'
        return "".join(parts)

    def _number(
        self,
        element: Element,
        name: str,
        counts: Counter[tuple[str, str | None]],
        started: dict[tuple[str, str | None], int],
        may_be_new: bool,
    ) -> int | None:
        pair = _first_attribute(element, "rid", "i", "startRef", "id")
        if (STARTS.get(name), pair) in started:
            return started.pop((STARTS[name], pair))
        tag_id = _first_attribute(element, "x", "id", "mid", "i", "startRef")
        counts[name, tag_id] += 1
        identity = name, tag_id, counts[name, tag_id]
        if identity not in self._numbers and not may_be_new:
            return None
        started[name, pair] = self._numbers.setdefault(identity, len(self._numbers) + 1)
        return started[name, pair]

    def as_xml(self, translation: str, file: XmlText) -> str | None:
        """Return a translation as XML with the source's own tags, or None if they do not fit it."""
        tags, expected = _tags_in(translation), _tags_in(self.text)
        has_fixed_order = any(tag.get("canReorder") == "no" for tag in self._elements.values())
        if Counter(tags) != Counter(expected) or (has_fixed_order and tags != expected):
            return None
        texts = [file.escaped(text) for text in TAG.split(translation)]
        parts, unwritten = [texts[0]], dict(self._elements)
        unclosed: list[Element] = []
        for tag, text in zip(tags, texts[1:], strict=True):
            if self._starts.get(tag) in unwritten:
                return None
            if tag in unwritten:
                element = unwritten.pop(tag)
                if tag.endswith("/>"):
                    parts.append(file.whole(element))
                else:
                    parts.append(re.sub(r"/>\Z", ">", file.start_tag(element)))
                    unclosed.append(element)
            elif unclosed and tag == f"</{local_name(unclosed[-1])}>":
                parts.append(f"</{file.name(unclosed.pop())}>")
            else:
                # Plain text that only looks like a tag. Or it closes too early, and one stays open.
                parts.append(file.escaped(tag))
            parts.append(text)
        return None if unclosed else "".join(parts)


def without_tags(text: str) -> str:
    """Return the words of a text with markup, without outer white space."""
    return TAG.sub("", text).strip()


def _tags_in(text: str) -> list[str]:
    """Engines that treat a text as HTML put a space before the slash."""
    return [tag.replace('" ', '"') for tag in TAG.findall(text)]


def _first_attribute(element: Element, *names: str) -> str | None:
    return next((element.get(name) for name in names if name in element.attrib), None)
