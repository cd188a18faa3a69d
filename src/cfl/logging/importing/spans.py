"""A cell of marked errors. Faults are raised as ValueError."""

import ast
import json
import math
from contextlib import suppress
from itertools import accumulate
from typing import Any

from cfl.logging.importing.cells import as_number, as_text, is_blank

StoredSpan = dict[str, Any]
# The weights of MQM.
SEVERITIES = {"neutral": 0, "no-error": 0, "minor": 1, "major": 5, "critical": 25}
EXAMPLE = '[{"start": 0, "end": 4}]'


def as_spans(cell: Any) -> list[StoredSpan] | None:
    """An empty list says that the output has no error, and an empty cell says nothing."""
    if is_blank(cell):
        return None
    spans = _parsed(as_text(cell) or "") if isinstance(cell, str | bytes) else cell
    spans = [spans] if isinstance(spans, dict) else spans
    if not (isinstance(spans, list) and all(isinstance(span, dict) for span in spans)):
        raise ValueError(f"the spans {str(cell)[:40]!r} are not a JSON list such as {EXAMPLE}")
    return [_span({str(key).casefold(): value for key, value in span.items()}) for span in spans]


def _parsed(text: str) -> Any:
    # pandas writes a list to CSV as Python spells it.
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text.strip())
    return None


def _span(fields: dict[str, Any]) -> StoredSpan:
    if not {"start", "end"} <= fields.keys():
        raise ValueError(f"a span lacks its start or its end. Write spans as in {EXAMPLE}")
    start, end = _offset(fields["start"]), _offset(fields["end"])
    if (start is None) != (end is None) or (start or 0) > (end or 0):
        raise ValueError(f"the span from {start} to {end} does not run forward")
    return {"start": start, "end": end, "severity": _severity(fields.get("severity"))}


def _offset(cell: Any) -> int | None:
    if is_blank(cell):
        return None
    if not ((offset := as_number(cell)).is_integer() and 0 <= offset < 1 << 31):
        raise ValueError(f"the offset {offset:g} is outside the output")
    return int(offset)


def _severity(cell: Any) -> float | None:
    if is_blank(cell):
        return None
    if (label := str(cell).strip().casefold()) in SEVERITIES:
        return float(SEVERITIES[label])
    with suppress(ValueError):
        if 0 <= (weight := as_number(cell, True)) < math.inf:
            return weight
    raise ValueError(
        f"the severity {label[:40]!r} is neither a number from 0 up nor one of "
        f"{', '.join(SEVERITIES)}"
    )


def in_code_points(spans: list[StoredSpan], text: str, in_utf_16: bool) -> list[StoredSpan]:
    """Check the spans against their text."""
    units = [0, *accumulate(1 + (ord(character) > 0xFFFF) for character in text)]
    places = {unit if in_utf_16 else place: place for place, unit in enumerate(units)}
    for span in spans:
        start, end = span["start"], span["end"]
        if start is None or (start in places and end in places):
            continue
        if end <= max(places):
            raise ValueError(f"the span from {start} to {end} cuts a character in two")
        hint = ". If it counts as a browser does, add --offsets utf-16" * (end <= units[-1])
        raise ValueError(
            f"the span from {start} to {end} is outside the output, which has {max(places):,} "
            f"{'UTF-16 units' if in_utf_16 else 'code points'}{hint}"
        )
    return [span | {end: places.get(span[end]) for end in ("start", "end")} for span in spans]
