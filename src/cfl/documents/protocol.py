"""What every kind of document gives: its segments, and itself with new targets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

Key = tuple[str | int, ...]
"""Tells a segment from the others of its document, and is the same in a later version of it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Segment:
    """One text to translate. Its texts have their inline tags as markup, such as <x id="1"/>."""

    key: Key
    source: str
    target: str = ""
    is_missing: bool = False
    """Whether it waits for a translation."""
    is_confirmed: bool = False
    """Whether a person stands behind the target."""
    proposal: str = ""
    """What an engine proposed, where the file has that beside the target."""
    engine: str | None = None
    editor: str | None = None
    source_language: str | None = None
    target_language: str | None = None

    @property
    def languages(self) -> dict[str, str]:
        """The languages that the file states, by the names of a log's kept columns."""
        stated = {"source_language": self.source_language, "target_language": self.target_language}
        return {name: language for name, language in stated.items() if language}


class Filled(NamedTuple):
    """A document with new targets."""

    content: bytes
    faults: dict[Key, str]
    """Why each target that was not written could not be."""


class Document(Protocol):
    """A file of segments. A format's module has `read(path)`, which returns one."""

    segments: Sequence[Segment]

    def check_fillable(self) -> None:
        """Raise if no sound file could come of filling it. This runs before any engine is paid."""

    def filled(self, targets: Mapping[Key, str]) -> Filled:
        """Write these targets of missing segments, marked as machine output, and nothing else."""

    def translations(self) -> dict[Key, str]:
        """Return the text that an engine gave each segment, if this is the file that it filled."""
        return {segment.key: segment.target for segment in self.segments if not segment.is_missing}


class Keys:
    """Makes keys unique, for files in which ids repeat or are absent."""

    def __init__(self) -> None:
        self._counts = Counter[Key]()

    def new(self, *parts: str | int) -> Key:
        self._counts[parts] += 1
        return (*parts, self._counts[parts])


def language_tag(code: str | None) -> str | None:
    """Spell a language one way, whichever tool wrote it: pt_BR and PT-br are pt-BR."""
    if not code or not code.strip():
        return None
    language, *subtags = code.strip().lower().replace("_", "-").split("-")
    cases = {2: str.upper, 4: str.title}
    return "-".join([language, *(cases.get(len(subtag), str)(subtag) for subtag in subtags)])
