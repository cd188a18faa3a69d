"""Parsing XML that came from somebody else. No other module imports lxml."""

from io import BytesIO
from typing import Any

from lxml import etree

from cfl.errors import CflError, first_line
from cfl.records import Location
from cfl.storage.text_files import read_bytes

Element = Any
"""An element of lxml, which has no type stubs."""
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


def parse_xml(path: Location, content: bytes | None = None) -> etree._ElementTree:
    """Return the tree of an XML file, or of its `content` if that is in memory already.

    It reads no DTD, no other file and nothing from the network, and refuses a text that
    needs an entity other than XML's own five.
    """
    if content is None:
        content = read_bytes(path)
    # Trados embeds the whole original as one text, which passes the parser's usual limit.
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, load_dtd=False, huge_tree=True
    )
    try:
        tree = etree.parse(BytesIO(content), parser)
    except (etree.LxmlError, OSError, ValueError) as error:
        cause = first_line(error).partition(" (<string>")[0]
        raise CflError(f"{path} is not well-formed XML: {cause}.") from None
    for entity in tree.iter(etree.Entity):
        raise CflError(
            f"{path}, line {entity.getparent().sourceline}: cfl expands no entities. Write the "
            f"text itself in place of {entity.text}."
        )
    return tree


def local_name(element: Element) -> str:
    """Return an element's name without its namespace. A comment's is empty."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""
