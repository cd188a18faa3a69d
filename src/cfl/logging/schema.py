"""The columns of a log, and their translation to and from records."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cfl.records import RATER, Call, Candidate, Input, Output, Turn
from cfl.storage.folds import source_buckets
from cfl.texts import canonical, field_number, field_text

SYSTEM, EDITOR, TIME, VERSION = "cfl_system", "cfl_editor", "cfl_time", "cfl_model_version"
CORRECTION, REPLACED, TURNS = "cfl_correction", "cfl_replaced", "cfl_turns"
PRICE, SECONDS, FAILED, BROKEN_OFF = "cfl_price", "cfl_seconds", "cfl_failed", "cfl_broken_off"
CHANCES = "cfl_chances"
WHOLE_FLOAT = r"^(-?\d+)\.0$"
TOKEN_IDS = pa.list_(pa.int32())
# A map would be the natural type, but pandas cannot write one back.
FEATURES = pa.list_(pa.struct([("name", pa.string()), ("value", pa.float64())]))
# Each holds the field of `Call` that follows its prefix.
CALL_COLUMNS = {
    "cfl_input_tokens": pa.int32(),
    "cfl_output_tokens": pa.int32(),
    PRICE: pa.float64(),
    SECONDS: pa.float64(),
    FAILED: pa.string(),
    BROKEN_OFF: pa.string(),
    CHANCES: FEATURES,
}
SPAN = pa.struct([("start", pa.int32()), ("end", pa.int32()), ("severity", pa.float64())])
PREFERENCE = pa.struct([("chosen", pa.string()), ("rejected", pa.string()), ("tie", pa.bool_())])
TURN = pa.struct([("role", pa.string()), ("text", pa.string())])
TIMESTAMP = pa.timestamp("us", "UTC")
EARLIER_VALUE = pa.struct(
    [("column", pa.string()), ("value", pa.string()), ("by", pa.string()), ("time", TIMESTAMP)]
)
CANDIDATE = pa.struct(
    [
        ("text", pa.string()),
        ("score", pa.float64()),
        ("features", FEATURES),
        ("token_ids", TOKEN_IDS),
        ("system", pa.string()),
        ("probability", pa.float64()),
    ]
)
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("x", pa.string()),
        ("y", pa.string()),
        ("reward", pa.float64()),
        ("propensity", pa.float64()),
        ("log_propensity", pa.float64()),
        ("bucket", pa.int16()),
        ("token_ids", TOKEN_IDS),
        ("candidates", pa.list_(CANDIDATE)),
        # The prefix leaves names such as `time` and `system` to the user's own columns.
        (TIME, TIMESTAMP),
        (SYSTEM, pa.string()),
        (VERSION, pa.string()),
        (RATER, pa.string()),
        (CORRECTION, pa.string()),
        ("cfl_spans", pa.list_(SPAN)),
        ("cfl_preferences", pa.list_(PREFERENCE)),
        (EDITOR, pa.string()),
        (REPLACED, pa.list_(EARLIER_VALUE)),
        (TURNS, pa.list_(TURN)),
        *CALL_COLUMNS.items(),
    ]
)
# What a row may have beside its id, its texts, its reward and its propensity.
OPTIONAL_COLUMNS = SCHEMA.names[SCHEMA.get_field_index("token_ids") :]
KEPT_TYPES = {"number": pa.float64(), "text": pa.string()}


def schema_with(kept: dict[str, str]) -> pa.Schema:
    """Give the schema of a log with these kept columns, each `number` or `text`."""
    return pa.schema([*SCHEMA, *((name, KEPT_TYPES[kind]) for name, kind in kept.items())])


def with_all_columns(table: pa.Table, kept: dict[str, str]) -> pa.Table:
    """Give the table in a log's schema with these kept columns, with nulls where it lacks one."""
    return in_schema(table, schema_with(kept))


