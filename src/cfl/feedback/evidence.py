"""What a served row may teach, where its engine failed or its stream broke off."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cfl.feedback.registry import KINDS
from cfl.logging.manifest import Shard
from cfl.logging.schema import BROKEN_OFF, FAILED, SYSTEM
from cfl.logging.store import Log
from cfl.logging.views import LogView, WithoutFeedback


class WithFailures(LogView):
    """A row that another engine had to answer is that of the engine that was drawn.

    Its rating is the worst. An unrated one stays so, or failures would outweigh the few ratings.
    """

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        if {SYSTEM, "reward"}.isdisjoint(table.column_names):
            return {}
        failed, changes = self._read_original(shard, [FAILED])[0], {}
        if SYSTEM in table.column_names:
            changes[SYSTEM] = pc.coalesce(failed, table[SYSTEM])
        if "reward" in table.column_names:
            changes["reward"] = pc.multiply(table["reward"], failed.is_null().cast(pa.float64()))
        return changes


def without_broken_streams(log: Log) -> Log:
    """Give the log less the feedback on streams that broke off."""
    if BROKEN_OFF not in log.manifest.filled:
        return log
    is_whole = {s.name: log.read_shard(s, [BROKEN_OFF])[0].is_null() for s in log.manifest.shards}
    return WithoutFeedback(log, is_whole, ["reward", *(kind.column for kind in KINDS)])


def as_evidence(log: Log) -> Log:
    """Give the log as learners and judges read it."""
    return without_broken_streams(WithFailures(log, {}) if FAILED in log.manifest.filled else log)
