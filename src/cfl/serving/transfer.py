"""Moving a journal's entries into the log's shards, each exactly once."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from cfl.logging.feedback.registry import KINDS
from cfl.logging.schema import (
    EDITOR,
    SCHEMA,
    TIME,
    schema_with,
    with_all_columns,
    with_columns,
)
from cfl.logging.store import Manifest
from cfl.logging.update import Change, updating
from cfl.records import RATER, Location
from cfl.serving.journal import Entry, Journal
from cfl.storage.arrow_input import in_arrow_memory
from cfl.storage.folds import source_buckets

FEEDBACK = ["reward", RATER, EDITOR, *(kind.column for kind in KINDS)]


def transfer(journal: Journal, location: Location, signature: str) -> None:
    """The manifest says how far it has come, so a kill at any moment doubles nothing."""
    has_more = True
    while has_more:
        with updating(location) as change:
            assert change.log is not None
            last = change.log.manifest.journals.get(journal.name, 0)
            entries, has_more = journal.after(last)
            if entries:
                manifest, last = _apply(change, entries, signature), entries[-1].number
                change.commit(replace(manifest, journals=manifest.journals | {journal.name: last}))
        journal.forget(last)


def _apply(change: Change, entries: Sequence[Entry], signature: str) -> Manifest:
    log = change.log
    assert log is not None
    manifest, given = log.manifest, dict[str, dict[str, Any]]()
    for entry in (entry for entry in entries if entry.kind != "row"):
        body = json.loads(entry.body)
        if entry.kind == "columns":
            systems = sorted({*manifest.systems, *body["systems"]})
            manifest = replace(manifest, kept=manifest.kept | body["kept"], systems=systems)
        else:
            given.setdefault(body["id"], {}).update(body)
    feedback = pa.Table.from_pylist(
        list(given.values()), pa.schema(map(SCHEMA.field, ["id", *FEEDBACK]))
    )
    rows = _rows([entry.body for entry in entries if entry.kind == "row"], manifest.kept)
    late = len(feedback) - _count_among(rows, feedback)
    # Most feedback is about the newest rows.
    for shard in reversed(manifest.shards):
        if late and (found := _count_among(log.read_shard(shard, ["id"]), feedback)):
            stored = with_all_columns(log.read_shard(shard), manifest.kept)
            change.replace(shard, _joined(stored, feedback))
            late -= found
    if len(rows):
        change.append(_joined(rows, feedback))
    filled = {
        name
        for table in (rows, feedback)
        for name in {*table.column_names} & {*SCHEMA.names}
        if table[name].null_count < len(table)
    }
    return replace(
        manifest,
        filled=sorted({*manifest.filled, *(name for name in filled if name.startswith("cfl_"))}),
        reward=manifest.reward or (signature if "reward" in filled else None),
    )


def _rows(lines: Sequence[str], kept: dict[str, str]) -> pa.Table:
    """Arrow parses them without Python's lock, so that requests are answered meanwhile."""
    schema = schema_with(kept)
    if not lines:
        return schema.empty_table()
    as_written = schema.set(schema.get_field_index(TIME), pa.field(TIME, pa.int64()))
    table = pyarrow.json.read_json(
        in_arrow_memory(data := "\n".join(lines).encode()),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(as_written),
    ).cast(schema)
    derived = {
        "propensity": pa.array(np.exp(table["log_propensity"].to_numpy())),
        "bucket": pa.array(source_buckets(table["x"].to_pylist()), pa.int16()),
    }
    return with_columns(table, derived)


def _count_among(rows: pa.Table, feedback: pa.Table) -> int:
    return pc.sum(pc.is_in(rows["id"], feedback["id"].combine_chunks())).as_py() or 0


def _joined(rows: pa.Table, feedback: pa.Table) -> pa.Table:
    given = feedback.take(pc.index_in(rows["id"], feedback["id"].combine_chunks()))
    return with_columns(rows, {name: pc.coalesce(given[name], rows[name]) for name in FEEDBACK})
