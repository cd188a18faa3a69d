"""The concepts of a TBX term base, in the editions of 2008 and of 2019."""

from dataclasses import dataclass, field

from cfl.documents.xml_files import XML_LANG, Element, local_name, parse_xml
from cfl.errors import CflError
from cfl.records import Location

STATUS_NOTES = ("administrativeStatus", "normativeAuthorization", "usageStatus")
UNWANTED = ("deprecated", "superseded", "notrecommended", "obsolete")


@dataclass
class Wordings:
    """One language's terms for a concept."""

    allowed: list[str] = field(default_factory=list)
    """The preferred ones first."""
    unwanted: list[str] = field(default_factory=list)


def read_tbx(path: Location) -> tuple[str | None, list[dict[str, Wordings]]]:
    """Give the file's own language, if it says, and each concept's terms by language."""
    root = parse_xml(path).getroot()
    if local_name(root) not in ("martif", "tbx"):
        raise CflError(f"{path} is not TBX: its root is <{local_name(root)}>.")
    concepts = []
    for entry in root.iter("{*}termEntry", "{*}conceptEntry"):
        concept: dict[str, Wordings] = {}
        for section in entry.iter("{*}langSet", "{*}langSec"):
            language = section.get(XML_LANG) or section.get("lang") or ""
            for term in section.iter("{*}term"):
                _add(term, concept.setdefault(language, Wordings()))
        concepts.append(concept)
    return root.get(XML_LANG), concepts


def _add(term: Element, wordings: Wordings) -> None:
    text = " ".join("".join(term.itertext()).split())
    notes = [
        note.text or ""
        for note in term.getparent().iter()
        if note.get("type") in STATUS_NOTES or local_name(note) in STATUS_NOTES
    ]
    status = "".join(notes).replace(" ", "").casefold()
    if not text:
        return
    if any(word in status for word in UNWANTED):
        wordings.unwanted.append(text)
    elif "preferred" in status:
        wordings.allowed.insert(0, text)
    else:
        wordings.allowed.append(text)
