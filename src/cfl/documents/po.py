"""gettext's PO and POT. No other module imports polib."""

import gettext
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from io import StringIO
from itertools import accumulate
from pathlib import Path
from typing import Any

import polib

from cfl.documents.editing import Edit, decode, edited, line_end
from cfl.documents.placeholders import OTHER_PLACEHOLDERS, gettext_placeholders
from cfl.documents.protocol import Document, Filled, Key, Keys, Segment, language_tag
from cfl.errors import CflError
from cfl.records import Location
from cfl.storage.text_files import read_bytes

Entry = Any
"""A `polib.POEntry`."""
STRING = r'"(?:[^"\\\r\n]|\\.)*+"'
VALID_LINE = re.compile(rf"\s*(?:#.*|(?:msg\w+(?:\[\d\])?\s+)?{STRING})?\s*")
ENTRY = re.compile(
    rf"(?P<comments>(?:\s*#(?!\|)[^\r\n]*+)*+\s*?)(?P<ids>[ \t]*(?:#\|[^\r\n]*+\s*)*+"
    rf"(?:(?:msgctxt|msgid_plural|msgid)?\s*{STRING}\s*|#[^\r\n]*+\s*)++)"
    rf"(?P<targets>msgstr(?:\[\d\])?\s*{STRING}(?:\s*(?:msgstr\[\d\]\s*)?{STRING})*+)"
)
CHARSET = re.compile(rb'"Content-Type:[^"]*charset=([\w.:-]+)')
PLURAL_FORMS = re.compile(r"nplurals=\s*([1-9])\s*;\s*plural=([^;]+)")


class Catalogue(Document):
    def __init__(self, path: Location) -> None:
        self._path, content = path, read_bytes(path)
        charset = CHARSET.search(content)
        # A template has yet to choose.
        is_declared = charset is not None and charset[1] != b"CHARSET"
        declared = charset[1].decode() if charset and is_declared else "utf-8"
        self._text, self._encoding = decode(path, content, declared)
        self._line_end = line_end(self._text)
        lines = StringIO(self._text.removeprefix("\ufeff"), newline="").readlines()
        first_start = int(self._text.startswith("\ufeff"))
        self._line_starts = list(accumulate(map(len, lines), initial=first_start))
        entries = _parse(path, lines)
        self._header = entries.metadata
        self._counts_by_form = _counts_by_form(self._header.get("Plural-Forms", ""))
        self._keys = Keys()
        self._entries: list[tuple[Entry, list[Segment]]] = [
            (entry, list(self._forms(entry)))
            for entry in entries
            if entry.msgid.strip() and not entry.obsolete
        ]
        self.segments = [segment for _, forms in self._entries for segment in forms]

    def _forms(self, entry: Entry) -> Iterator[Segment]:
        """Yield an entry's segment, or one for each of its plural forms."""
        targets = entry.msgstr_plural if entry.msgid_plural else {0: entry.msgstr}
        count = len(targets)
        if entry.msgid_plural and self._counts_by_form:
            written = [form + 1 for form, target in targets.items() if target]
            count = max([len(self._counts_by_form), *written])
        for form in range(count):
            yield Segment(
                key=self._keys.new(entry.msgctxt or "", entry.msgid, form),
                source=entry.msgid if self._is_singular(entry, form) else entry.msgid_plural,
                target=targets.get(form, ""),
                is_missing=not targets.get(form),
                is_confirmed=not entry.fuzzy,
                source_language=language_tag(self._header.get("X-Source-Language")),
                target_language=language_tag(self._header.get("Language")),
            )

    def _is_singular(self, entry: Entry, form: int) -> bool:
        if not (entry.msgid_plural and self._counts_by_form):
            return form == 0
        if not 1 < len(self._counts_by_form) > form or 1 not in self._counts_by_form[form]:
            return False
        # Russian uses its singular for 21 too, so "One file" cannot stand for it.
        singular = gettext_placeholders(entry.msgid, entry.flags)
        has_number = singular == gettext_placeholders(entry.msgid_plural, entry.flags)
        return has_number or max(self._counts_by_form[form]) == 1

    def check_fillable(self) -> None:
        for entry, forms in self._entries:
            if not any(form.is_missing for form in forms):
                continue
            self._locate(entry)
            if entry.msgid_plural and not self._counts_by_form:
                raise CflError(
                    f"{self._path} has plurals to fill, and no valid Plural-Forms header to say "
                    "how many forms the language has. Add it, or make a PO of the template with "
                    "`msginit --locale LANGUAGE`."
                )

    def filled(self, targets: Mapping[Key, str]) -> Filled:
        faults: dict[Key, str] = {}
        edits: list[Edit] = []
        for entry, forms in self._entries:
            new_forms = [form for form in forms if form.key in targets]
            if not new_forms:
                continue
            texts = [targets.get(form.key, form.target) for form in forms]
            reasons = [self._fault(entry, form.source, targets[form.key]) for form in new_forms]
            if not all(texts):
                reasons.append("another of its plural forms has no usable output")
            elif not _line_breaks_agree([entry.msgid, entry.msgid_plural or entry.msgid, *texts]):
                reasons.append("its plural forms do not all start and end with a line break")
            if reason := next(filter(None, reasons), None):
                faults |= {form.key: reason for form in new_forms}
            else:
                edits += self._edits(entry, texts)
        text = edited(self._text, edits)
        if edits:
            text = re.sub(r'("Content-Type:[^"]*charset=)CHARSET', r"\1UTF-8", text, count=1)
        return Filled(text.encode(self._encoding), faults)

    def _fault(self, entry: Entry, source: str, target: str) -> str | None:
        if gettext_placeholders(source, entry.flags) != gettext_placeholders(target, entry.flags):
            return OTHER_PLACEHOLDERS
        try:
            target.encode(self._encoding)
        except UnicodeError:
            return f"its output cannot be written in {self._encoding}, so save the file as UTF-8"
        return None

    def _locate(self, entry: Entry) -> re.Match[str]:
        # polib gives a file's first entry the line 0.
        match = ENTRY.match(self._text, self._line_starts[max(entry.linenum - 1, 0)])
        if match is None:
            raise CflError(f"{self._path}: the entry {entry.msgid[:60]!r} has no msgstr. Add one.")
        return match

    def _edits(self, entry: Entry, texts: list[str]) -> Iterator[Edit]:
        """polib would wrap the whole file anew, so it writes only the new lines."""
        match = self._locate(entry)
        if entry.msgid_plural:
            written = polib.POEntry(msgstr_plural=dict(enumerate(texts)))
        else:
            written = polib.POEntry(msgstr=texts[0])
        lines = str(written).removeprefix('msgid ""\n').removesuffix("\n")
        yield Edit(*match.span("targets"), lines.replace("\n", self._line_end))
        if entry.fuzzy:
            return
        # Some versions of gettext read only an entry's last line of flags.
        flag_lines = list(re.finditer(r"(?m)^[ \t]*#,", match["comments"]))
        if flag_lines:
            position = match.start() + flag_lines[-1].end()
            yield Edit(position, position, " fuzzy,")
        else:
            position = match.start("ids")
            yield Edit(position, position, f"#, fuzzy{self._line_end}")


