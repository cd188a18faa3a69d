"""What some logs have for a memory, in the order in which it was written."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.study import Study
from cfl.evaluation.weighting.shard_sums import RowChoice
from cfl.features.tokens import Hashes
from cfl.feedback.remembered import RememberedRow, RowsToRemember
from cfl.logging.forgotten import forgotten_rows
from cfl.logging.schema import EDITOR, with_columns
from cfl.logging.store import BLOCK_ROWS
from cfl.memory.entries import CORRECTED, Entry
from cfl.memory.memory import REPLAYED_ROWS
from cfl.policies.remembering import MemoryStage
from cfl.policies.trained_on import IDENTITY_COLUMNS, identities
from cfl.records import RATER


@dataclass(frozen=True)
class JudgingRow:
    row: RememberedRow
    buckets: NDArray[np.int64]
    """[K], as in `Moments`."""


@dataclass(frozen=True)
class History:
    entries: Sequence[Entry]
    judging: Sequence[JudgingRow]
    """The latest corrected rows that taught neither the start nor the incumbent."""
    lacks_right_outputs: bool


def read_history(
    study: Study, wanted: RowsToRemember, earlier: MemoryStage | None, seen: SeenRows
) -> History:
    """Read the logs' entries. Those of an `earlier` memory that the logs lack come first."""
    choice = RowChoice(study.units, study.rows_are_independent, seen)
    entries: list[Entry] = []
    judging = deque[JudgingRow](maxlen=REPLAYED_ROWS)
    for log in study.opened_logs.as_stored:
        for shard in log.manifest.shards:
            table = wanted.table_of(log, shard)
            for start in range(0, len(table), BLOCK_ROWS):
                block = table.slice(start, BLOCK_ROWS)
                buckets, is_seen = (
                    choice.buckets(_with_raters(block), len(entries)),
                    seen.in_table(block),
                )
                for row in wanted.rows_in(log, block):
                    entries.append(row.entry)
                    if row.entry.kind == CORRECTED and row.is_usual and not is_seen[row.place]:
                        judging.append(JudgingRow(row, buckets[:, row.place]))
    if earlier:
        entries = [*earlier.without(rows_of(study)).entries, *entries]
    return History(entries, list(judging), wanted.lacks_right_outputs)


def _with_raters(table: pa.Table) -> pa.Table:
    """Whoever corrected a row is its rater here."""
    return with_columns(table, {RATER: table[EDITOR]})


def rows_of(study: Study) -> Hashes:
    """Give the hashes of all the logs' rows, the forgotten ones too."""
    parts = []
    for log in study.opened_logs.as_stored:
        parts.append(forgotten_rows(log))
        for table in log.tables(IDENTITY_COLUMNS):
            parts.append(identities(*(column.to_pylist() for column in table.columns)))
    return np.concatenate(parts)
