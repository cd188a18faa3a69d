"""A memory's entries as a Parquet file."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from cfl.memory.entries import Entry, shared_scope
from cfl.storage.arrow_input import ParquetReader, in_arrow_memory

TEXTS = ("source", "output", "correction", "kind", "editor")
SCHEMA = pa.schema(
    [
        ("row", pa.uint64()),
        *((name, pa.string()) for name in (*TEXTS, "language", "client")),
        ("teaches_edits", pa.bool_()),
    ]
)


def as_parquet(entries: Sequence[Entry]) -> bytes:
    columns = {
        name: [getattr(e, name) for e in entries] for name in ("row", *TEXTS, "teaches_edits")
    }
    columns["language"] = [entry.scope.language for entry in entries]
    columns["client"] = [entry.scope.client for entry in entries]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, SCHEMA), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def from_parquet(data: bytes) -> list[Entry]:
    table = ParquetReader(in_arrow_memory(data)).read()
    row, source, output, correction, kind, editor, language, client, teaches = (
        table[name].to_pylist() for name in SCHEMA.names
    )
    scopes = map(shared_scope, language, client)
    return list(map(Entry, row, source, output, correction, kind, editor, scopes, teaches))
