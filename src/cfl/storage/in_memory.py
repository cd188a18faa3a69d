"""A user's lists and DataFrames, standing where the names of files do."""

import hashlib
import json
import os
from collections.abc import Iterable
from typing import Any

from cfl.errors import CflError


class InMemory(os.PathLike[str]):
    """Its path names no file, and only tells one content from another."""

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
        # A named index, such as the ids, counts among the columns.
        named = [name for name in frame.index.names if name and name not in frame.columns]
        self.frame, self.name = frame.reset_index(named) if named else frame.copy(), "the DataFrame"
        self.digest = hashlib.sha256(
            self.frame.to_csv(index=False).encode(errors="replace")
        ).hexdigest()


def in_memory(value: Any, role: str, as_table: bool) -> Any:
    """A list, Series, array or DataFrame as something held; anything else as it is."""
    if hasattr(value, "itertuples"):
        if as_table:
            return InMemoryTable(value)
        if value.shape[1] != 1:
            raise CflError(f"{role} takes one column of the DataFrame, such as frame['source'].")
        value = value.iloc[:, 0]
    is_texts = isinstance(value, list) or getattr(value, "ndim", None) == 1
    return InMemoryTexts(value, role) if is_texts and not as_table else value


def lists_texts(value: Any) -> bool:
    """Whether a list holds texts, and not the names of files or several lists."""
    if not (isinstance(value, list) and any(isinstance(one, str) for one in value)):
        return False
    return not all(isinstance(one, os.PathLike) or _names_something(one) for one in value)


def _names_something(text: Any) -> bool:
    is_url = isinstance(text, str) and text.partition("://")[0].isalnum() and "://" in text
    return is_url or (isinstance(text, str) and os.path.exists(text))  # noqa: PTH110 (never raises)
