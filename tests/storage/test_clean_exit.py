"""Arrow's threads hold nothing of Python's, since one that lets go of it at exit aborts."""

import threading

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileOpener

import cfl
from cfl.logging.store import Log
from cfl.storage.arrow_input import in_arrow_memory


@pytest.fixture
def reading_threads(monkeypatch):
    threads = set()

    def read(self, *size):
        threads.add(threading.get_ident())
        return self.f.read(*size)

    monkeypatch.setattr(LocalFileOpener, "read", read)
    return threads


@pytest.fixture
def imported(tmp_path):
    def make():
        rows = pd.DataFrame({"x": list("abc"), "y": list("def"), "reward": [0.0, 0.5, 1.0]})
        pq.write_table(pa.Table.from_pandas(rows), file := tmp_path / "rows.parquet")
        roles = {name: name for name in rows}
        cfl.import_log(cfl.ImportSettings(files=file, **roles, out=tmp_path / "log"))
        return tmp_path / "log"

    return make


def test_bytes_for_arrow_are_a_copy_of_its_own():
    reader = in_arrow_memory(data := bytearray(b"before"))
    data[:] = b"after!"
    assert reader.read() == b"before"


def test_an_imported_parquet_file_is_read_by_none_of_arrows_threads(imported, reading_threads):
    imported()
    assert reading_threads == {threading.get_ident()}


def test_a_shards_columns_are_read_by_none_of_arrows_threads(imported, reading_threads):
    log = Log(imported())
    reading_threads.clear()
    assert [table["reward"].to_pylist() for table in log.tables(["x", "reward"])] == [[0, 0.5, 1]]
    assert reading_threads == {threading.get_ident()}
