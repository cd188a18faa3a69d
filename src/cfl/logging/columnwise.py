"""Converting whole columns of cells to Arrow arrays.

Arrow casts the ordinary texts and numbers. Each distinct other value, such as 0,5 or a list of
chat messages, goes once through its function in `cells`. A bad value raises `BadCell`.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.chats.conversations import MAY_BE_CHAT
from cfl.chats.thoughts import MAY_HOLD_THOUGHTS
from cfl.logging.cells import RewardScale, as_id, as_number, as_output, as_source, as_text, is_blank
from cfl.logging.schema import TURN
from cfl.records import Turn
from cfl.storage.text_files import MAX_LINE_CHARACTERS
from cfl.texts import plain_digits

Column: TypeAlias = pa.Array | list[Any]
"""B cells. They are a list where they have several types."""
PLAIN_NUMBER = r"\A-?\d{1,30}(\.\d{0,30})?([eE][-+]?\d\d?)?\z"
NUMERIC_TYPES = {pa.float32(), pa.float64(), pa.int8(), pa.int16(), pa.int32(), pa.int64()}
# Probabilities that were summed or rounded can pass 1 by this much.
ROUNDING = 1e-6


class BadCell(ValueError):
    """A value that cannot be converted, with its place in the column."""

    def __init__(self, row: int, cause: Exception | str) -> None:
        super().__init__(str(cause))
        self.row = row


def refuse_rows(is_bad: Any, cause: str, values: NDArray[np.float64] | None = None) -> None:
    """Raise `BadCell` for the first row that a [B] mask marks. Its value fills a {} in `cause`."""
    bad_rows = np.flatnonzero(is_bad)
    if len(bad_rows):
        row = int(bad_rows[0])
        raise BadCell(row, cause if values is None else cause.format(values[row]))


def pack_strings(column: Column) -> Column:
    """Return a column of nothing but texts as an array of strings, and any other as it is."""
    if isinstance(column, list):
        if set(map(type, column)) <= {str, type(None)}:
            # Half a surrogate pair is refused later, with its row.
            with suppress(UnicodeError):
                return pa.array(column, pa.string())
        return column
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if column.type == pa.large_string() else column


def take_rows(column: Column, rows: NDArray[np.intp]) -> Column:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column.take(rows)


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def _type_of(column: Column) -> pa.DataType:
    return pa.null() if isinstance(column, list) else column.type


def convert_cells(
    convert: Callable[..., Any], result_type: pa.DataType, *columns: Column
) -> pa.Array:
    """Call `convert` with each row's cells of the columns, and return the [B] results.

    For a single column it is called once for each distinct value.
    """
    codes = None
    if len(columns) == 1 and _type_of(columns[0]) in {pa.string(), pa.bool_(), *NUMERIC_TYPES}:
        encoded = pc.dictionary_encode(columns[0], null_encoding="encode")
        codes, columns = encoded.indices, (encoded.dictionary,)
    lists = [as_list(column) for column in columns]
    values: list[Any] = []
    try:
        for row in zip(*lists, strict=True):
            values.append(convert(*row))
    except ValueError as error:
        failed = len(values) if codes is None else codes.index(len(values)).as_py()
        raise BadCell(failed, error) from None
    results = pa.array(values, result_type)
    return results if codes is None else results.take(codes)


def _convert_the_rest(
    ordinary: pa.Array, convert: Callable[..., Any], *columns: Column
) -> pa.Array:
    """Fill the nulls of `ordinary` by converting the columns' cells there."""
    if not ordinary.null_count:
        return ordinary
    rows = pc.indices_nonzero(ordinary.is_null()).to_numpy()
    try:
        others = convert_cells(convert, ordinary.type, *[take_rows(c, rows) for c in columns])
    except BadCell as error:
        raise BadCell(int(rows[error.row]), error) from None
    order = np.arange(len(ordinary))
    order[rows] = len(ordinary) + np.arange(len(rows))
    return pa.concat_arrays([ordinary, others]).take(order)


def _null_where(values: pa.Array, mask: pa.Array) -> pa.Array:
    return pc.if_else(mask, None, values) if mask.true_count else values


def _ordinary_texts(column: Column) -> pa.Array:
    """Return the strings and integers as texts, with null for other cells."""
    if not (_type_of(column) == pa.string() or pa.types.is_integer(_type_of(column))):
        return pa.nulls(len(column), pa.string())
    strings = pc.cast(column, pa.string())
    return _null_where(strings, pc.greater(pc.binary_length(strings), MAX_LINE_CHARACTERS))


def _ordinary_numbers(column: Column) -> NDArray[np.float64]:
    """Return the numbers that are written as JSON would write them, with NaN for other cells."""
    if _type_of(column) == pa.string():
        column = _null_where(column, pc.invert(pc.match_substring_regex(column, PLAIN_NUMBER)))
    elif _type_of(column) not in NUMERIC_TYPES:
        return np.full(len(column), np.nan)
    return pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def texts(column: Column) -> pa.Array:
    """Return each cell as a text, and null for None."""
    return _convert_the_rest(_ordinary_texts(column), as_text, column)


