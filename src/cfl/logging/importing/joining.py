"""Joining one kind of feedback to its rows by id."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging.feedback.base import Kind
from cfl.logging.importing.incoming import Incoming
from cfl.logging.schema import EDITOR, SCHEMA, with_columns

REPEATS_HINT = "Choose with --repeats first or --repeats last."


@dataclass(frozen=True)
class Given:
    value: Any
    editor: str | None
    position: int
    """Among the incoming rows."""


class Joiner:
    def __init__(
        self, kind: type[Kind], incoming: Incoming, entry_at: NDArray[np.intp], repeats: str
    ) -> None:
        """`entry_at` numbers the id of each incoming row."""
        self.kind, self.incoming, self.repeats = kind, incoming, repeats
        self.joined = 0
        self._given: dict[int, list[Given]] = {}
        start = 0
        for chunk in incoming:
            if kind.column in chunk.column_names:
                cells = zip(chunk[kind.column].to_pylist(), chunk[EDITOR].to_pylist(), strict=True)
                for position, (value, editor) in enumerate(cells, start):
                    if value is not None:
                        given = Given(value, editor, position)
                        self._given.setdefault(int(entry_at[position]), []).append(given)
            start += len(chunk)

    def join(
        self, table: pa.Table, rows: Iterable[int], entries: Iterable[int]
    ) -> tuple[pa.Table, list[int]]:
        """Give these rows of a table the feedback of these ids. Also says which rows changed."""
        column, changed = self.kind.column, list[int]()
        if not (wanted := [(r, e) for r, e in zip(rows, entries, strict=True) if e in self._given]):
            return table, changed
        outputs, values, editors = (table[name].to_pylist() for name in ("y", column, EDITOR))
        for row, entry in wanted:
            before = values[row]
            for given in self._given[entry]:
                if (value := self._with(values[row], given, outputs[row])) != values[row]:
                    values[row], editors[row] = value, given.editor or editors[row]
            changed += [row] * (values[row] != before)
        self.joined += len(changed)
        columns = {column: values, EDITOR: editors}
        arrays = {name: pa.array(cells, SCHEMA.field(name).type) for name, cells in columns.items()}
        return with_columns(table, arrays), changed

    def _with(self, old: Any, given: Given, shown: str) -> Any:
        try:
            new = self.kind.attached(given.value, shown, self.incoming.layout.offsets_in_utf_16)
        except ValueError as error:
            raise CflError(f"{self.incoming.describe_row(given.position)}: {error}.") from None
        return new if old is None else self.kind.merged(old, new, partial(self._settle, given))

    def _settle(self, given: Given, old: Any, new: Any) -> Any:
        if self.repeats == "refuse":
            raise CflError(
                f"{self.incoming.describe_row(given.position)} contradicts what this id already "
                f"has in --{self.kind.roles[0]}. {REPEATS_HINT}"
            )
        return new if self.repeats == "last" else old