def in_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give the table with just these columns. A kept column is converted to its new kind."""
    columns = []
    for field in schema:
        if field.name not in table.column_names or table[field.name].null_count == len(table):
            columns.append(pa.nulls(len(table), field.type))
        elif field.name in SCHEMA.names or table[field.name].type == field.type:
            columns.append(table[field.name])
        else:
            columns.append(_convert_kind(table[field.name], field.type))
    return pa.table(columns, schema=schema)


def _convert_kind(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    """Numbers can always become texts. Texts become numbers only where all are blanks, like NA."""
    convert = field_text if kind == KEPT_TYPES["text"] else field_number
    return pa.array([None if cell is None else convert(cell) for cell in column.to_pylist()], kind)


def with_columns(table: pa.Table, replacements: Mapping[str, pa.Array]) -> pa.Table:
    """Give the table with new values in some of its columns."""
    for name, values in replacements.items():
        table = table.set_column(table.schema.get_field_index(name), name, values)
    return table


def with_rows(table: pa.Table, rows: Sequence[int] | NDArray[np.intp], new: pa.Table) -> pa.Table:
    """Give the table with the values of `new` in these rows, in the columns that both have."""
    if not len(new):
        return table
    order = np.arange(len(table))
    order[rows] = len(table) + np.arange(len(new))
    names = [name for name in new.column_names if name in table.column_names]
    both = {name: pa.chunked_array([*table[name].chunks, *new[name].chunks]) for name in names}
    return with_columns(table, {name: column.take(order) for name, column in both.items()})


def hash_columns(table: pa.Table, columns: Sequence[str]) -> NDArray[np.uint64]:
    """Hash these columns of each row, [B], to find repeats. The hashes are never stored."""
    return pd.util.hash_pandas_object(
        table.select(columns).to_pandas(), index=False, categorize=False
    ).to_numpy()


def plain_ids(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Drop the .0 from ids such as 1.0, which only logs from format version 1 have."""
    if pc.any(pc.ends_with(ids, ".0")).as_py():
        return pc.replace_substring_regex(ids, WHOLE_FLOAT, r"\1")
    return ids


def id_hashes(table: pa.Table) -> NDArray[np.uint64]:
    """Hash each row's id, [B], to compare ids within one process."""
    return hash_columns(pa.table({"id": plain_ids(table["id"])}), ["id"])


def systems_in(table: pa.Table) -> set[str]:
    """Give the engines of a table's outputs and candidates, as far as it has those columns."""
    columns = [table[SYSTEM]] if SYSTEM in table.column_names else []
    if "candidates" in table.column_names:
        columns.append(pc.struct_field(pc.list_flatten(table["candidates"]), "system"))
    return {name for column in columns for name in column.drop_null().unique().to_pylist()}


def call_values(call: Call | None) -> dict[str, Any]:
    """Give what is known of a call, by the log's columns."""
    values = {name: getattr(call, name.removeprefix("cfl_"), None) for name in CALL_COLUMNS}
    if call and call.chances:
        values[CHANCES] = [{"name": name, "value": chance} for name, chance in call.chances.items()]
    return values


@dataclass(frozen=True)
class Rows:
    """Some rows of a log. An unrated row has the reward NaN; `Output.log_prob` is log μ."""

    ids: Sequence[str]
    inputs: Sequence[Input]
    outputs: Sequence[Output]
    rewards: NDArray[np.float64]
    sampled_by_token: bool = False
    """Whether μ is the probability of a token sequence, and not of a text in a list."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def texts(self) -> list[str]:
        return [output.text for output in self.outputs]

    @property
    def log_propensities(self) -> NDArray[np.float64]:
        return np.array([output.log_prob for output in self.outputs], dtype=np.float64)

    @property
    def buckets(self) -> NDArray[np.int64]:
        return source_buckets(item.text for item in self.inputs)

    def showed(self, row: int, candidate: Candidate) -> bool:
        """Say whether this candidate is the row's logged output.

        Where μ is a token sequence's probability, the tokens must match, and not just the text.
        """
        output = self.outputs[row]
        if (
            self.sampled_by_token
            and output.token_ids is not None
            and candidate.token_ids is not None
        ):
            return list(candidate.token_ids) == list(output.token_ids)
        return candidate.text == output.text or canonical(candidate.text) == canonical(output.text)

    def take(self, rows: Sequence[int] | NDArray[np.int64]) -> "Rows":
        return Rows(
            [self.ids[row] for row in rows],
            [self.inputs[row] for row in rows],
            [self.outputs[row] for row in rows],
            self.rewards[np.asarray(rows, dtype=np.int64)],
            self.sampled_by_token,
        )

    @classmethod
    def first_rows(cls, blocks: Iterable["Rows"], size: int) -> "Rows":
        """Give the first `size` rows of some blocks, of which there must be at least one."""
        remaining = iter(blocks)
        head = next(remaining)
        while len(head) < size and (more := next(remaining, None)):
            head = Rows(
                [*head.ids, *more.ids],
                [*head.inputs, *more.inputs],
                [*head.outputs, *more.outputs],
                np.concatenate([head.rewards, more.rewards]),
                head.sampled_by_token,
            )
        return head.take(range(min(size, len(head))))

    @property
    def have_outside_lists(self) -> bool:
        """Whether any list is from a server or an outside decoder, which give no token ids."""
        return any(item.candidates[0].token_ids is None for item in self.inputs if item.candidates)

    def to_table(self) -> pa.Table:
        columns = {
            "id": self.ids,
            "x": [item.text for item in self.inputs],
            "y": self.texts,
            "reward": pa.array(self.rewards, from_pandas=True),
            "propensity": np.exp(self.log_propensities),
            "log_propensity": self.log_propensities,
            "bucket": self.buckets,
            "token_ids": [output.token_ids for output in self.outputs],
            "candidates": _candidate_column([item.candidates for item in self.inputs]),
            SYSTEM: [output.system for output in self.outputs],
            TURNS: [list(item.turns) or None for item in self.inputs],
        }
        if any(output.call for output in self.outputs):
            calls = [call_values(output.call) for output in self.outputs]
            columns |= {name: [call[name] for call in calls] for name in CALL_COLUMNS}
        return with_all_columns(pa.table(columns, pa.schema(map(SCHEMA.field, columns))), {})

    @classmethod
    def from_table(cls, table: pa.Table, sampled_by_token: bool = False) -> "Rows":
        """An input's `context` gets the kept columns, and any rater and model version."""
        names = [name for name in table.column_names if name not in SCHEMA.names]
        names += [name for name in (RATER, VERSION) if table[name].null_count < len(table)]
        context = {name: table[name].to_pylist() for name in names}
        sources = zip(table["x"].to_pylist(), _candidate_lists(table["candidates"]), strict=True)
        inputs = [
            Input(text, candidates, context={name: cells[row] for name, cells in context.items()})
            for row, (text, candidates) in enumerate(sources)
        ]
        for row in pc.indices_nonzero(table[TURNS].is_valid()).to_pylist():
            turns = tuple(Turn(**turn) for turn in table[TURNS][row].as_py())
            inputs[row] = replace(inputs[row], turns=turns)
        columns = [table[name].to_pylist() for name in ("y", "log_propensity", "token_ids", SYSTEM)]
        outputs = [Output(*fields) for fields in zip(*columns, strict=True)]
        rewards = table["reward"].to_numpy()
        return cls(table["id"].to_pylist(), inputs, outputs, rewards, sampled_by_token)


