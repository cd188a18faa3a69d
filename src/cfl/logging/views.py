"""Logs that are read with some of their rows or columns changed. The files stay as they are."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfl.logging.manifest import Shard
from cfl.logging.schema import with_columns
from cfl.logging.store import Log


class LogView(Log):
    """A log that reads through another. `by_shard` has what it needs, under each shard's name."""

    def __init__(self, log: Log, by_shard: Mapping[str, Any]) -> None:
        vars(self).update(vars(log))
        self._log, self._by_shard = log, by_shard
        self._originals = {shard.name: shard for shard in log.manifest.shards}

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        """Give new values for some columns. Those that the table lacks are ignored."""
        return {}

    def _read_original(self, shard: Shard, columns: Sequence[str] | None) -> pa.Table:
        return self._log.read_shard(self._originals[shard.name], columns)

    def only(self, shard: Shard) -> Log:
        view = copy.copy(self)
        view.manifest = super().only(shard).manifest
        view._log = self._log.only(self._originals.get(shard.name, shard))
        view._originals = {original.name: original for original in view._log.manifest.shards}
        view._by_shard = {}
        if shard.name in self._by_shard:
            view._by_shard = {shard.name: self._by_shard[shard.name]}
        return view

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        table = self._read_original(shard, columns)
        changes = self._changes(table, shard)
        present = {name: changes[name] for name in changes if name in table.column_names}
        return with_columns(table, present)


class WithoutFeedback(LogView):
    """The log with nulls in the `feedback` columns of the rows for which `by_shard` is false."""

    def __init__(self, log: Log, by_shard: Mapping[str, pa.Array], feedback: Sequence[str]) -> None:
        super().__init__(log, by_shard)
        self._feedback = feedback
        self._rated = sum(len(table[0].drop_null()) for table in self.tables(["reward"]))

    @property
    def rated(self) -> int:
        return self._rated

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        is_unchanged = self._by_shard[shard.name]
        present = (name for name in self._feedback if name in table.column_names)
        return {name: pc.if_else(is_unchanged, table[name], None) for name in present}
