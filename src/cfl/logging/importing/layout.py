"""Which column of the user's files plays which role, and what their cells then say."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.chats.conversations import chat_in
from cfl.features.tokens import hash_token
from cfl.logging import columnwise
from cfl.logging.cells import RewardScale, as_flag, as_id, as_text, is_blank
from cfl.logging.columnwise import BadCell, Column, convert_cells, refuse_rows
from cfl.logging.conditions import Condition
from cfl.logging.feedback.kinds import STORED_KINDS, StoredFeedback, StoredMarks, StoredPreferences
from cfl.logging.readers.protocol import Dialect, FileReader
from cfl.logging.schema import EDITOR, FEATURES, SYSTEM, TURNS
from cfl.records import RATER, Location
from cfl.texts import canonical

# The user's names may be those of the importer's own working columns, such as `line`.
KEPT_PREFIX = "kept:"


@dataclass(frozen=True, kw_only=True)
class Layout:
    """All that the user said about how to read the files."""

    roles: dict[str, str]
    """The columns of x, y, reward, propensity, rater, system, shown, score and the feedback."""
    key: Sequence[str]
    features: Sequence[str]
    kept: Sequence[str]
    conditions: Sequence[Condition]
    scale: RewardScale
    propensity_is_logarithm: bool
    reader_for: Callable[[Location], FileReader]
    dialect: Dialect
    offsets_in_utf_16: bool

    @cached_property
    def names(self) -> list[str]:
        """Every column that must be read, each once."""
        tested = [condition.column for condition in self.conditions]
        names = [*self.key, *self.roles.values(), *self.features, *self.kept, *tested]
        return list(dict.fromkeys(names))

    def convert(self, cells: Mapping[str, Column], decimal_comma: bool) -> dict[str, pa.Array]:
        """Turn the cells of B rows, by the user's names, into columns by the names of a log.

        Rows that are candidates also get `shown`, `score` and `features`. Raises `BadCell`.
        """
        by_role = {role: cells[name] for role, name in self.roles.items()}
        size = len(cells[self.names[0]])
        columns = {"reward": pa.repeat(math.nan, size), "log_propensity": pa.repeat(0.0, size)}
        if self.key:
            columns["id"] = columnwise.ids([cells[name] for name in self.key])
        columns |= self._text_columns(by_role, size)
        if "reward" in by_role:
            columns["reward"] = columnwise.rewards(by_role["reward"], self.scale, decimal_comma)

        kinds = [kind for kind in STORED_KINDS if kind.roles[0] in by_role]
        for kind in kinds:
            columns[kind.column] = _read_feedback(kind, by_role, columns["x"])
        if "spans" in by_role and "y" in by_role:
            _refuse_shifted_spans(by_role["y"], columns["y"], columns[StoredMarks.column])
        if "x" in by_role and "y" not in by_role:
            columns["y"] = convert_cells(
                _output_of_pair, pa.string(), columns[StoredPreferences.column]
            )
        if "rater" in by_role:
            raters = convert_cells(_as_rater, pa.string(), by_role["rater"])
            columns[RATER] = pc.if_else(columns["reward"].is_nan(), None, raters)
            if kinds:
                has_feedback = reduce(pc.or_, [columns[kind.column].is_valid() for kind in kinds])
                columns[EDITOR] = pc.if_else(has_feedback, raters, None)

        if "system" in by_role:
            columns[SYSTEM] = convert_cells(_as_engine, pa.string(), by_role["system"])
            refuse_rows(pc.equal(columns[SYSTEM], ""), f"{self.roles['system']!r} names no engine")
        was_shown = np.ones(size, dtype=bool)
        if "shown" in by_role:
            columns |= self._candidate_columns(cells, size)
            was_shown = columns["shown"].to_numpy(zero_copy_only=False)
        if "propensity" in by_role:
            columns["log_propensity"] = columnwise.log_propensities(
                by_role["propensity"], self.propensity_is_logarithm, was_shown
            )
        for name in self.kept:
            columns[KEPT_PREFIX + name] = columnwise.texts(cells[name])
        return columns

    def _text_columns(self, by_role: Mapping[str, Column], size: int) -> dict[str, pa.Array]:
        columns = dict.fromkeys(("x", "y"), pa.repeat("", size))
        answers = [self.roles.get(role) for role in ("y", "chosen", "rejected")]
        for role in ("x", "y"):
            if role not in by_role:
                continue
            try:
                if role == "x":
                    holds_answers = self.roles["x"] in answers
                    columns["x"], columns[TURNS] = columnwise.sources(by_role["x"], holds_answers)
                else:
                    columns["y"] = columnwise.outputs(by_role["y"], columns["x"])
            except BadCell as error:
                raise BadCell(error.row, f"{self.roles[role]!r} is refused: {error}") from None
            refuse_rows(columns[role].is_null(), f"{self.roles[role]!r} is null or missing")
        _refuse_inline_marks(columns["x"], columns["y"])
        return columns

    def _candidate_columns(self, cells: Mapping[str, Column], size: int) -> dict[str, pa.Array]:
        as_shown = partial(as_flag, question="the row was shown")
        shown = convert_cells(as_shown, pa.bool_(), cells[self.roles["shown"]])
        scores = np.zeros(size)
        if "score" in self.roles:
            scores = columnwise.finite_numbers(cells[self.roles["score"]])
            refuse_rows(np.isnan(scores), "the score is empty")

        # Each row has a list of (name, value), which Arrow stores end to end.
        values = [columnwise.finite_numbers(cells[name]) for name in self.features]
        entries = pa.StructArray.from_arrays(
            [pa.array(list(self.features) * size, pa.string()), np.ravel(values, order="F")],
            fields=list(FEATURES.value_type),
        )
        features = pa.ListArray.from_arrays(np.arange(size + 1) * len(values), entries, FEATURES)
        return {"shown": shown, "score": pa.array(scores), "features": features}


def _refuse_inline_marks(sources: pa.Array, outputs: pa.Array) -> None:
    """No engine wrote a rater's marks, and they would give the rating away to a reward model."""
    has_marks = pc.match_substring_regex(outputs, "<v>")
    if has_marks.true_count:
        refuse_rows(
            pc.and_not(has_marks, pc.match_substring(sources, "<v>")),
            "the output has a rater's marks, <v> and </v>. Read the file with --format mqm",
        )


