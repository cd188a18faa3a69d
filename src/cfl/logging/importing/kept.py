"""Whether a kept column holds numbers or text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cfl.errors import CflError, warn
from cfl.logging.importing.cells import MAYBE_THOUSANDS, is_blank, is_quantity
from cfl.logging.readers.columns import loose
from cfl.logging.store import Log

GROUPED_DIGITS = re.compile(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d+)?")
ONE_DECIMAL, TENS = re.compile(r"\d+\.\d"), re.compile(r"\d+\.[1-9]0")
ORDINARY_NUMBER = r"\A-?(0|[1-9]\d{0,14})(\.\d\d\d+)?(e-\d\d)?\z"


@dataclass
class KeptColumn:
    name: str
    seen: set[str] = field(default_factory=set)
    """The forms of its values."""

    def add(self, texts: pa.Array, decimal_comma: bool) -> None:
        if "text" in self.seen:
            return
        is_ordinary = pc.match_substring_regex(texts, ORDINARY_NUMBER)
        if is_ordinary.true_count:
            self.seen.add("1")
        for text in texts.filter(pc.invert(is_ordinary)).unique().to_pylist():
            if "text" not in self.seen:
                self._add_form(text.strip(), decimal_comma)

    def _add_form(self, text: str, decimal_comma: bool) -> None:
        if is_blank(text):
            self.seen |= {text} & {"NA"}
        elif is_quantity(text) and (decimal_comma or not MAYBE_THOUSANDS.fullmatch(text)):
            form = "1.1" if ONE_DECIMAL.fullmatch(text) else "1.10" if TENS.fullmatch(text) else "1"
            self.seen.add(form)
        else:
            self.seen.add("text")
            if GROUPED_DIGITS.fullmatch(text):
                warn(f"{self.name!r} is kept as text: {text!r} may have a thousands separator.")

    def kind_in(self, log: Log | None) -> str:
        """Its kind once these values join the log. Versions, and NA alone, are text if they can."""
        stored = log.manifest.kept.get(self.name) if log else None
        had_short_decimals = log is not None and self.name in log.manifest.short_decimals
        is_version = "1.10" in self.seen and ("1.1" in self.seen or had_short_decimals)
        kind = "text" if "text" in self.seen or self.seen == {"NA"} or is_version else "number"
        if log is None or stored in (None, kind) or (is_version and "text" not in self.seen):
            return kind
        columns = (table[self.name].drop_null().unique() for table in log.tables([self.name]))
        if self.seen and all(is_blank(cell) for some in columns for cell in some.to_pylist()):
            return kind
        if stored == "number" and "text" in self.seen:
            raise CflError(f"{self.name!r} holds numbers in {log}, and text in these files.")
        return str(stored)


def kept_columns(log: Log | None, incoming: Sequence[KeptColumn]) -> dict[str, str]:
    kept = dict(log.manifest.kept) if log else {}
    for column in incoming:
        if column.name not in kept and loose(column.name) in map(loose, kept):
            raise CflError(
                f"--keep {column.name}: the log spells it differently. Its columns: "
                f"{', '.join(kept)}."
            )
        kept[column.name] = column.kind_in(log)
    return kept
