"""How each version of XLIFF, and each tool, says who wrote a target and whether it is confirmed."""

import re
from typing import NamedTuple

from cfl.documents.xml_files import Element

SDL = "{http://sdl.com/FileTypes/SdlXliff/1.0}"
PHRASE = "{http://www.memsource.com/mxlf/2.0}"
CONFIRMED = ("translated", "reviewed", "final", "signed-off")
CONFIRMED_IN_TRADOS = ("Translated", "ApprovedTranslation", "ApprovedSignOff")
UNTRANSLATED = ("new", "needs-translation", "initial")
MACHINE_QUALIFIERS = ("mt-suggestion", "leveraged-mt")
# XLIFF 1.2 leaves the names of origins to each tool.
MACHINE_ORIGIN = re.compile(
    r"machine|(?<![a-z])n?mt(?![a-z])|deepl|google.?translat|microsoft.?translat", re.IGNORECASE
)

Attributes = dict[str, str | None]


class State(NamedTuple):
    """What a file says of one segment's target, and how it would say that an engine wrote it."""

    is_confirmed: bool
    is_untranslated: bool = False
    """Whether a copy of the source only stands in for a translation."""
    is_locked: bool = False
    editor: str | None = None
    target_marks: Attributes | None = None
    """The attributes that mark a target as machine output."""
    other_marks: tuple[Element, Attributes] | None = None
    """Those that do so on another element."""


def state_in_version_2(segment: Element) -> State:
    """Read the state of a <segment>. Without one, a target is a finished translation."""
    state = segment.get("state")
    # Any later state would say that a person has been there.
    marks: Attributes = {"state": "initial", "subState": "cfl:machine-translation"}
    return State(
        is_confirmed=state is None or state in CONFIRMED,
        is_untranslated=state in UNTRANSLATED,
        other_marks=(segment, marks),
    )


def state_in_version_1(unit: Element, segment_id: str | None, people: dict[str, str]) -> State:
    """Read the state of a <trans-unit>, or of one of its segments. `people` has names by id."""
    for definition in unit.iterfind(f"{SDL}seg-defs/{SDL}seg"):
        if definition.get("id") == (segment_id or "").replace("_x0020_", " "):
            return _state_in_trados(definition)
    if f"{PHRASE}confirmed" in unit.attrib:
        return _state_in_phrase(unit, people)
    target = unit.find("{*}target")
    attributes = {} if target is None else target.attrib
    state, approved = attributes.get("state"), unit.get("approved")
    if state is None:
        is_confirmed = approved != "no" and "state-qualifier" not in attributes
    else:
        is_confirmed = state in CONFIRMED
    return State(
        is_confirmed=is_confirmed or approved == "yes",
        is_untranslated=state in UNTRANSLATED and approved != "yes",
        editor=people.get(attributes.get("phase-name") or unit.get("phase-name")),
        target_marks={"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
        other_marks=(unit, {"approved": "no"}) if approved == "yes" else None,
    )


def _state_in_trados(definition: Element) -> State:
    values = {value.get("key"): value.text for value in definition.iterfind(f"{SDL}value")}
    marks = {"conf": "Draft", "origin": "mt", "origin-system": "cfl", "percent": None}
    return State(
        is_confirmed=definition.get("conf") in CONFIRMED_IN_TRADOS,
        is_untranslated=definition.get("conf") is None,
        is_locked=definition.get("locked") == "true",
        editor=values.get("last_modified_by") or values.get("created_by"),
        other_marks=(definition, marks),
    )


def _state_in_phrase(unit: Element, people: dict[str, str]) -> State:
    prefix = next(prefix for prefix, url in unit.nsmap.items() if prefix and f"{{{url}}}" == PHRASE)
    editor = unit.get(f"{PHRASE}modified-by") or unit.get(f"{PHRASE}created-by")
    return State(
        # The number is that of the workflow's step in which it was confirmed.
        is_confirmed=unit.get(f"{PHRASE}confirmed") not in ("0", "false", ""),
        is_locked=unit.get(f"{PHRASE}locked") == "true",
        editor=people.get(editor, editor),
        other_marks=(unit, {f"{prefix}:confirmed": "0", f"{prefix}:trans-origin": "mt"}),
    )


def people_in(root: Element) -> dict[str, str]:
    """Return the names of Phrase's users by their ids, and of each phase's contact by its name."""
    names = {user.get("id"): user.get("username") for user in root.iter(f"{PHRASE}user")}
    names |= {phase.get("phase-name"): phase.get("contact-name") for phase in root.iter("{*}phase")}
    return {key: name for key, name in names.items() if key and name}


def proposals_in_version_1(unit: Element, segment_ids: list[str | None]) -> list[Element]:
    """Return the <alt-trans> that an engine wrote for a segment that has any of these ids."""
    proposals = []
    for alternative in unit.iterfind("{*}alt-trans"):
        target = alternative.find("{*}target")
        if target is None or alternative.get("mid") not in segment_ids:
            continue
        is_qualified = target.get("state-qualifier") in MACHINE_QUALIFIERS
        if is_qualified or MACHINE_ORIGIN.search(alternative.get("origin", "")):
            proposals.append(alternative)
    return proposals


def proposals_in_version_2(segment: Element) -> list[Element]:
    """Return the <mtc:match> that an engine wrote for a segment, or for a span of its source."""
    ids = {segment.get("id"), *(marker.get("id") for marker in segment.iter("{*}mrk", "{*}sm"))}
    return [
        match
        for match in segment.getparent().iterfind("{*}matches/{*}match")
        if match.get("type") == "mt" and re.split("[#/]", match.get("ref", ""))[-1] in ids
    ]