def _refuse_shifted_spans(cells: Column, outputs: pa.Array, spans: pa.Array) -> None:
    """Nothing says whether an offset counts the thoughts that stood before the answer."""

    def is_unsure(cell: Any, output: str, marks: list[dict[str, Any]] | None) -> bool:
        had_thoughts = isinstance(cell, str) and cell != output and chat_in(cell) is None
        return had_thoughts and any(m["start"] is not None and not m["quote"] for m in marks or ())

    if isinstance(cells, list) or not cells.equals(outputs):
        refuse_rows(
            convert_cells(is_unsure, pa.bool_(), cells, outputs, spans),
            "the output starts with a model's thoughts, which its spans may or may not count. "
            'Take those out, or give each span its "text"',
        )


def _read_feedback(
    kind: type[StoredFeedback], by_role: Mapping[str, Column], sources: pa.Array
) -> pa.Array:
    roles = [role for role in kind.roles if role in by_role]

    def read(source: str, *cells: Any) -> Any:
        return kind.read(dict(zip(roles, cells, strict=True)), source)

    return convert_cells(read, kind.incoming_type, sources, *[by_role[role] for role in roles])


def _as_rater(cell: Any) -> str | None:
    return None if is_blank(cell) else as_id(cell)


def _as_engine(cell: Any) -> str:
    return canonical(as_text(cell) or "")


def _output_of_pair(pairs: list[dict[str, Any]] | None) -> str:
    """Choose the output of a row that is only a pair. The choice must not tell which text won."""
    if not pairs:
        raise ValueError("the pair is empty, and without --y the row has no other output")
    return min(pairs[0]["chosen"], pairs[0]["rejected"], key=hash_token)
