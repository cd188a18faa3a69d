"""Reading and checking the spans of marked errors. A bad one raises ValueError."""

import ast
import json
import math
from contextlib import suppress
from itertools import accumulate
from typing import Any

from cfl.logging.cells import as_number, as_text, is_blank

StoredSpan = dict[str, Any]
# The weights of MQM.
SEVERITIES = {"neutral": 0, "no-error": 0, "minor": 1, "major": 5, "critical": 25}
EXAMPLE = '[{"start": 0, "end": 4}]'


def as_spans(cell: Any) -> list[StoredSpan] | None:
    """Read a cell's spans. An empty list means no error, and an empty cell gives None."""
    if is_blank(cell):
        return None
    spans = _parse_list(as_text(cell) or "") if isinstance(cell, str | bytes) else cell
    if isinstance(spans, dict):
        spans = [spans]
    if not (isinstance(spans, list) and all(isinstance(span, dict) for span in spans)):
        raise ValueError(f"the spans {str(cell)[:40]!r} are not a JSON list such as {EXAMPLE}")
    return [_as_span(span) for span in spans]


def _parse_list(text: str) -> Any:
    # pandas writes a list to CSV as Python spells it.
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text.strip())
    return None


def _as_span(span: dict[Any, Any]) -> StoredSpan:
    fields = {str(key).casefold(): value for key, value in span.items()}
    if not {"start", "end"} <= fields.keys():
        raise ValueError(f"a span lacks its start or its end. Write spans as in {EXAMPLE}")
    start, end = _as_offset(fields["start"]), _as_offset(fields["end"])
    if (start is None) != (end is None) or (start or 0) > (end or 0):
        raise ValueError(f"the span from {start} to {end} does not run forward")
    return {"start": start, "end": end, "severity": _as_severity(fields.get("severity"))}


def _as_offset(cell: Any) -> int | None:
    if is_blank(cell):
        return None
    offset = as_number(cell)
    if not (offset.is_integer() and 0 <= offset < 1 << 31):
        raise ValueError(f"the offset {offset:g} is outside the output")
    return int(offset)


def _as_severity(cell: Any) -> float | None:
    if is_blank(cell):
        return None
    label = str(cell).strip().casefold()
    if label in SEVERITIES:
        return float(SEVERITIES[label])
    with suppress(ValueError):
        weight = as_number(cell, decimal_comma=True)
        if 0 <= weight < math.inf:
            return weight
    raise ValueError(
        f"the severity {label[:40]!r} is neither a number from 0 up nor one of "
        f"{', '.join(SEVERITIES)}"
    )


def in_code_points(spans: list[StoredSpan], text: str, in_utf_16: bool) -> list[StoredSpan]:
    """Check spans against their text, and return them with offsets that count code points."""
    utf_16_offsets = [0, *accumulate(1 + (ord(character) > 0xFFFF) for character in text)]
    offsets = utf_16_offsets if in_utf_16 else range(len(text) + 1)
    code_point_at = {offset: place for place, offset in enumerate(offsets)}
    for span in spans:
        start, end = span["start"], span["end"]
        if start is None or (start in code_point_at and end in code_point_at):
            continue
        if end <= offsets[-1]:
            raise ValueError(f"the span from {start} to {end} cuts a character in two")
        message = (
            f"the span from {start} to {end} is outside the output, which has {offsets[-1]:,} "
            f"{'UTF-16 units' if in_utf_16 else 'code points'}"
        )
        if end <= utf_16_offsets[-1]:
            message += ". If it counts as a browser does, add --offsets utf-16"
        raise ValueError(message)
    return [
        span | {"start": code_point_at.get(span["start"]), "end": code_point_at.get(span["end"])}
        for span in spans
    ]
