"""A program's strings as JSON: i18next and its like, Chrome's messages.json and Flutter's ARB.

Such a file has one language. So every string is missing, and its translation takes its place.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from cfl.documents.editing import Edit, decode, edited
from cfl.documents.placeholders import OTHER_PLACEHOLDERS, fits_resource
from cfl.documents.protocol import Document, Filled, Key, Keys, Segment, language_tag
from cfl.errors import CflError, warn
from cfl.records import Location
from cfl.storage.text_files import read_bytes

TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"(?P<colon>\s*:)?|[{}\[\],]')
CHROME_FIELDS = {"message", "description", "placeholders"}
LOCALE = "@@locale"
SURROGATE = re.compile("[\ud800-\udfff]")


class JsonResource(Document):
    def __init__(self, path: Location) -> None:
        self._path = path
        self._text, self._encoding = decode(path, read_bytes(path), "utf-8")
        try:
            resource = json.loads(self._text.removeprefix("\ufeff"))
        except ValueError as error:
            raise CflError(f"{path} is not valid JSON: {error}.") from None
        if not isinstance(resource, dict | list):
            raise CflError(f"{path} holds neither an object nor an array of strings.")
        fields = resource if isinstance(resource, dict) else {}
        self._locale = fields[LOCALE] if isinstance(fields.get(LOCALE), str) else None
        is_chrome = bool(fields) and all(map(_is_chrome_message, fields.values()))
        keys, segments = Keys(), []
        self._extents: dict[Key, tuple[int, int]] = {}
        for names, string in _strings(self._text):
            source = json.loads(string[0])
            is_metadata = str(names[0]).startswith("@") or names[0] == "$schema"
            if is_metadata or (is_chrome and names[1:] != ["message"]) or not source.strip():
                continue
            if SURROGATE.search(source):
                raise CflError(f"{path}: {string[0][:60]} has half a character. Complete it.")
            key = keys.new(*names)
            self._extents[key] = string.span()
            language = language_tag(self._locale)
            segments.append(
                Segment(key=key, source=source, is_missing=True, source_language=language)
            )
        self.segments = segments

    def translations(self) -> dict[Key, str]:
        return {segment.key: segment.source for segment in self.segments}

    def check_fillable(self) -> None:
        """Any file that could be read can be filled."""

    def filled(self, targets: Mapping[Key, str]) -> Filled:
        escapes_all = self._text.isascii() and "\\u" in self._text
        sources = self.translations()
        faults, edits = {}, []
        for key, target in targets.items():
            if fits_resource(sources[key], target):
                string = json.dumps(target, ensure_ascii=escapes_all)
                edits.append(Edit(*self._extents[key], string))
            else:
                faults[key] = OTHER_PLACEHOLDERS
        if self._locale:
            warn(f"The new file's {LOCALE} is still {self._locale!r}. Set it to its own language.")
        return Filled(edited(self._text, edits).encode(self._encoding), faults)


read = JsonResource


def _is_chrome_message(value: Any) -> bool:
    has_message = isinstance(value, dict) and isinstance(value.get("message"), str)
    return has_message and value.keys() <= CHROME_FIELDS


def _strings(text: str) -> Iterator[tuple[list[str | int], re.Match[str]]]:
    """Yield each string value of valid JSON, with the keys and the indices that lead to it."""
    names: list[str | int] = []
    for match in TOKEN.finditer(text):
        token = match[0]
        if token in ("{", "["):
            names.append("" if token == "{" else 0)
        elif token in ("}", "]"):
            names.pop()
        elif token == ",":
            if isinstance(names[-1], int):
                names[-1] += 1
        elif match["colon"]:
            names[-1] = json.loads(token.removesuffix(match["colon"]))
        else:
            yield list(names), match
