"""Reading and checking the spans of marked errors. A bad one raises ValueError."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import pyarrow as pa

from cfl.chats.literals import parse_literal
from cfl.logging.cells import as_number, as_text, is_blank
from cfl.logging.schema import SPAN

StoredSpan = dict[str, Any]
# Until it is aligned with its output, a span also has the text that it quotes, and its dialect.
INCOMING_SPAN = pa.struct([*SPAN, ("quote", pa.string()), ("is_esa", pa.bool_())])
# The weights of MQM.
SEVERITIES = {"neutral": 0, "no-error": 0, "trivial": 0.1, "minor": 1, "major": 5, "critical": 25}
EXAMPLE = '[{"start": 0, "end": 4}]'
# ESA's tools show this after the output, for a rater to mark an omission.
MISSING_MARK = " [MISSING]"
ESA_KEYS = ("start_i", "end_i")


def as_spans(cell: Any) -> list[StoredSpan] | None:
    """Read a cell's spans. An empty list means no error, and an empty cell gives None."""
    if is_blank(cell):
        return None
    spans = cell
    if isinstance(cell, str | bytes):
        with suppress(ValueError):
            spans = parse_literal(as_text(cell) or "")
    if isinstance(spans, dict):
        spans = [spans]
    if not (isinstance(spans, list) and all(isinstance(span, dict) for span in spans)):
        raise ValueError(f"the spans {str(cell)[:40]!r} are not a JSON list such as {EXAMPLE}")
    fields = [{str(key).casefold(): value for key, value in span.items()} for span in spans]
    # In Appraise, a span that a rater is taking back is undecided.
    return [_as_span(span) for span in fields if span.get("severity") != "undecided"]


def _as_span(fields: dict[str, Any]) -> StoredSpan:
    is_esa = {"start_i", "end_i"} <= fields.keys()
    if not (is_esa or {"start", "end"} <= fields.keys()):
        raise ValueError(f"a span lacks its start or its end. Write spans as in {EXAMPLE}")
    start, end = (_as_offset(fields[key]) for key in (ESA_KEYS if is_esa else ("start", "end")))
    if is_esa and end is not None:
        # Its end is the last marked character.
        end += 1
    if (start is None) != (end is None) or (start or 0) > (end or 0):
        raise ValueError(f"the span from {start} to {end} does not run forward")
    quote = as_text(fields["text"]) if isinstance(fields.get("text"), str) else None
    severity = _as_severity(fields.get("severity", _severity_among(fields.get("labels"))))
    return {"start": start, "end": end, "severity": severity, "quote": quote, "is_esa": is_esa}


def _severity_among(labels: Any) -> str | None:
    words = [str(label).casefold() for label in labels] if isinstance(labels, list) else []
    return next((word for word in words if word in SEVERITIES), None)


def _as_offset(cell: Any) -> int | None:
    if is_blank(cell) or str(cell).casefold() == "missing":
        return None
    offset = as_number(cell)
    if not (offset.is_integer() and 0 <= offset < 1 << 30):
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
    if not spans:
        return []
    code_points = range(len(text) + 1)
    utf_16: Sequence[int] = code_points
    if not text.isascii():
        utf_16 = [0, *accumulate(1 + (ord(character) > 0xFFFF) for character in text)]
    aligned = []
    for span in spans:
        start, end = span["start"], span["end"]
        if start is not None and span.get("quote"):
            start, end = _place_of_quote(span["quote"], start, text, utf_16, in_utf_16)
        elif start is not None and span.get("is_esa"):
            start, end = _place_in_esa(start, end, utf_16)
        elif start is not None:
            start, end = _place(start, end, utf_16, in_utf_16)
        aligned.append({"start": start, "end": end, "severity": span["severity"]})
    return aligned


def _place(start: int, end: int, utf_16: Sequence[int], in_utf_16: bool) -> tuple[int, int]:
    """`utf_16` has the offset of each code point, and of the text's end, as a browser counts."""
    offsets = utf_16 if in_utf_16 else range(len(utf_16))
    if end > offsets[-1]:
        message = (
            f"the span from {start} to {end} is outside the output, which has {offsets[-1]:,} "
            f"{'UTF-16 units' if in_utf_16 else 'code points'}"
        )
        if end <= utf_16[-1]:
            message += ". If it counts as a browser does, add --offsets utf-16"
        raise ValueError(message)
    first, last = bisect_left(offsets, start), bisect_left(offsets, end)
    if (offsets[first], offsets[last]) != (start, end):
        raise ValueError(f"the span from {start} to {end} cuts a character in two")
    return first, last


def _place_in_esa(start: int, end: int, utf_16: Sequence[int]) -> tuple[int | None, int | None]:
    """Its tools count as a browser does, and a span past the text's end is an omission."""
    length = utf_16[-1]
    if end > length + len(MISSING_MARK):
        raise ValueError(f"the span from {start} to {end - 1} is outside the output")
    if start >= length:
        return None, None
    return bisect_right(utf_16, start) - 1, bisect_left(utf_16, min(end, length))


def _place_of_quote(
    quote: str, start: int, text: str, utf_16: Sequence[int], in_utf_16: bool
) -> tuple[int, int]:
    """The quoted text decides. The offset only chooses among the places that have it."""
    if quote not in text:
        # Label Studio spells a line break out.
        quote = quote.replace("\\n", "\n")
    starts = [start, bisect_left(utf_16, start)]
    if in_utf_16:
        starts.reverse()
    starts.append(len(text.encode()[:start].decode(errors="ignore")))
    if text.count(quote) == 1:
        starts.append(text.index(quote))
    for place in starts:
        if text.startswith(quote, place):
            return place, place + len(quote)
    raise ValueError(f"a span quotes {quote[:40]!r}, which the output does not have at {start}")
