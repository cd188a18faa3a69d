"""Choosing some of a log's rows with `--where`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cfl.errors import CflError
from cfl.logging.cells import NUMBER, as_number
from cfl.logging.columnwise import BadCell, convert_cells
from cfl.logging.conditions import COMPARISONS, Condition
from cfl.logging.manifest import Manifest, Shard
from cfl.logging.schema import EDITOR, SYSTEM, TIME, VERSION, systems_in
from cfl.logging.shards import describe_shard
from cfl.logging.store import Log
from cfl.logging.views import LogView
from cfl.records import RATER
from cfl.storage.formats import digest
from cfl.texts import field_text, in_words, loose_name

Mask = NDArray[np.bool_]
BUILT_IN_COLUMNS = ("id", "x", TIME, RATER, EDITOR, VERSION, "y", SYSTEM)
# Rows that are chosen by these no longer have the chances that the log gives them.
OUTCOMES = ("y", SYSTEM, "reward", "propensity", "log_propensity")


def parse_conditions(log: Log, where: Sequence[str]) -> list[Condition]:
    """Parse the texts of `--where`, and spell each one's column as the log does."""
    known = [*log.manifest.kept, *BUILT_IN_COLUMNS]
    spellings = {loose_name(name): name for name in reversed(known)}
    conditions = []
    for condition in map(Condition.parse, where):
        name = spellings.get(loose_name(condition.column))
        if name is None:
            raise CflError(
                f"--where cannot go by {condition.column!r}. {log} has {in_words(known)}."
            )
        if name == TIME and condition.time is None:
            raise CflError(
                f"{TIME} is compared with a date or a time, such as 2026-12-31 or "
                f"2026-12-31T18:00, and not with {condition.value!r}."
            )
        value = condition.value
        if log.manifest.kept.get(name) == "number" and NUMBER.fullmatch(value):
            value = field_text(as_number(value, decimal_comma=True))
        if log.rows and name.startswith("cfl_") and name not in log.manifest.filled:
            kept = in_words(list(log.manifest.kept)) or "none"
            raise CflError(f"No row of {log} has a {name}. Its kept columns are: {kept}.")
        conditions.append(replace(condition, column=name, value=value))
    return conditions


def rows_meeting(conditions: Iterable[Condition], table: pa.Table) -> Mask:
    """Say of each row whether it meets all of the conditions, [B]."""
    wanted = np.ones(len(table), dtype=bool)
    for condition in conditions:
        wanted &= _test_column(condition, table[condition.column].combine_chunks()).to_numpy(False)
    return wanted


def _test_column(condition: Condition, column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        # Nearly every row has a time of its own, so these are compared all at once.
        times = column.to_pandas()
        if not isinstance(condition.time, datetime):
            times = times.dt.floor("D")
        moment = pd.Timestamp(condition.time)
        if moment.tzinfo is None:
            moment = moment.tz_localize("UTC")
        return pa.array(COMPARISONS[condition.sign](times, moment))

    def test_cell(cell: Any) -> bool:
        return condition.is_met_by(None if cell is None else field_text(cell))

    try:
        return convert_cells(test_cell, pa.bool_(), column)
    except BadCell as error:
        raise CflError(f"--where {condition}: in the column, {error}.") from None


def select_rows(log: Log, where: Sequence[str]) -> Log:
    """Give a view of the rows that meet `where`, refusing conditions that would bias a figure."""
    if not where:
        return log
    outcomes = (*OUTCOMES, VERSION) if log.manifest.split else OUTCOMES
    for condition in map(Condition.parse, where):
        if loose_name(condition.column) in map(loose_name, outcomes):
            raise CflError(
                f"--where cannot go by {condition.column}: choosing rows by what was shown, or by "
                "how it was rated, would bias every figure."
            )
    conditions = parse_conditions(log, where)
    columns = list({condition.column for condition in conditions})
    masks = {
        s.name: rows_meeting(conditions, log.read_shard(s, columns)) for s in log.manifest.shards
    }
    return SelectedRows(log, masks)


class SelectedRows(LogView):
    """The rows for which `by_shard` is true, as if the log had no others."""

    def __init__(self, log: Log, by_shard: Mapping[str, Mask]) -> None:
        super().__init__(log, by_shard)
        shards = [self._part_of(s) for s in log.manifest.shards if by_shard[s.name].any()]
        self.manifest = replace(log.manifest, shards=shards)
        self.manifest = _narrowed_manifest(self)

    def _part_of(self, shard: Shard) -> Shard:
        wanted = self._by_shard[shard.name]
        if wanted.all():
            return shard
        content = digest([shard.sha256, digest(wanted.tobytes())])
        table = self.read_shard(shard, ["reward", "candidates"])
        return describe_shard(shard.name, table, content, shard.bytes)

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        table, wanted = self._read_original(shard, columns), self._by_shard[shard.name]
        return table if wanted.all() else table.filter(wanted)


def _narrowed_manifest(log: Log) -> Manifest:
    """Its manifest, with only the kinds of feedback and the engines that its rows have."""
    manifest, filled, systems = log.manifest, set[str](), set[str]()
    columns = ["bucket", *manifest.filled]
    if manifest.systems and log.has_candidates:
        columns.append("candidates")
    for table in log.tables(columns):
        filled |= {name for name in manifest.filled if table[name].null_count < len(table)}
        systems |= systems_in(table)
    return replace(
        manifest,
        filled=sorted(filled),
        systems=[name for name in manifest.systems if name in systems],
    )
