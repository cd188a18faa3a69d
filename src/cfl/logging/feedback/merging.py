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
    """Of feedback that a row already has."""


@dataclass(frozen=True, slots=True)
class FeedbackValue:
    """One value of one kind of feedback."""

    column: str
    value: Any
    by: str | None
    time: int
    """In microseconds since 1970."""


def credit_column(column: str) -> str:
    """Where a row says who gave this kind of feedback."""
    return RATER if column == "reward" else EDITOR


def merge(row: Row, given: FeedbackValue, repeats: Repeats) -> bool:
    """Change the row, and say whether that was needed. A value that gives way goes to REPLACED."""
    old, credit = row.get(given.column), credit_column(given.column)
    replaces = False

    def settle(first: Any, last: Any) -> Any:
        nonlocal replaces
        if repeats == "refuse":
            raise Contradiction("The row has other feedback of that kind.")
        replaces = repeats == "last"
        return last if replaces else first

    if old is None:
        new = given.value
    elif given.column in KIND_OF:
        new = KIND_OF[given.column].merged(old, given.value, settle)
    else:
        new = old if abs(old - given.value) <= SAME_REWARD else settle(old, given.value)
    if new == old:
        return False
    if replaces:
        set_aside(row, FeedbackValue(given.column, old, row.get(credit), given.time))
    row[given.column] = new
    # A new value never stands under the name of whoever gave the old one.
    row[credit] = given.by if replaces or credit == RATER else given.by or row.get(credit)
    return True


def set_aside(row: Row, given: FeedbackValue) -> None:
    """Keep a value that does not count."""
    value = json.dumps(given.value, ensure_ascii=False)
    note = {"column": given.column, "value": value, "by": given.by, "time": given.time}
    row[REPLACED] = [*(row.get(REPLACED) or ()), note]


def as_table(rows: Sequence[Row], columns: Sequence[str]) -> pa.Table:
    return pa.Table.from_pylist(rows, pa.schema(map(SCHEMA.field, columns)))
