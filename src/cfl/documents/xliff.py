"""XLIFF 1.2 and 2, with Trados's SDLXLIFF and Phrase's MXLIFF."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from cfl.documents import xliff_states
from cfl.documents.editing import Edit, edited
from cfl.documents.inline_tags import OTHER_TAGS, TaggedSource, without_tags
from cfl.documents.placeholders import fits_phrase_tags
from cfl.documents.protocol import Document, Filled, Key, Keys, Segment, language_tag
from cfl.documents.xliff_states import PHRASE, State
from cfl.documents.xml_files import XML_LANG, XML_SPACE, Element, local_name, parse_xml
from cfl.documents.xml_text import XmlText, attributes_text
from cfl.errors import CflError
from cfl.records import Location
from cfl.storage.text_files import read_bytes


class SegmentElements(NamedTuple):
    """Where a segment stands in the file."""

    parent: Element
    """The <trans-unit> or the <segment> that has its <source> and any <target>."""
    source: Element
    target: Element | None
    """Each of these two is a <mrk>, where a <trans-unit> is cut into segments."""
    names: tuple[str, str]
    """Its unit's id, and its own."""
    state: State
    proposals: list[Element]


class Xliff(Document):
    def __init__(self, path: Location) -> None:
        self._path, self._content = path, read_bytes(path)
        self._root = parse_xml(path, self._content).getroot()
        if local_name(self._root) != "xliff":
            raise CflError(f"{path} is not XLIFF: it starts with <{local_name(self._root)}>.")
        self._is_version_2 = self._root.get("version", "").startswith("2")
        self._keys = Keys()
        self._missing: dict[Key, tuple[SegmentElements, TaggedSource]] = {}
        people = xliff_states.people_in(self._root)
        segments = []
        for file in self._root.iterfind("{*}file"):
            places = _in_version_2(file) if self._is_version_2 else _in_version_1(file, people)
            segments += [self._segment(file, elements) for elements in places]
        self.segments = [segment for segment in segments if segment]

    def _segment(self, file: Element, elements: SegmentElements) -> Segment | None:
        """Return None for a source that has no text, but only tags."""
        source, state = TaggedSource(elements.source), elements.state
        if not without_tags(source.text):
            return None
        target = source.text_of(elements.target)
        is_copy = state.is_untranslated and target.strip() == source.text.strip()
        is_missing = (is_copy or not without_tags(target)) and not state.is_locked
        key = self._keys.new(file.get("original", ""), *elements.names, source.text.strip())
        if is_missing:
            self._missing[key] = elements, source
        proposal, engine = _first_proposal(elements.proposals, source)
        return Segment(
            key=key,
            source=source.text,
            target=target if without_tags(target) else "",
            is_missing=is_missing,
            is_confirmed=state.is_confirmed,
            proposal=proposal,
            engine=engine,
            editor=state.editor,
            source_language=self._language(file, elements.parent, "source", "srcLang"),
            target_language=self._language(file, elements.parent, "target", "trgLang"),
        )

    def _language(self, file: Element, parent: Element, role: str, in_version_2: str) -> str | None:
        text = parent.find(f"{{*}}{role}")
        stated = file.get(f"{role}-language") or self._root.get(in_version_2)
        return language_tag(stated or (None if text is None else text.get(XML_LANG)))

    def check_fillable(self) -> None:
        if self._is_version_2 and self._missing and not self._root.get("trgLang"):
            raise CflError(
                f"{self._path} names no target language, and XLIFF 2 allows no targets without "
                'one. Add it to <xliff>, as in trgLang="fr".'
            )

    def filled(self, targets: Mapping[Key, str]) -> Filled:
        file = XmlText(self._path, self._content, self._root)
        faults: dict[Key, str] = {}
        by_parent: dict[Element, list[tuple[SegmentElements, str]]] = defaultdict(list)
        for key, target in targets.items():
            elements, source = self._missing[key]
            content = source.as_xml(target, file)
            is_phrase = f"{PHRASE}confirmed" in elements.parent.attrib
            if content is None or (is_phrase and not fits_phrase_tags(source.text, target)):
                faults[key] = OTHER_TAGS
            else:
                by_parent[elements.parent].append((elements, content))
        edits = [edit for contents in by_parent.values() for edit in _edits(file, contents)]
        return Filled(file.content_with(edits), faults)


