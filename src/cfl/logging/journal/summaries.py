"""What a journal stores of a response to check its feedback by: no text, only sizes and hashes."""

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
"""The output's `length`, the indices of its `wide` characters, and a hash of each feedback."""


def oldest_feedback_time(margin_days: float = 0) -> int:
    """Give the time of the oldest response that can still get feedback, in µs since 1970."""
    return round((time.time() - (FEEDBACK_DAYS + margin_days) * 24 * 3600) * 1e6)


def summary_of(output: str) -> Summary:
    """Give the summary of a response with this output, and no feedback yet."""
    wide = []
    if max(output, default="") >= WIDE:
        wide = [index for index, character in enumerate(output) if character >= WIDE]
    return {"length": len(output), "wide": wide}


def stand_in_text(summary: Summary) -> str:
    """Give a text in which the offsets of spans count as they do in the response's output."""
    wide = set(summary["wide"])
    return "".join(WIDE if index in wide else "x" for index in range(summary["length"]))


def note_feedback(summary: Summary, feedback: FeedbackValue, repeats: Repeats) -> bool:
    """Merge feedback into a summary as `merge` would into its row, and say whether it was new."""
    row = {feedback.column: summary.get(feedback.column)}
    is_new = merge(row, replace(feedback, value=_without_text(feedback.value)), repeats)
    summary[feedback.column] = row[feedback.column]
    return is_new


def rows_open_to_feedback(table: pa.Table, margin_days: float = 0) -> pa.Table:
    """Select the rows that a journal has summaries of, with their times in microseconds."""
    table = with_columns(table, {TIME: table[TIME].cast(pa.int64())})
    is_recent = pc.greater(table[TIME], oldest_feedback_time(margin_days))
    # An imported row may have a time too, and an id that no database could index.
    return table.filter(pc.and_(is_recent, pc.match_substring_regex(table["id"], POSSIBLE_ID)))


def summaries_of(table: pa.Table) -> Iterator[tuple[str, int, Summary]]:
    """Yield the id, the time and the summary of each row that can still get feedback."""
    for batch in rows_open_to_feedback(table).to_batches(4096):
        for row in batch.to_pylist():
            hashes = {
                name: _without_text(row[name]) for name in VALUE_COLUMNS if row[name] is not None
            }
            yield row["id"], row[TIME], summary_of(row["y"]) | hashes


def _without_text(value: Any) -> float | str:
    return value if isinstance(value, float) else digest(value)[:16]
