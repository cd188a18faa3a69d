"""Joining one kind of feedback, besides ratings, to its rows by id."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging.feedback.kinds import StoredFeedback
from cfl.logging.feedback.merging import Contradiction, FeedbackValue, Repeats, Row, as_table, merge
from cfl.logging.importing.incoming import IncomingRows
from cfl.logging.schema import EDITOR, REPLACED, with_rows

REPEATS_HINT = "Choose with --repeats first or --repeats last."


class IncomingValue(NamedTuple):
    value: Any
    editor: str | None
    position: int
    """The place of its row among the incoming rows."""


class Joiner:
    """The incoming values of one kind of feedback, in memory by the index of their id."""

    def __init__(
        self,
        kind: type[StoredFeedback],
        incoming: IncomingRows,
        id_indices: NDArray[np.intp],
        repeats: Repeats,
    ) -> None:
        """`id_indices` has the index of each incoming row's id."""
        self.kind = kind
        self.incoming = incoming
        self.repeats = repeats
        self.joined = 0
        self._values: dict[int, list[IncomingValue]] = defaultdict(list)
        start = 0
        for table in incoming:
            if kind.column in table.column_names:
                rows = zip(table[kind.column].to_pylist(), table[EDITOR].to_pylist(), strict=True)
                for position, (value, editor) in enumerate(rows, start):
                    if value is not None:
                        id_index = int(id_indices[position])
                        self._values[id_index].append(IncomingValue(value, editor, position))
            start += len(table)

    def join(
        self, table: pa.Table, rows: list[int], id_indices: list[int]
    ) -> tuple[pa.Table, list[int]]:
        """Give these rows of a table the feedback of these ids. Return it, and the changed rows."""
        values_by_row = {
            row: self._values[id_index]
            for row, id_index in zip(rows, id_indices, strict=True)
            if id_index in self._values
        }
        if not values_by_row:
            return table, []
        columns = [self.kind.column, EDITOR, REPLACED]
        stored_rows = table.select(["y", *columns]).take(list(values_by_row)).to_pylist()
        changed_rows, new_feedback = [], []
        for (row, values), stored in zip(values_by_row.items(), stored_rows, strict=True):
            if self._merge_all(stored, values):
                changed_rows.append(row)
                new_feedback.append(stored)
        self.joined += len(changed_rows)
        return with_rows(table, changed_rows, as_table(new_feedback, columns)), changed_rows

    def _merge_all(self, stored: Row, values: list[IncomingValue]) -> bool:
        # The files' own repeats are settled first, or each new import of them would replace again.
        agreed: Row = {}
        for value, editor, position in values:
            try:
                value = self.kind.aligned_with_output(
                    value, stored["y"], self.incoming.layout.offsets_in_utf_16
                )
            except ValueError as error:
                raise CflError(f"{self.incoming.describe_row(position)}: {error}.") from None
            if len(values) == 1:
                return self._merge(stored, value, editor, position)
            self._merge(agreed, value, editor, position)
        return self._merge(stored, agreed[self.kind.column], agreed[EDITOR], values[0].position)

    def _merge(self, row: Row, value: Any, editor: str | None, position: int) -> bool:
        feedback = FeedbackValue(self.kind.column, value, editor, self.incoming.time)
        try:
            return merge(row, feedback, self.repeats)
        except Contradiction:
            raise CflError(
                f"{self.incoming.describe_row(position)} contradicts what this id already "
                f"has in --{self.kind.roles[0]}. {REPEATS_HINT}"
            ) from None