read = Xliff


def _in_version_2(file: Element) -> Iterator[SegmentElements]:
    for segment in file.iterfind(".//{*}unit/{*}segment"):
        source = segment.find("{*}source")
        if source is not None and _is_translatable(segment):
            yield SegmentElements(
                parent=segment,
                source=source,
                target=segment.find("{*}target"),
                names=(segment.getparent().get("id", ""), segment.get("id", "")),
                state=xliff_states.state_in_version_2(segment),
                proposals=xliff_states.proposals_in_version_2(segment),
            )


def _in_version_1(file: Element, people: dict[str, str]) -> Iterator[SegmentElements]:
    for unit in file.iter("{*}trans-unit"):
        source, target = unit.find("{*}source"), unit.find("{*}target")
        is_po_header = unit.get("restype") == "x-gettext-domain-header"
        if source is None or is_po_header or not _is_translatable(unit):
            continue
        sources, targets = _segment_markers(unit.find("{*}seg-source")), _segment_markers(target)
        has_whole_target = not targets and target is not None and "".join(target.itertext()).strip()
        if has_whole_target or not sources:
            sources, targets = {None: source}, {None: target}
        for segment_id, segment_source in sources.items():
            # A tool leaves out the marker of a segment that was merged into another.
            if targets and segment_id not in targets:
                continue
            proposal_ids = [segment_id, None] if len(sources) == 1 else [segment_id]
            yield SegmentElements(
                parent=unit,
                source=segment_source,
                target=targets.get(segment_id),
                names=(unit.get("id", ""), segment_id or ""),
                state=xliff_states.state_in_version_1(unit, segment_id, people),
                proposals=xliff_states.proposals_in_version_1(unit, proposal_ids),
            )


def _segment_markers(text: Element | None) -> dict[str | None, Element]:
    if text is None:
        return {}
    return {marker.get("mid", ""): marker for marker in text.iterfind(".//{*}mrk[@mtype='seg']")}


def _is_translatable(element: Element) -> bool:
    """The nearest unit, group or file that says so decides."""
    answers = (outer.get("translate") for outer in (element, *element.iterancestors()))
    return next(filter(None, answers), "yes") != "no"


def _first_proposal(proposals: list[Element], source: TaggedSource) -> tuple[str, str | None]:
    """Return the text and the engine of the first proposal that is for this very source."""
    for proposal in proposals:
        its_source = without_tags(source.text_of(proposal.find("{*}source")))
        text = source.text_of(proposal.find("{*}target"))
        if without_tags(text) and its_source in ("", without_tags(source.text)):
            return text, proposal.get("origin")
    return "", None


def _edits(file: XmlText, contents: list[tuple[SegmentElements, str]]) -> Iterator[Edit]:
    """Yield the edits that give some segments of one <target> their content, and mark them."""
    other_marks = dict(filter(None, (elements.state.other_marks for elements, _ in contents)))
    for element, marks in other_marks.items():
        yield from file.with_attributes(element, marks)
    first, content = contents[0]
    target, marks = first.parent.find("{*}target"), first.state.target_marks or {}
    if target is not None:
        yield from file.with_attributes(target, marks)
    if first.target is not None:
        yield from (file.with_content(elements.target, text) for elements, text in contents)
        return

    source, segmented = first.parent.find("{*}source"), first.parent.find("{*}seg-source")
    if first.source is not source:
        # The target needs every marker of the source, and all that stands between them.
        by_marker = {elements.source: text for elements, text in contents}
        edits = [
            file.with_content(marker, by_marker.get(marker, ""))
            for marker in _segment_markers(segmented).values()
            if without_tags(TaggedSource(marker).text)
        ]
        extent = file.extents[segmented]
        content = edited(file.text, edits, extent.content_start, extent.content_end)
    if target is not None:
        yield file.with_content(target, content)
        return
    name = file.name(source).removesuffix("source") + "target"
    space = "preserve" if source.get(XML_SPACE) == "preserve" else None
    new_target = f"<{name}{attributes_text({'xml:space': space, **marks})}>{content}</{name}>"
    yield file.with_next_sibling(source if segmented is None else segmented, new_target)
