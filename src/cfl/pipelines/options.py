"""Settings fields that carry their help and limits, for Python and the command line alike."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from cfl.support.errors import CflError

REQUIRED: Any = MISSING


@dataclass(frozen=True)
class Option:
    help: str
    kind: Any = str
    """str, int, float or bool; `object` is a path or, from Python, something that stands for it.
    A `Callable` has no flag."""
    choices: Sequence[str] = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    many: bool = False
    count: int = 1
    """How many values follow the flag."""
    positional: bool = False
    flag: str | None = None
    metavar: str | None = None
    affects_result: bool = True

    def problem_with(self, value: Any) -> str | None:
        if self.choices and value not in self.choices:
            return f"must be one of {', '.join(self.choices)}"
        if self.kind in (str, bool) and not isinstance(value, self.kind):
            return "must be text" if self.kind is str else "must be true or false"
        if self.kind is Callable and not callable(value):
            return "must be a function"
        if self.kind not in (int, float):
            return None
        if isinstance(value, bool) or not isinstance(value, Integral if self.kind is int else Real):
            return "must be a whole number" if self.kind is int else "must be a number"
        number = float(value)
        if not math.isfinite(number):
            return "must be finite"
        if self.at_least is not None and number < self.at_least:
            return f"must be at least {self.at_least:g}"
        if self.above is not None and number <= self.above:
            return f"must be above {self.above:g}"
        if self.at_most is not None and number > self.at_most:
            return f"must be at most {self.at_most:g}"
        return None


def option(default: Any, help: str, kind: Any = str, **details: Any) -> Any:
    return field(default=default, metadata={"option": Option(help, kind, **details)})


def path(default: Any, help: str, metavar: str = "FILE", **details: Any) -> Any:
    return option(default, help, object, metavar=metavar, **details)


def count(default: int | None, help: str, **details: Any) -> Any:
    return option(default, help, int, **{"at_least": 1, **details})


def column(help: str) -> Any:
    return option(None, help, metavar="COLUMN")


def command_line_fields(kind: type) -> list[Field[Any]]:
    return [item for item in fields(kind) if item.metadata["option"].kind is not Callable]


def flag_of(name: str, details: Option) -> str:
    return details.flag or "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks its fields. Where several values may be given, one stands for a list of one."""

    def __post_init__(self) -> None:
        for item in fields(self):
            details, value = item.metadata["option"], getattr(self, item.name)
            label = item.name if details.positional else flag_of(item.name, details)
            values = tuple(value) if isinstance(value, list | tuple) else (value,)
            if item.default is MISSING and (value is None or not values):
                raise CflError(f"{label} is required.")
            if value is None and item.default is None:
                continue
            if not details.many and len(values) != details.count:
                raise CflError(f"{label} takes {details.count} value(s), not {value!r}.")
            for one in values:
                if details.kind is object and one == "":
                    raise CflError(f"{label} is empty.")
                if problem := details.problem_with(one):
                    raise CflError(f"{label} {problem}, not {one!r}.")
            several = details.many or details.count > 1
            object.__setattr__(self, item.name, values if several else values[0])

    def as_json(self) -> dict[str, Any]:
        """The settings that decide the result."""
        return {
            item.name: _plain(getattr(self, item.name))
            for item in fields(self)
            if item.metadata["option"].affects_result
        }


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(one) for one in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return f"<{getattr(value, '__qualname__', type(value).__qualname__)}>"
