"""The conditions of `--where`."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache, partial
from typing import Any

from dateutil import parser

from cfl.errors import CflError
from cfl.logging.importing.cells import NUMBER, as_number, as_text, is_blank, is_quantity
from cfl.texts import canonical

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
# The brackets of a path may hold comparisons of their own.
CONDITION = re.compile(rf"((?:\[[^\]]*\]|[^\[])+?)({'|'.join(COMPARISONS)})(.*)")
MAX_TIME_CHARACTERS = 64
VERSION = re.compile(r"[1-9]\d*\.[1-9]")


@dataclass(frozen=True)
class Condition:
    """Numbers compare as numbers, times as times, and anything else as text."""

    column: str
    sign: str
    value: str
    heeds_case: bool = False

    @classmethod
    def of(cls, text: str) -> "Condition":
        if not (match := CONDITION.fullmatch(text)):
            raise CflError(f"--where takes COLUMN=VALUE, or one of != < <= > >=, not {text!r}.")
        return cls(match[1].strip(), match[2], match[3].strip())

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"

    @property
    def orders(self) -> bool:
        return self.sign[0] in "<>"

    @cached_property
    def time(self) -> date | None:
        with suppress(ValueError):
            if re.match(r"\d{4}-\d\d-\d\d", self.value):
                moment = _aware(datetime.fromisoformat(self.value))
                return moment if len(self.value) > len("2000-01-01") else moment.date()
        return None

    def holds(self, cell: Any) -> bool:
        compare, text = COMPARISONS[self.sign], (as_text(cell) or "").strip()
        if self.orders and is_blank(cell):
            return False
        if self.time and (moment := as_time(text)):
            return compare(moment if isinstance(self.time, datetime) else moment.date(), self.time)
        if self.time and self.orders:
            raise ValueError(f"{text[:40]!r} is not a date or a time")
        if NUMBER.fullmatch(self.value) and (self.orders or _are_same_kind(text, self.value)):
            return compare(as_number(text, True), as_number(self.value, True))
        text, value = canonical(text), canonical(self.value)
        return (
            compare(text, value) if self.heeds_case else compare(text.casefold(), value.casefold())
        )


def _are_same_kind(text: str, value: str) -> bool:
    """1.0 is 1, and 0.50 is 0.5, but the version 1.10 is not 1.1."""
    are_versions = {text, value} >= {shorter := min(text, value, key=len), f"{shorter}0"}
    return (
        is_quantity(text)
        and is_quantity(value)
        and not (are_versions and VERSION.fullmatch(shorter))
    )


@lru_cache(maxsize=4096)
def as_time(text: str) -> datetime | None:
    if re.fullmatch(r"\d{10}(\d{3}|\.\d+)?", text):
        return datetime.fromtimestamp(float(text) / (1000 if text[10:].isdigit() else 1), UTC)
    with suppress(ValueError):
        return _aware(datetime.fromisoformat(text))
    try:
        orders = (False,) if re.match(r"\d{4}", text) else (False, True)
        read = partial(parser.parse, text[:MAX_TIME_CHARACTERS])
        readings = {read(dayfirst=first) for first in orders}
        # The parser fills in whatever part of a date is missing.
        if read(default=datetime(2000, 1, 1)) != read(default=datetime(2001, 3, 3)):
            return None
    except (ValueError, OverflowError):
        return None
    if len(readings) > 1:
        raise ValueError(f"{text!r} could start with the day or the month. Write it as 2026-12-31")
    return _aware(readings.pop())


def _aware(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
