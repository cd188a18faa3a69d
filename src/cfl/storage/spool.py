"""A list that moves to a temporary file when it grows, so memory does not follow the log's size."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
MEMORY_BYTES = 128 << 20


class Spool(Generic[T]):
    """The file has no name and dies with the process, so only our own pickles are ever read."""

    def __init__(self, memory_bytes: int = MEMORY_BYTES) -> None:
        self._free_bytes = memory_bytes
        self._in_memory: list[T] = []
        self._offsets: list[int] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, item: T) -> None:
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        self._free_bytes -= len(data)
        if self._free_bytes >= 0:
            self._in_memory.append(item)
        else:
            self._offsets.append(self._file.seek(0, os.SEEK_END))
            self._file.write(data)

    def __len__(self) -> int:
        return len(self._in_memory) + len(self._offsets)

    def __getitem__(self, index: int) -> T:
        if index < len(self._in_memory):
            return self._in_memory[index]
        self._file.seek(self._offsets[index - len(self._in_memory)])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[T]:
        return (self[index] for index in range(len(self)))
