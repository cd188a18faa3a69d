"""A user's lists and DataFrames, standing where the names of files do."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

from cfl.errors import CflError


class InMemory(os.PathLike[str]):
    """Stands for a file. Its path names none, and only tells one content from another."""

    digest: str
    name: str

    def __fspath__(self) -> str:
        return f"({self.name}, {self.digest[:12]})"

    def __str__(self) -> str:
        return self.name


class InMemoryTexts(InMemory):
    def __init__(self, texts: Iterable[Any], role: str) -> None:
        self.texts, self.name = list(texts), f"the list given as {role}"
        for index, text in enumerate(self.texts):
            if not isinstance(text, str):
                raise CflError(f"Item {index} of {self} is {text!r:.40}, which is no text.")
        self.digest = hashlib.sha256(json.dumps(self.texts).encode()).hexdigest()


class InMemoryTable(InMemory):
    def __init__(self, frame: Any) -> None:
        self.name = "the DataFrame"
        # A named index, such as the ids, counts among the columns.
        index_names = [name for name in frame.index.names if name and name not in frame.columns]
        self.frame = frame.reset_index(index_names) if index_names else frame.copy()
        content = self.frame.to_csv(index=False).encode(errors="replace")
        self.digest = hashlib.sha256(content).hexdigest()


def in_memory(value: Any, role: str, as_table: bool) -> Any:
    """Wrap a list, Series, array or DataFrame as an `InMemory`, and return anything else unchanged.

    `role` names the setting in messages. `as_table` says that it takes a table, and not texts.
    """
    if hasattr(value, "itertuples"):
        if as_table:
            return InMemoryTable(value)
        if value.shape[1] != 1:
            raise CflError(f"{role} takes one column of the DataFrame, such as frame['source'].")
        value = value.iloc[:, 0]
    is_texts = isinstance(value, list) or getattr(value, "ndim", None) == 1
    return InMemoryTexts(value, role) if is_texts and not as_table else value


def names_files(items: list[Any]) -> bool:
    """Say whether every item is a path, a URL, or the name of a file that exists."""
    return all(map(_is_location, items))


def _is_location(item: Any) -> bool:
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    is_url = "://" in item and item.partition("://")[0].isalnum()
    return is_url or os.path.exists(item)  # noqa: PTH110 (Path raises for an over-long name)
