"""Settings fields that carry their help, for Python and the command line alike.

A field's annotation says which values it takes.
"""

import os
import shlex
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_type_hints

from annotated_types import Ge, Gt, Le

from cfl.checks import admits_paths, check
from cfl.errors import CflError, without_secrets
from cfl.storage.in_memory import in_memory, lists_texts

Part = TypeVar("Part")
REQUIRED: Any = MISSING
Count = Annotated[int, Ge(1)]
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Gt(0), Le(1)]
Chance = Annotated[float, Ge(0), Le(1)]


@dataclass(frozen=True)
class Option:
    help: str
    many: bool = False
    keeps_one: bool = False
    """Of many: a single value stays as it is, and does not become a list of one."""
    count: int = 1
    """How many values follow the flag."""
    positional: bool = False
    flag: str | None = None
    metavar: str | None = None
    affects_result: bool = True
    python_only: bool = False
    holds: Literal["texts", "table"] | None = None
    """What Python may give in place of a file."""


def option(default: Any, help: str, **details: Any) -> Any:
    return field(default=default, metadata={"option": Option(help, **details)})


def path(default: Any, help: str, metavar: str = "FILE", **details: Any) -> Any:
    usual = {"holds": "texts"} if metavar == "FILE" else {}
    return option(default, help, metavar=metavar, **usual | details)


def one_or_more(default: Any, help: str, metavar: str = "FILE") -> Any:
    return path(default, help, metavar, many=True, keeps_one=True)


def chance(default: float, help: str) -> Any:
    return option(default, help, metavar="SHARE")


def column(help: str) -> Any:
    return option(None, help, metavar="COLUMN")


def conditions(help: str) -> Any:
    return option((), f"{help} Repeat it.", many=True, metavar="CONDITION")


def command_line_fields(kind: type) -> list[Field[Any]]:
    return [item for item in fields(kind) if not item.metadata["option"].python_only]


def flag_of(name: str, details: Option) -> str:
    return details.flag or "--" + name.replace("_", "-")


def annotations_of(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, include_extras=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks its fields. Where several values may be given, one stands for a list of one."""

    def __post_init__(self) -> None:
        given = {item.name: getattr(self, item.name) for item in fields(self)}
        for name, value in self.checked(given).items():
            object.__setattr__(self, name, value)

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check some of the fields, and return their values in standard form."""
        known, hints = cls.__dataclass_fields__, annotations_of(cls)
        return {name: _checked(known[name], hints[name], value) for name, value in given.items()}

    def as_json(self) -> dict[str, Any]:
        """The settings that decide the result."""
        hints = annotations_of(type(self))
        return {
            item.name: _plain(getattr(self, item.name), admits_paths(hints[item.name]))
            for item in fields(self)
            if item.metadata["option"].affects_result
        }

    def given(self, *names: str) -> list[str]:
        """The flags of those of these fields, or of any, that differ from their defaults."""
        return [
            flag_of(item.name, item.metadata["option"])
            for item in fields(self)
            if item.name in (names or [item.name])
            and item.default is not MISSING
            and getattr(self, item.name) != item.default
        ]

    def job(self, command: str, *inputs: str | None) -> dict[str, Any]:
        """What tells one run from another: these settings, and the fingerprints of the inputs."""
        return {"command": command, **self.as_json(), "inputs": list(inputs)}

    def command_line(self, command: str, home: Path) -> str:
        """The command that these settings stand for, to be run in the folder `home`."""
        positional, words = [], []
        for item in fields(self):
            details, value = item.metadata["option"], getattr(self, item.name)
            for one in (
                ()
                if value == item.default
                else value
                if details.many and isinstance(value, tuple)
                else [value]
            ):
                text = str(one.relative_to(home) if isinstance(one, Path) else one)
                if details.positional:
                    positional.append(text)
                else:
                    words += [flag_of(item.name, details), text]
        return shlex.join(["cfl", command, *positional, *words])

    def pick(self, kind: type[Part]) -> Part:
        """Fill a lower layer's dataclass from the settings that have its fields' names."""
        names = {item.name for item in fields(cast(Any, kind))}
        return kind(**{name: value for name, value in vars(self).items() if name in names})


def _checked(item: Field[Any], annotation: Any, value: Any) -> Any:
    details = item.metadata["option"]
    label = item.name if details.positional else flag_of(item.name, details)
    values = _values(item.name, details, value)
    if item.default is MISSING and (value is None or not values):
        raise CflError(f"{label} is required.")
    if value is None and item.default is None:
        return None
    if not details.many and len(values) != details.count:
        raise CflError(f"{label} takes {details.count} value(s), not {value!r}.")
    value = values if details.many or details.count > 1 else values[0]
    if details.keeps_one and len(values) < 2:
        value = next(iter(values), None)
    check(value, annotation, label)
    if admits_paths(annotation) and "" in values:
        raise CflError(f"{label} is empty.")
    return value


def _values(name: str, details: Option, value: Any) -> tuple[Any, ...]:
    if details.holds and isinstance(value, Mapping):
        value = list(value.items())
    is_plural = details.many and not details.keeps_one
    is_one = details.holds and not is_plural and lists_texts(value)
    values = value if isinstance(value, list | tuple) and not is_one else [value]
    if not details.holds:
        return tuple(map(_native, values))
    hold = partial(in_memory, role=name, as_table=details.holds == "table")
    return tuple(
        (one[0], hold(one[1])) if isinstance(one, tuple) and len(one) == 2 else hold(one)
        for one in values
    )


def _native(value: Any) -> Any:
    """NumPy's numbers count as Python's."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    return value


def _plain(value: Any, is_location: bool) -> Any:
    if isinstance(value, tuple):
        return [_plain(one, is_location) for one in value]
    if isinstance(value, os.PathLike) or (is_location and isinstance(value, str)):
        return without_secrets(os.fspath(value))
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"
