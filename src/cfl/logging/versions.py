"""Reading the shards of a log in an earlier format version as if they were in today's."""

from collections.abc import Sequence

import pyarrow as pa

from cfl.logging.schema import CANDIDATE, EDITOR, FEATURES, REPLACED, SCHEMA, TOKEN_IDS

LACKING = {2: (EDITOR, REPLACED), 3: (REPLACED,)}
_CANDIDATE = pa.struct(
    [
        ("text", pa.string()),
        ("score", pa.float64()),
        ("features", pa.map_(pa.string(), pa.float64())),
        ("token_ids", TOKEN_IDS),
    ]
)


def stored_schema(current: pa.Schema, version: int) -> pa.Schema:
    if version in LACKING:
        return pa.schema(field for field in current if field.name not in LACKING[version])
    added = {name for name in SCHEMA.names if name.startswith("cfl_")}
    old = pa.field("candidates", pa.list_(_CANDIDATE))
    return pa.schema(old if f.name == old.name else f for f in current if f.name not in added)


def upgraded(table: pa.Table, current: pa.Schema, columns: Sequence[str] | None) -> pa.Table:
    stored = dict(zip(table.column_names, table.columns, strict=True))
    if "candidates" in stored and stored["candidates"].type.value_type == _CANDIDATE:
        stored["candidates"] = _lists(stored["candidates"].combine_chunks())
    wanted = [current.field(name) for name in columns or current.names]
    filled = [stored.get(field.name, pa.nulls(len(table), field.type)) for field in wanted]
    return pa.table(filled, schema=pa.schema(wanted))


def _lists(lists: pa.ListArray) -> pa.ListArray:
    text, score, features, token_ids = lists.values.flatten()
    pairs = pa.StructArray.from_arrays([features.keys, features.items], fields=FEATURES.value_type)
    known = [text, score, pa.ListArray.from_arrays(features.offsets, pairs), token_ids]
    unknown = [pa.nulls(len(text), field.type) for field in list(CANDIDATE)[len(known) :]]
    entries = pa.StructArray.from_arrays([*known, *unknown], fields=CANDIDATE)
    return pa.ListArray.from_arrays(lists.offsets, entries, mask=lists.is_null())
