"""Input for Arrow's readers that lets the process end cleanly.

Arrow's threads may let go of their input after a read has returned. If Python owns that input and
is shutting down by then, the process aborts. So they get only memory of Arrow's own, and a Python
stream is read without them.
"""

from collections.abc import Iterator, Sequence
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq


def in_arrow_memory(data: bytes) -> pa.NativeFile:
    """Copy the bytes into memory that Arrow owns, and open them as a file."""
    sink = pa.BufferOutputStream()
    sink.write(data)
    return pa.BufferReader(sink.getvalue())


class ParquetReader:
    """Reads a Parquet file, in Arrow's threads only if the stream is from `in_arrow_memory`."""

    def __init__(self, stream: IO[bytes], checks_pages: bool = False) -> None:
        self._uses_threads = isinstance(stream, pa.BufferReader)
        self._file = pq.ParquetFile(
            stream, pre_buffer=False, page_checksum_verification=checks_pages
        )
        self.schema: pa.Schema = self._file.schema_arrow
        self.rows: int = self._file.metadata.num_rows

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self._file.read(columns, use_threads=self._uses_threads)

    def batches(self, rows: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(rows, columns=columns, use_threads=self._uses_threads)