read = Catalogue


def _parse(path: Location, lines: list[str]) -> Any:
    # polib takes a string that was cut short for a whole one.
    for number, line in enumerate(lines, 1):
        if not VALID_LINE.fullmatch(line):
            raise CflError(f"{path}, line {number}: this is not PO. Check it with `msgfmt -c`.")
    # Given a text and not a file, it would also end a line at U+2028.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy.po")
        # It refuses a comment such as "#note", which gettext takes.
        text = "".join(re.sub(r"^\s*#(?![.:,|~]\s|~\|)", "# ", line) for line in lines)
        copy.write_bytes(text.encode(errors="replace"))
        try:
            return polib.pofile(str(copy), encoding="utf-8")
        except (OSError, ValueError) as error:
            where = re.findall(r"\((line \d+)\)", str(error))
            raise CflError(
                f"{', '.join([str(path), *where])}: this is not PO. Check it with `msgfmt -c`."
            ) from None


def _line_breaks_agree(texts: list[str]) -> bool:
    """gettext refuses an entry in which only some texts start with a line break, or end in one."""
    return len({(text.startswith("\n"), text.endswith("\n")) for text in texts}) == 1


def _counts_by_form(plural_forms: str) -> list[list[int]]:
    """Return the numbers up to 200 that take each form, or nothing if the header is not valid."""
    match = PLURAL_FORMS.search(plural_forms)
    if match is None:
        return []
    counts = defaultdict(list)
    try:
        form_for = gettext.c2py(match[2].strip())
        for count in range(201):
            counts[form_for(count)].append(count)
    except (ValueError, SyntaxError, ZeroDivisionError):
        return []
    return [counts[form] for form in range(int(match[1]))]
