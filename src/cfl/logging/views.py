"""Logs that are read with some of their rows or columns changed. The files stay as they are."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfl.logging.schema import with_columns
from cfl.logging.store import Log, Shard


class LogView(Log):
    """`by_shard` has what the view needs for each shard, under that shard's name."""

    def __init__(self, log: Log, by_shard: Mapping[str, Any]) -> None:
        vars(self).update(vars(log))
        self._log, self._by_shard = log, by_shard
        self._originals = {shard.name: shard for shard in log.manifest.shards}

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        """New values for some columns. Those that the table lacks are passed over."""
        return {}

    def _stored(self, shard: Shard, columns: Sequence[str] | None) -> pa.Table:
        return self._log.read_shard(self._originals[shard.name], columns)

    def only(self, shard: Shard) -> Log:
        view = copy.copy(self)
        view.manifest = super().only(shard).manifest
        view._log = self._log.only(self._originals.get(shard.name, shard))
        view._originals = {one.name: one for one in view._log.manifest.shards}
        view._by_shard = {name: self._by_shard[name] for name in {shard.name} & {*self._by_shard}}
        return view

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        table = self._stored(shard, columns)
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
