"""What a journal keeps of a response, to check its feedback by: no text, only shapes and hashes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfl.logging.feedback.merging import VALUE_COLUMNS, FeedbackValue, Repeats, merge
from cfl.logging.schema import TIME, with_columns
from cfl.storage.formats import digest

FEEDBACK_DAYS = 30
COLUMNS = ["id", TIME, "y", *VALUE_COLUMNS]
# The first character that takes two units of UTF-16.
WIDE = "\U00010000"
POSSIBLE_ID = r"\A[^\x00]{1,200}\z"
Summary = dict[str, Any]


def oldest_time(margin_days: float = 0) -> int:
    """Of a response that can still get feedback, in microseconds since 1970."""
    return round((time.time() - (FEEDBACK_DAYS + margin_days) * 24 * 3600) * 1e6)


def summary_of(output: str) -> Summary:
    wide = [] if max(output, default="") < WIDE else [k for k, c in enumerate(output) if c >= WIDE]
    return {"length": len(output), "wide": wide}


def text_like(summary: Summary) -> str:
    """A text in which spans count as they do in the response's output."""
    wide = set(summary["wide"])
    return "".join(WIDE if place in wide else "x" for place in range(summary["length"]))


def note_feedback(summary: Summary, given: FeedbackValue, repeats: Repeats) -> bool:
    """As `merge` does for the row itself."""
    row = {given.column: summary.get(given.column)}
    is_new = merge(row, replace(given, value=_token(given.value)), repeats)
    summary[given.column] = row[given.column]
    return is_new


def recent_rows(table: pa.Table, margin_days: float = 0) -> pa.Table:
    """The rows that a journal has summaries of, with their times in microseconds."""
    table = with_columns(table, {TIME: table[TIME].cast(pa.int64())})
    is_recent = pc.greater(table[TIME], oldest_time(margin_days))
    # An imported row may have a time too, and an id that no database could index.
    return table.filter(pc.and_(is_recent, pc.match_substring_regex(table["id"], POSSIBLE_ID)))


def summaries_of(table: pa.Table) -> Iterator[tuple[str, int, Summary]]:
    """Of the rows that can still get feedback, each with its id and its time."""
    for batch in recent_rows(table).to_batches(4096):
        for row in batch.to_pylist():
            given = {name: _token(row[name]) for name in VALUE_COLUMNS if row[name] is not None}
            yield row["id"], row[TIME], summary_of(row["y"]) | given


def _token(value: Any) -> float | str:
    return value if isinstance(value, float) else digest(value)[:16]
