"""Logs that are read with some of their columns changed. The files stay as they are."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfl.logging.schema import with_columns
from cfl.logging.store import Log, Shard


class LogView(Log, ABC):
    """`by_shard` has a value for each row, under the name of the row's shard."""

    def __init__(self, log: Log, by_shard: Mapping[str, pa.Array]) -> None:
        vars(self).update(vars(log))
        self._log, self._by_shard = log, by_shard

    @abstractmethod
    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        """New values for some columns. Those that the table lacks are passed over."""

    @property
    def rated(self) -> int:
        return self._log.rated

    def only(self, shard: Shard) -> Log:
        view = copy.copy(self)
        view.manifest = super().only(shard).manifest
        view._log = self._log.only(shard)
        view._by_shard = {shard.name: self._by_shard[shard.name]}
        return view

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        table = self._log.read_shard(shard, columns)
        changes = self._changes(table, shard)
        return with_columns(table, {k: v for k, v in changes.items() if k in table.column_names})


class WithoutFeedback(LogView):
    """Only the rows for which `by_shard` is true keep their values in the `feedback` columns."""

    def __init__(self, log: Log, by_shard: Mapping[str, pa.Array], feedback: Sequence[str]) -> None:
        super().__init__(log, by_shard)
        self._feedback = feedback
        self._rated = sum(len(table[0].drop_null()) for table in self.tables(["reward"]))

    @property
    def rated(self) -> int:
        return self._rated

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        is_kept = self._by_shard[shard.name]
        present = (name for name in self._feedback if name in table.column_names)
        return {name: pc.if_else(is_kept, table[name], None) for name in present}
