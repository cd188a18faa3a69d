"""Where each element stands in an XML file's text. lxml would write every tag anew."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.sax.saxutils import escape

from cfl.documents.editing import Edit, decode, edited, line_end
from cfl.documents.xml_files import Element, parse_xml
from cfl.records import Location

# The parser has accepted the text, so this need only tell tags from what looks like them.
_INSIDE_TAG = r"""(?:[^<>"']++|"[^"]*+"|'[^']*+')*+"""
MARKUP = re.compile(
    rf"<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<!{_INSIDE_TAG}|(?P<tag><{_INSIDE_TAG}>)", re.DOTALL
)
ATTRIBUTE = re.compile(r"""\s+([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")
TAG_NAME = re.compile(r"<([^\s/>]+)")
TAG_END = re.compile(r"\s*/?>\Z")


class Extent(NamedTuple):
    """An element's offsets in the text. The last three are equal for one such as <a/>."""

    start: int
    content_start: int
    content_end: int
    end: int


class XmlText:
    """The text of a parsed file, which makes the edits that change its elements."""

    def __init__(self, path: Location, content: bytes, root: Element) -> None:
        self._path = path
        self.text, self._encoding = decode(path, content, root.getroottree().docinfo.encoding)
        self._line_end = line_end(self.text)
        self.extents: dict[Element, Extent] = {}
        elements = root.iter("*")
        unclosed: list[tuple[Element, int, int]] = []
        for match in MARKUP.finditer(self.text):
            tag, start, end = match["tag"], match.start(), match.end()
            if tag is None:
                continue
            if tag.startswith("</"):
                element, opening_start, opening_end = unclosed.pop()
                self.extents[element] = Extent(opening_start, opening_end, start, end)
            elif tag.endswith("/>"):
                self.extents[next(elements)] = Extent(start, end, end, end)
            else:
                unclosed.append((next(elements), start, end))

    def whole(self, element: Element) -> str:
        extent = self.extents[element]
        return self.text[extent.start : extent.end]

    def name(self, element: Element) -> str:
        """Return an element's name as the file spells it, with any prefix."""
        return TAG_NAME.findall(self.start_tag(element))[0]

    def start_tag(self, element: Element) -> str:
        extent = self.extents[element]
        return self.text[extent.start : extent.content_start]

    def escaped(self, text: str) -> str:
        """Return plain text as it is written in this file."""
        return escape(text, {"\r": "&#13;"}).replace("\n", self._line_end)

    def with_content(self, element: Element, content: str) -> Edit:
        """Make the edit that replaces an element's content. It may join one of its attributes."""
        extent = self.extents[element]
        if extent.content_start == extent.end:
            return Edit(extent.end - len("/>"), extent.end, f">{content}</{self.name(element)}>")
        return Edit(extent.content_start, extent.content_end, content)

    def with_attributes(self, element: Element, values: Mapping[str, str | None]) -> list[Edit]:
        """Make the edits that set attributes, by their names in the file. None removes one."""
        tag, start = self.start_tag(element), self.extents[element].start
        absent, edits = dict(values), []
        for match in ATTRIBUTE.finditer(tag):
            if match[1] in absent:
                text = attributes_text({match[1]: absent.pop(match[1])})
                edits.append(Edit(start + match.start(), start + match.end(), text))
        end = start + len(TAG_END.sub("", tag))
        return [*edits, Edit(end, end, attributes_text(absent))]

    def with_next_sibling(self, element: Element, sibling: str) -> Edit:
        """Make the edit that adds an element after this one, with the same indentation."""
        start, end = self.extents[element].start, self.extents[element].end
        before = self.text[self.text.rfind(">", 0, start) + 1 : start]
        _, line_feed, indentation = before.rpartition("\n")
        if not line_feed or indentation.strip():
            return Edit(end, end, sibling)
        ending = "\r\n" if before.endswith(f"\r\n{indentation}") else "\n"
        return Edit(end, end, ending + indentation + sibling)

    def content_with(self, edits: Iterable[Edit]) -> bytes:
        """Return the whole file with these edits, having checked that it is still well-formed."""
        content = edited(self.text, edits).encode(self._encoding, "xmlcharrefreplace")
        parse_xml(f"The filled copy of {self._path}", content)
        return content


def attributes_text(values: Mapping[str, str | None]) -> str:
    """Write attributes, whose values need no escapes, as they follow a tag's name."""
    return "".join(f' {name}="{value}"' for name, value in values.items() if value is not None)
