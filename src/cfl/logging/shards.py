"""One Parquet shard: writing it, and reading it checked and in today's format version."""

import os
from collections.abc import Sequence
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cfl.logging.manifest import (
    SHARD_PREFIX,
    Shard,
)
from cfl.logging.schema import (
    CALL_COLUMNS,
    CANDIDATE,
    EDITOR,
    FEATURES,
    REPLACED,
    SCHEMA,
    TOKEN_IDS,
    TURNS,
)
from cfl.storage.arrow_input import ParquetReader, in_arrow_memory
from cfl.storage.folder import Folder
from cfl.storage.formats import LOG, digest

# The columns that each earlier format version lacks.
LACKING = {
    1: [name for name in SCHEMA.names if name.startswith("cfl_")],
    2: [EDITOR, REPLACED, TURNS, *CALL_COLUMNS],
    3: [REPLACED, TURNS, *CALL_COLUMNS],
    4: [TURNS, *CALL_COLUMNS],
    5: [*CALL_COLUMNS],
}
CANDIDATE_V1 = pa.struct(
    [
        ("text", pa.string()),
        ("score", pa.float64()),
        ("features", pa.map_(pa.string(), pa.float64())),
        ("token_ids", TOKEN_IDS),
    ]
)


def describe_shard(name: str, table: pa.Table, sha256: str, size: int) -> Shard:
    """Give the manifest's record of a shard that has this table, checksum and size in bytes."""
    return Shard(
        name,
        rows=len(table),
        rated=len(table) - table["reward"].null_count,
        candidates=pc.sum(pc.list_value_length(table["candidates"])).as_py() or 0,
        bytes=size,
        sha256=sha256,
        mebibytes=table.nbytes >> 20,
    )


def read_checked_shard(
    stream: IO[bytes], shard: Shard, columns: Sequence[str] | None, schema: pa.Schema, version: int
) -> pa.Table:
    """Read a shard of any format `version` in today's `schema`. Damage raises ValueError.

    A whole shard is checked against its SHA-256, and a few `columns` by their pages' checksums.
    """
    if columns is None:
        data = stream.read()
        if digest(data) != shard.sha256:
            raise ValueError("its checksum differs")
        stream = in_arrow_memory(data)
    file = ParquetReader(stream, checks_pages=True)
    is_old = version < LOG.version
    if not file.schema.equals(_old_schema(schema, version) if is_old else schema):
        raise ValueError("its columns differ from the manifest's")
    if file.rows != shard.rows or stream.seek(0, os.SEEK_END) != shard.bytes:
        raise ValueError("its size differs from the manifest's")
    table = file.read(columns)
    return _upgrade(table, schema, columns) if is_old else table


def _old_schema(current: pa.Schema, version: int) -> pa.Schema:
    schema = pa.schema(field for field in current if field.name not in LACKING.get(version, ()))
    if version == 1:
        candidates = pa.field("candidates", pa.list_(CANDIDATE_V1))
        return schema.set(schema.get_field_index("candidates"), candidates)
    return schema


def _upgrade(table: pa.Table, current: pa.Schema, columns: Sequence[str] | None) -> pa.Table:
    stored = dict(zip(table.column_names, table.columns, strict=True))
    if "candidates" in stored and stored["candidates"].type.value_type == CANDIDATE_V1:
        stored["candidates"] = _upgrade_candidates(stored["candidates"].combine_chunks())
    wanted = [current.field(name) for name in columns or current.names]
    filled = [stored.get(field.name, pa.nulls(len(table), field.type)) for field in wanted]
    return pa.table(filled, schema=pa.schema(wanted))


def _upgrade_candidates(lists: pa.ListArray) -> pa.ListArray:
    text, score, features, token_ids = lists.values.flatten()
    pairs = pa.StructArray.from_arrays([features.keys, features.items], fields=FEATURES.value_type)
    known = [text, score, pa.ListArray.from_arrays(features.offsets, pairs), token_ids]
    unknown = [pa.nulls(len(text), field.type) for field in list(CANDIDATE)[len(known) :]]
    entries = pa.StructArray.from_arrays([*known, *unknown], fields=CANDIDATE)
    return pa.ListArray.from_arrays(lists.offsets, entries, mask=lists.is_null())


ROW_GROUP_ROWS = 65_536


def shard_name(index: int, revision: int = 0) -> str:
    """Name a shard's file. Names sort as the rows do, and no name is used twice."""
    suffix = f"-r{revision}" if revision else ""
    return f"{SHARD_PREFIX}{index:06d}{suffix}.parquet"


def write_shard(folder: Folder, name: str, table: pa.Table) -> Shard:
    """Write a table in the log's schema as a shard, and give its record for the manifest."""
    sink = pa.BufferOutputStream()
    # Ids never repeat and floats seldom do, so a dictionary of them only takes time.
    repeating = [
        f.name for f in table.schema if f.name != "id" and not pa.types.is_floating(f.type)
    ]
    pq.write_table(
        table,
        sink,
        ROW_GROUP_ROWS,
        use_dictionary=repeating,
        compression="zstd",
        write_page_checksum=True,
    )
    data = sink.getvalue().to_pybytes()
    folder.write(name, data)
    return describe_shard(name, table, digest(data), len(data))


def finished_shard(folder: Folder, name: str, first_id: str) -> Shard | None:
    """Give the record of a shard from an earlier run, if it is whole and starts with this id."""
    if not folder.has(name):
        return None
    data = folder.read(name)
    try:
        table = ParquetReader(in_arrow_memory(data), checks_pages=True).read()
    except (pa.ArrowException, OSError):
        return None
    if table.column_names[: len(SCHEMA)] != SCHEMA.names or table["id"][0].as_py() != first_id:
        return None
    return describe_shard(name, table, digest(data), len(data))
