"""What whole columns mean.

The functions in `cells` define that. Here Arrow settles the plain cells, and each distinct other
value goes through its function once.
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

from cfl.logging.importing import cells
from cfl.storage.text_files import MAX_LINE_CHARACTERS

Column: TypeAlias = pa.Array | list[Any]
"""A list where the cells are of several types."""
Numbers = NDArray[np.float64]
PLAIN_NUMBER = r"\A-?\d{1,30}(\.\d{0,30})?([eE][-+]?\d\d?)?\z"
NUMERIC = {pa.float32(), pa.float64(), pa.int8(), pa.int16(), pa.int32(), pa.int64()}


class BadCell(ValueError):
    def __init__(self, row: int, cause: Exception | str) -> None:
        super().__init__(str(cause))
        self.row = row


def packed(column: Column) -> Column:
    """As an array of plain strings, where it holds nothing else."""
    if isinstance(column, list):
        if set(map(type, column)) <= {str, type(None)}:
            # Half a surrogate pair is refused later, with its row.
            with suppress(UnicodeError):
                return pa.array(column, pa.string())
        return column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(pa.string()) if column.type == pa.large_string() else column


def taken(column: Column, rows: NDArray[np.intp]) -> Column:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column.take(rows)


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def _type_of(column: Column) -> pa.DataType:
    return pa.null() if isinstance(column, list) else column.type


def meanings(meaning: Callable[..., Any], kind: pa.DataType, *columns: Column) -> pa.Array:
    """Of each row's cells."""
    codes, values = None, list[Any]()
    if len(columns) == 1 and _type_of(columns[0]) in {pa.string(), pa.bool_(), *NUMERIC}:
        encoded = pc.dictionary_encode(columns[0], null_encoding="encode")
        codes, columns = encoded.indices, (encoded.dictionary,)
    try:
        for row in zip(*map(as_list, columns), strict=True):
            values.append(meaning(*row))
    except ValueError as error:
        failed = len(values) if codes is None else codes.index(len(values)).as_py()
        raise BadCell(failed, error) from None
    return pa.array(values, kind) if codes is None else pa.array(values, kind).take(codes)


def _completed(plain: pa.Array, meaning: Callable[..., Any], *columns: Column) -> pa.Array:
    """The meaning fills in where `plain` is null."""
    if not plain.null_count:
        return plain
    rows = pc.indices_nonzero(plain.is_null()).to_numpy()
    try:
        others = meanings(meaning, plain.type, *(taken(column, rows) for column in columns))
    except BadCell as error:
        raise BadCell(int(rows[error.row]), error) from None
    return pc.replace_with_mask(plain, plain.is_null(), others)


def _without(texts: pa.Array, *tests: pa.Array) -> pa.Array:
    for test in (test for test in tests if test.true_count):
        texts = pc.if_else(test, None, texts)
    return texts


def _plain_texts(column: Column) -> pa.Array:
    if not (_type_of(column) == pa.string() or pa.types.is_integer(_type_of(column))):
        return pa.nulls(len(column), pa.string())
    texts = pc.cast(column, pa.string())
    return _without(texts, pc.greater(pc.binary_length(texts), MAX_LINE_CHARACTERS))


def _plain_numbers(column: Column) -> Numbers:
    """NaN for the other cells."""
    if _type_of(column) == pa.string():
        column = _without(column, pc.invert(pc.match_substring_regex(column, PLAIN_NUMBER)))
    elif _type_of(column) not in NUMERIC:
        return np.full(len(column), np.nan)
    return pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def texts(column: Column) -> pa.Array:
    return _completed(_plain_texts(column), cells.as_text, column)


def messages(column: Column, role: str) -> pa.Array:
    plain = _plain_texts(column)
    plain = _without(plain, pc.starts_with(plain, "["), pc.starts_with(plain, "{"))
    return _completed(plain, partial(cells.as_message, role=role), column)


def ids(parts: Sequence[Column]) -> pa.Array:
    if len(parts) > 1:
        return meanings(cells.as_id, pa.string(), *parts)
    plain = pc.utf8_trim_whitespace(_plain_texts(parts[0]))
    plain = _without(plain, pc.equal(plain, ""), pc.ends_with(plain, ".0"))
    return _completed(plain, cells.as_id, *parts)


def measures(column: Column) -> pa.Array:
    values = _plain_numbers(column)
    plain = pa.array(values, mask=~np.isfinite(values))
    return _completed(plain, partial(cells.as_measure, decimal_comma=True), column)


def kept_numbers(column: pa.Array) -> pa.Array:
    def meaning(cell: str | None) -> float | None:
        return None if cells.is_blank(cell) else cells.as_number(cell, True)

    return _completed(pa.array(_plain_numbers(column), from_pandas=True), meaning, column)


def rewards(column: Column, scale: cells.RewardScale, decimal_comma: bool) -> pa.Array:
    values = (_plain_numbers(column) - scale.worst) / (scale.best - scale.worst) + 0.0
    is_plain = (values >= 0) & (values <= 1) & (scale.labels is None)
    plain = pa.array(values, mask=~is_plain)
    return _completed(plain, partial(scale, decimal_comma=decimal_comma), column)


def log_propensities(column: Column, is_logarithm: bool, shown: pa.Array | None) -> pa.Array:
    def meaning(cell: Any, was_shown: bool = True) -> float:
        return cells.as_log_propensity(cell, is_logarithm, was_shown)

    values = _plain_numbers(column)
    if is_logarithm:
        is_plain = np.isfinite(values) & (values <= 0)
    else:
        is_plain = (values > 0) & (values <= 1)
        # NumPy's logarithm can differ in the last bit, and a stored row would then not match.
        values = np.fromiter(map(math.log, np.where(is_plain, values, 1).tolist()), float)
    columns = [column] if shown is None else [column, shown]
    return _completed(pa.array(values, mask=~is_plain), meaning, *columns)
