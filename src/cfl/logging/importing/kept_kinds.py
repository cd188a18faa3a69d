"""Whether a kept column holds numbers or text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from cfl.errors import CflError, warn
from cfl.logging.cells import MAYBE_THOUSANDS, is_blank, is_quantity
from cfl.logging.store import Log
from cfl.texts import loose_name, plain_digits

GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
SHORT_DECIMAL = re.compile(r"\d+\.\d")
TRAILING_ZERO = re.compile(r"\d+\.[1-9]0")
# Numbers that are neither a code nor a version, and so need no closer look.
ORDINARY_NUMBER = r"\A-?(0|[1-9]\d{0,14})(\.\d\d\d+)?(e-\d\d)?\z"


@dataclass
class KeptColumn:
    """What forms the incoming values of one kept column have had so far."""

    name: str
    has_text: bool = False
    has_numbers: bool = False
    has_na: bool = False
    """NA is a blank among numbers, but alone it may be Namibia."""
    has_short_decimals: bool = False
    has_trailing_zeros: bool = False
    """A column with both 1.9 and 1.10 holds versions."""

    def add(self, texts: pa.Array, decimal_comma: bool) -> None:
        """Take note of more values. With `decimal_comma`, 1,234 is a number."""
        if self.has_text:
            return
        is_ordinary = pc.match_substring_regex(texts, ORDINARY_NUMBER)
        self.has_numbers |= is_ordinary.true_count > 0
        for value in texts.filter(pc.invert(is_ordinary)).unique().to_pylist():
            text = plain_digits(value)
            if is_blank(text):
                self.has_na |= text == "NA"
            elif is_quantity(text) and (decimal_comma or not MAYBE_THOUSANDS.fullmatch(text)):
                self.has_numbers = True
                self.has_short_decimals |= bool(SHORT_DECIMAL.fullmatch(text))
                self.has_trailing_zeros |= bool(TRAILING_ZERO.fullmatch(text))
            else:
                self.has_text = True
                if GROUPED_DIGITS.fullmatch(text):
                    warn(f"{self.name!r} is kept as text: {text!r} may have a thousands separator.")
                return

    def kind_in(self, log: Log | None) -> str:
        """Return `number` or `text`: the column's kind once these values have joined the log."""
        had_short_decimals = log is not None and self.name in log.manifest.short_decimals
        has_versions = self.has_trailing_zeros and (self.has_short_decimals or had_short_decimals)
        is_text = self.has_text or has_versions or (self.has_na and not self.has_numbers)
        kind = "text" if is_text else "number"
        if log is None or log.manifest.kept.get(self.name, kind) == kind:
            return kind
        if has_versions and not self.has_text:
            return kind
        has_values = self.has_text or self.has_numbers or self.has_na
        if has_values and _is_all_blank(log, self.name):
            return kind
        if self.has_text:
            raise CflError(f"{self.name!r} holds numbers in {log}, and text in these files.")
        return log.manifest.kept[self.name]


def _is_all_blank(log: Log, name: str) -> bool:
    for table in log.tables([name]):
        if not all(is_blank(cell) for cell in table[name].unique().to_pylist()):
            return False
    return True


def kept_kinds(log: Log | None, incoming: Sequence[KeptColumn]) -> dict[str, str]:
    """Return the kind of each kept column that the log will have after the import."""
    kinds = dict(log.manifest.kept) if log else {}
    for column in incoming:
        if column.name not in kinds and loose_name(column.name) in map(loose_name, kinds):
            raise CflError(
                f"--keep {column.name}: the log spells it differently. Its columns: "
                f"{', '.join(kinds)}."
            )
        kinds[column.name] = column.kind_in(log)
    return kinds