def _candidate_column(lists: Sequence[Sequence[Candidate]]) -> pa.Array:
    """Converts field by field, which is several times as fast as row by row."""
    candidates = list(chain.from_iterable(lists))
    fields: dict[str, Any] = {f.name: list(map(attrgetter(f.name), candidates)) for f in CANDIDATE}
    feature_maps = fields["features"]
    names = list(chain.from_iterable(feature_maps))
    values = [value for features in feature_maps for value in features.values()]
    pairs = _struct([names, values], FEATURES.value_type)
    fields["features"] = pa.ListArray.from_arrays(_offsets(feature_maps), pairs, FEATURES)
    offsets = _offsets(lists)
    is_empty = pa.array(np.diff(offsets) == 0)
    return pa.ListArray.from_arrays(offsets, _struct(fields.values(), CANDIDATE), mask=is_empty)


def _struct(columns: Iterable[Any], kind: pa.StructType) -> pa.StructArray:
    arrays = [pa.array(column, f.type) for column, f in zip(columns, kind, strict=True)]
    return pa.StructArray.from_arrays(arrays, fields=list(kind))


def _offsets(groups: Iterable[Sized]) -> NDArray[np.int32]:
    return np.cumsum([0, *map(len, groups)], dtype=np.int32)


def _candidate_lists(column: pa.ChunkedArray) -> list[list[Candidate]]:
    """The inverse of `_candidate_column`."""
    lists = column.combine_chunks()
    texts, scores, features, *other_fields = lists.flatten().flatten()
    names, values = features.flatten().flatten()
    # NumPy makes Python's numbers faster than Arrow, and each name is made only once.
    coded = names.dictionary_encode()
    all_names = np.array(coded.dictionary.to_pylist(), object)[coded.indices.to_numpy()]
    pairs = zip(all_names.tolist(), _as_list(values), strict=True)
    sizes = _as_list(features.value_lengths().fill_null(0))
    feature_maps = map(dict, map(islice, repeat(pairs), sizes))
    others = [repeat(None) if f.null_count == len(f) else f.to_pylist() for f in other_fields]
    candidates = map(Candidate, _as_list(texts), _as_list(scores), feature_maps, *others)
    return [list(islice(candidates, size or 0)) for size in lists.value_lengths().to_pylist()]


def _as_list(array: pa.Array) -> list[Any]:
    return array.to_pylist() if array.null_count else array.to_numpy(zero_copy_only=False).tolist()
