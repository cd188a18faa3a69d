"""Joining one kind of feedback to its rows by id."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging.feedback.kinds import StoredFeedback
from cfl.logging.feedback.merging import Contradiction, FeedbackValue, Repeats, Row, as_table, merge
from cfl.logging.importing.incoming import IncomingRows
from cfl.logging.schema import EDITOR, REPLACED, with_rows

REPEATS_HINT = "Choose with --repeats first or --repeats last."


@dataclass(frozen=True, slots=True)
class Cell:
    value: Any
    editor: str | None
    position: int
    """Among the incoming rows."""


class Joiner:
    def __init__(
        self,
        kind: type[StoredFeedback],
        incoming: IncomingRows,
        entry_at: NDArray[np.intp],
        repeats: Repeats,
    ) -> None:
        """`entry_at` numbers the id of each incoming row."""
        self.kind, self.incoming, self.repeats = kind, incoming, repeats
        self.joined = 0
        self._cells: dict[int, list[Cell]] = {}
        start = 0
        for chunk in incoming:
            if kind.column in chunk.column_names:
                cells = zip(chunk[kind.column].to_pylist(), chunk[EDITOR].to_pylist(), strict=True)
                for position, (value, editor) in enumerate(cells, start):
                    if value is not None:
                        cell = Cell(value, editor, position)
                        self._cells.setdefault(int(entry_at[position]), []).append(cell)
            start += len(chunk)

    def join(
        self, table: pa.Table, rows: Iterable[int], entries: Iterable[int]
    ) -> tuple[pa.Table, list[int]]:
        """Give these rows of a table the feedback of these ids. Also says which rows changed."""
        wanted = {r: e for r, e in zip(rows, entries, strict=True) if e in self._cells}
        if not wanted:
            return table, []
        columns = [self.kind.column, EDITOR, REPLACED]
        stored = table.select(["y", *columns]).take(np.fromiter(wanted, np.intp)).to_pylist()
        changed = {
            place: row
            for (place, entry), row in zip(wanted.items(), stored, strict=True)
            if self._merge(row, self._cells[entry])
        }
        self.joined += len(changed)
        places = list(changed)
        return with_rows(table, places, as_table(list(changed.values()), columns)), places

    def _merge(self, row: Row, cells: list[Cell]) -> bool:
        if len(cells) == 1:
            return self._give(row, self._attached(cells[0], row["y"]), cells[0].editor, cells[0])
        # The files' own repeats are settled first, or each new import of them would replace again.
        agreed: Row = {}
        for cell in cells:
            self._give(agreed, self._attached(cell, row["y"]), cell.editor, cell)
        return self._give(row, agreed[self.kind.column], agreed[EDITOR], cells[0])

    def _attached(self, cell: Cell, shown: str) -> Any:
        try:
            return self.kind.attached(cell.value, shown, self.incoming.layout.offsets_in_utf_16)
        except ValueError as error:
            raise CflError(f"{self.incoming.describe_row(cell.position)}: {error}.") from None

    def _give(self, row: Row, value: Any, editor: str | None, cell: Cell) -> bool:
        given = FeedbackValue(self.kind.column, value, editor, self.incoming.time)
        try:
            return merge(row, given, self.repeats)
        except Contradiction:
            raise CflError(
                f"{self.incoming.describe_row(cell.position)} contradicts what this id already "
                f"has in --{self.kind.roles[0]}. {REPEATS_HINT}"
            ) from None
