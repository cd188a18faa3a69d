"""The apostrophe that tools put before a cell, so that no spreadsheet runs it as a formula."""

import re

import pyarrow as pa
import pyarrow.compute as pc

GUARDED = r"\A'[-=+@|%]"
# As in '%s' is missing, where the apostrophes are quotes. One within a word closes nothing.
CLOSING_QUOTE = re.compile(r"\S'(?!\w)")


def without_guards(column: pa.Array) -> tuple[pa.Array, int]:
    """Return a column of texts without their guards, and the number of those."""
    if not pc.starts_with(column, "'").true_count:
        return column, 0
    is_marked = pc.match_substring_regex(column, GUARDED)
    marked = column.filter(is_marked).to_pylist()
    plain = list(map(_without_guard, marked))
    count = sum(before != after for before, after in zip(marked, plain, strict=True))
    return pc.replace_with_mask(column, is_marked, pa.array(plain, column.type)), count


def _without_guard(text: str) -> str:
    inner = text[1:]
    if inner.endswith("'") and " " in inner:
        # Weblate guards both ends. Around a single word, they are more likely its quotes.
        inner = inner[:-1]
    return text if CLOSING_QUOTE.search(inner) else inner.replace("\\|", "|")


def is_guarded_copy(text: str, original: str) -> bool:
    """Say whether a text is the original with a guard, which can be told only by comparing."""
    return bool(re.match(GUARDED, text)) and original in (text[1:], text[1:].removesuffix("'"))
