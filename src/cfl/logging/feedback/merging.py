"""The one rule by which feedback joins a row, whether it comes by import or by a server."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from cfl.errors import CflError
from cfl.logging.feedback.kinds import STORED_KINDS
from cfl.logging.schema import EDITOR, REPLACED, SCHEMA
from cfl.records import RATER

Repeats = Literal["refuse", "first", "last"]
"""What to do with a value that contradicts the row's."""
Row = dict[str, Any]
"""A row's feedback by column. A column that is absent counts as null."""
KIND_OF = {kind.column: kind for kind in STORED_KINDS}
VALUE_COLUMNS = ["reward", *KIND_OF]
FEEDBACK_COLUMNS = [*VALUE_COLUMNS, RATER, EDITOR, REPLACED]
# One rating can differ in its last bits, by the way that it was read and scaled.
SAME_REWARD = 1e-12


class Contradiction(CflError):
    """New feedback differs from what the row already has of that kind."""


@dataclass(frozen=True, slots=True)
class FeedbackValue:
    """One value of one kind of feedback."""

    column: str
    value: Any
    by: str | None
    time: int
    """In microseconds since 1970."""


def credit_column(column: str) -> str:
    """Return the column that says who gave the feedback in this column."""
    return RATER if column == "reward" else EDITOR


def merge(row: Row, feedback: FeedbackValue, repeats: Repeats) -> bool:
    """Add feedback to a row in place, and say whether the row changed.

    `repeats` settles a contradiction. A value that is replaced is noted in the column REPLACED.
    """
    old = row.get(feedback.column)
    credit = credit_column(feedback.column)
    replaces = False

    def settle(first: Any, last: Any) -> Any:
        nonlocal replaces
        if repeats == "refuse":
            raise Contradiction("The row has other feedback of that kind.")
        replaces = repeats == "last"
        return last if replaces else first

    if old is None:
        new = feedback.value
    elif feedback.column in KIND_OF:
        new = KIND_OF[feedback.column].merged(old, feedback.value, settle)
    elif abs(old - feedback.value) <= SAME_REWARD:
        new = old
    else:
        new = settle(old, feedback.value)
    if new == old:
        return False
    if replaces:
        set_aside(row, FeedbackValue(feedback.column, old, row.get(credit), feedback.time))
    row[feedback.column] = new
    # A new value never stands under the name of whoever gave the old one.
    if replaces or credit == RATER:
        row[credit] = feedback.by
    else:
        row[credit] = feedback.by or row.get(credit)
    return True


def set_aside(row: Row, feedback: FeedbackValue) -> None:
    """Note a value that does not count in the row's column REPLACED."""
    value = json.dumps(feedback.value, ensure_ascii=False)
    note = {"column": feedback.column, "value": value, "by": feedback.by, "time": feedback.time}
    row[REPLACED] = [*(row.get(REPLACED) or ()), note]


def as_table(rows: Sequence[Row], columns: Sequence[str]) -> pa.Table:
    """Return these columns of the rows as a table with a log's types."""
    return pa.Table.from_pylist(rows, pa.schema(map(SCHEMA.field, columns)))
