"""Reading a TOML file so that every complaint names the file, the table and the key."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NoReturn

from cfl.checks import check
from cfl.errors import CflError
from cfl.records import Location
from cfl.storage.text_files import open_text

MAX_CHARACTERS = 1_000_000
FLAG = re.compile(r"(?<!\S)--([a-z][a-z-]*)")


@dataclass(frozen=True)
class TomlTable:
    """A table's values, and the words for where it is, with which its errors start."""

    values: Mapping[str, Any]
    place: str

    @classmethod
    def read(cls, path: Location) -> "TomlTable":
        with open_text(path) as stream:
            text = stream.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise CflError(f"{path} is longer than {MAX_CHARACTERS:,} characters.")
        try:
            return cls(tomllib.loads(text), str(path))
        except tomllib.TOMLDecodeError as error:
            raise CflError(f"{path} is not valid TOML: {error}.") from None

    def refuse(self, problem: str) -> NoReturn:
        raise CflError(f"{self.place}: {problem}") from None

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Give an error in the block this table's place, and spell its flags as keys."""
        try:
            yield
        except CflError as error:
            self.refuse(FLAG.sub(lambda flag: flag[1].replace("-", "_"), str(error)))

    def allow(self, keys: Collection[str]) -> "TomlTable":
        """Refuse any key but these, and return the table."""
        for key in self.values:
            if key not in keys:
                close = get_close_matches(key.lower(), keys, 1)
                hint = f"Did you mean {close[0]}?" if close else f"Use {', '.join(sorted(keys))}."
                self.refuse(f"unknown key {key!r}. {hint}")
        return self

    def get(self, key: str, annotation: Any, default: Any = None) -> Any:
        """Return a key's value, checked against a type, or the default if it is absent."""
        if key in self.values:
            with self.naming_errors():
                check(self.values[key], annotation, key)
        return self.values.get(key, default)

    def require(self, key: str, annotation: Any) -> Any:
        if key not in self.values:
            self.refuse(f"the key {key} is missing.")
        return self.get(key, annotation)

    def only(self, keys: Collection[str]) -> dict[str, Any]:
        return {key: value for key, value in self.values.items() if key in keys}

    def table(self, key: str) -> "TomlTable":
        return TomlTable(self.get(key, dict, {}), f"{self.place}, [{key}]")

    def tables(self, key: str) -> list["TomlTable"]:
        entries = self.values.get(key, [])
        if type(entries) is not list or not all(type(entry) is dict for entry in entries):
            self.refuse(f"write each {key} entry under [[{key}]], with two brackets.")
        return [
            TomlTable(entry, f"{self.place}, [[{key}]] number {number}")
            for number, entry in enumerate(entries, 1)
        ]