def sources(column: Column, holds_answers: bool) -> tuple[pa.Array, pa.Array]:
    """Return each cell's text, and its turns where it holds a conversation."""

    def read(cell: Any) -> tuple[str | None, Sequence[Turn] | None]:
        source = as_source(cell, holds_answers)
        return (source.text, list(source.turns) or None) if source else (None, None)

    plain = _ordinary_texts(column)
    plain = _null_where(plain, pc.match_substring_regex(plain, MAY_BE_CHAT))
    no_turns = pa.nulls(len(plain), pa.list_(TURN))
    if not plain.null_count:
        return plain, no_turns
    both = pa.StructArray.from_arrays([plain, no_turns], ["text", "turns"], mask=plain.is_null())
    texts, turns = _convert_the_rest(both, read, column).flatten()
    return texts, turns


def outputs(column: Column, source_texts: pa.Array) -> pa.Array:
    """Return each cell's text or the answer among its messages, without thoughts."""
    plain = _ordinary_texts(column)
    is_special = pc.match_substring_regex(plain, f"{MAY_BE_CHAT}|{MAY_HOLD_THOUGHTS}")
    return _convert_the_rest(_null_where(plain, is_special), as_output, column, source_texts)


def ids(key_columns: Sequence[Column]) -> pa.Array:
    """Return each row's id, from the one or more columns of its key."""
    if len(key_columns) > 1:
        return convert_cells(as_id, pa.string(), *key_columns)
    trimmed = pc.utf8_trim_whitespace(_ordinary_texts(key_columns[0]))
    is_special = pc.or_(pc.equal(trimmed, ""), pc.ends_with(trimmed, ".0"))
    return _convert_the_rest(_null_where(trimmed, is_special), as_id, key_columns[0])


def _as_optional_number(cell: Any) -> float | None:
    return None if is_blank(cell) else as_number(cell, decimal_comma=True)


def numbers(column: Column, convert: Callable[[Any], Any] = _as_optional_number) -> pa.Array:
    """Return each cell as a float, and null for a blank. `convert` reads the unusual ones."""
    return _convert_the_rest(pa.array(_ordinary_numbers(column), from_pandas=True), convert, column)


def finite_numbers(column: Column) -> NDArray[np.float64]:
    """Return each cell as a finite float, and NaN for a blank."""
    values = numbers(column).to_numpy(zero_copy_only=False)
    for row in np.flatnonzero(np.isinf(values)):
        raise BadCell(int(row), f"{str(as_list(column)[row])[:40]!r} is not a finite number")
    return values


def rewards(column: Column, scale: RewardScale, decimal_comma: bool) -> pa.Array:
    """Return each rating as a reward in [0, 1], and NaN for an unrated row."""
    values = scale.rescale(_ordinary_numbers(column))
    is_ordinary = (values >= 0) & (values <= 1) & (scale.labels is None)
    ordinary = pa.array(values, mask=~is_ordinary)
    return _convert_the_rest(ordinary, partial(scale, decimal_comma=decimal_comma), column)


def _as_propensity(cell: Any) -> float | None:
    text = plain_digits(cell) if isinstance(cell, str) else ""
    if text.endswith("%"):
        return as_number(text[:-1], decimal_comma=True) / 100
    return -math.inf if text.lower() == "-inf" else _as_optional_number(cell)


def log_propensities(column: Column, is_logarithm: bool, was_shown: NDArray[np.bool_]) -> pa.Array:
    """Return the natural logarithm of each propensity, from probabilities or their logarithms.

    That of a candidate that was not shown may be -inf, or NaN where it is unknown.
    """
    values = numbers(column, _as_propensity).to_numpy(zero_copy_only=False)
    cause = "the propensity is empty or NaN. Leave such rows out with --where"
    refuse_rows(np.isnan(values) & was_shown, cause)
    if is_logarithm:
        cause = (
            "the log-propensity {:g} is not a finite number up to 0. For probabilities, use "
            "--propensity"
        )
        refuse_rows((values > ROUNDING) | (np.isinf(values) & was_shown), cause, values)
        return pa.array(np.where(values > 0, 0.0, values))
    cause = "the propensity {:g} is outside (0, 1]"
    refuse_rows(values < 0, cause + ". For logarithms, use --log-propensity", values)
    refuse_rows((values > 1 + ROUNDING) | ((values == 0) & was_shown), cause, values)
    # NumPy's logarithm can differ in the last bit, and a stored row would then not match.
    logarithms = [math.log(p) if p else -math.inf for p in np.minimum(values, 1).tolist()]
    return pa.array(logarithms, pa.float64())
