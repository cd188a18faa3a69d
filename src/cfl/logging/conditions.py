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
from cfl.logging.cells import NUMBER, as_number, as_text, is_blank, is_quantity
from cfl.texts import canonical, plain_digits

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
    """A test of one column. Numbers compare as numbers, times as times, and the rest as text."""

    column: str
    sign: str
    value: str
    is_case_sensitive: bool = False

    @classmethod
    def parse(cls, text: str) -> "Condition":
        """Parse a condition such as lang=de or day>=2026-01-01."""
        match = CONDITION.fullmatch(text)
        if not match:
            raise CflError(f"--where takes COLUMN=VALUE, or one of != < <= > >=, not {text!r}.")
        return cls(match[1].strip(), match[2], match[3].strip())

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{self.value}"

    @property
    def is_inequality(self) -> bool:
        """Whether the sign is one of < <= > >=."""
        return self.sign[0] in "<>"

    @cached_property
    def time(self) -> date | None:
        """The value as a date, or as a datetime if it has a time of day. None if it is neither."""
        if not re.match(r"\d{4}-\d\d-\d\d", self.value):
            return None
        try:
            moment = _with_zone(datetime.fromisoformat(self.value))
        except ValueError:
            return None
        return moment if len(self.value) > len("2000-01-01") else moment.date()

    def is_met_by(self, cell: Any) -> bool:
        """Say whether a cell meets the condition. Raises ValueError if it cannot be compared."""
        compare = COMPARISONS[self.sign]
        text = (as_text(cell) or "").strip()
        if self.is_inequality and is_blank(cell):
            return False
        if self.time:
            moment = as_time(text)
            if moment:
                has_time_of_day = isinstance(self.time, datetime)
                return compare(moment if has_time_of_day else moment.date(), self.time)
            if self.is_inequality:
                raise ValueError(f"{text[:40]!r} is not a date or a time")
        if NUMBER.fullmatch(plain_digits(self.value)) and (
            self.is_inequality or _are_quantities(text, self.value)
        ):
            number = as_number(text, decimal_comma=True)
            return compare(number, as_number(self.value, decimal_comma=True))
        text, value = canonical(text), canonical(self.value)
        if self.is_case_sensitive:
            return compare(text, value)
        return compare(text.casefold(), value.casefold())


def _are_quantities(text: str, value: str) -> bool:
    """1.0 is 1, and 0.50 is 0.5, but the version 1.10 is not 1.1."""
    shorter, longer = sorted((text, value), key=len)
    are_versions = longer == shorter + "0" and VERSION.fullmatch(shorter)
    return is_quantity(text) and is_quantity(value) and not are_versions


@lru_cache(maxsize=4096)
def as_time(text: str) -> datetime | None:
    """Read a date or a time in any usual spelling, or Unix seconds or milliseconds, or give None.

    Without a zone it is UTC. Raises ValueError for a date such as 01/02/2026.
    """
    text = plain_digits(text)
    if re.fullmatch(r"\d{10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    if re.fullmatch(r"\d{13}", text):
        return datetime.fromtimestamp(float(text) / 1000, UTC)
    with suppress(ValueError):
        return _with_zone(datetime.fromisoformat(text))
    parse = partial(parser.parse, text[:MAX_TIME_CHARACTERS])
    try:
        month_first = parse(dayfirst=False)
        starts_with_year = re.match(r"\d{4}", text)
        is_ambiguous = not starts_with_year and parse(dayfirst=True) != month_first
        # The parser fills in whatever part of a date is missing.
        if parse(default=datetime(2000, 1, 1)) != parse(default=datetime(2001, 3, 3)):
            return None
    except (ValueError, OverflowError):
        return None
    if is_ambiguous:
        raise ValueError(f"{text!r} could start with the day or the month. Write it as 2026-12-31")
    return _with_zone(month_first)


def _with_zone(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
