"""Which column of the user's files plays which role, and what their cells then say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.features.tokens import hash_token
from cfl.logging.feedback.kinds import STORED_KINDS, StoredFeedback, StoredPreferences
from cfl.logging.importing import columnwise
from cfl.logging.importing.cells import (
    RewardScale,
    as_flag,
    as_id,
    as_text,
    is_blank,
)
from cfl.logging.importing.columnwise import BadCell, Column, meanings
from cfl.logging.importing.conditions import Condition
from cfl.logging.readers.protocol import Dialect
from cfl.logging.schema import EDITOR, FEATURES, SCHEMA, SYSTEM
from cfl.records import RATER
from cfl.texts import canonical

Row = dict[str, Any]
"""By the names of a log's columns. A candidate's row also has `shown`, `score` and `features`."""


@dataclass(frozen=True)
class Layout:
    roles: dict[str, str]
    """The columns of x, y, reward, propensity, rater, system, shown, score and the feedback."""
    key: Sequence[str]
    features: Sequence[str]
    kept: Sequence[str]
    conditions: Sequence[Condition]
    scale: RewardScale
    propensity_is_logarithm: bool
    format: str | None
    dialect: Dialect
    offsets_in_utf_16: bool = False

    @cached_property
    def kinds(self) -> list[type[StoredFeedback]]:
        return [kind for kind in STORED_KINDS if kind.roles[0] in self.roles]

    @cached_property
    def names(self) -> list[str]:
        tested = (condition.column for condition in self.conditions)
        named = [*self.key, *self.roles.values(), *self.features, *self.kept, *tested]
        return list(dict.fromkeys(named))

    def columns_of(self, cells: Mapping[str, Column], decimal_comma: bool) -> dict[str, pa.Array]:
        """By the names that a `Row` has. Faults are raised as `BadCell`."""
        named = {role: cells[name] for role, name in self.roles.items()}
        size = len(cells[self.names[0]])
        found = {"reward": pa.repeat(math.nan, size), "log_propensity": pa.repeat(0.0, size)}
        if self.key:
            found["id"] = columnwise.ids([cells[name] for name in self.key])
        for role, speaker in (("x", "user"), ("y", "assistant")):
            found[role] = columnwise.messages(named.get(role, pa.repeat("", size)), speaker)
            _refuse(found[role].is_null(), f"{self.roles.get(role)!r} is null or missing")
        if "reward" in named:
            found["reward"] = columnwise.rewards(named["reward"], self.scale, decimal_comma)
        for kind in self.kinds:
            found[kind.column] = _feedback(kind, named)
        if "x" in named and "y" not in named:
            found["y"] = meanings(_either_of, pa.string(), found[StoredPreferences.column])
        if "rater" in named:
            raters = meanings(_as_rater, pa.string(), named["rater"])
            found[RATER] = pc.if_else(found["reward"].is_nan(), None, raters)
            if given := [found[kind.column].is_valid() for kind in self.kinds]:
                found[EDITOR] = pc.if_else(reduce(pc.or_, given), raters, None)
        if "system" in named:
            found[SYSTEM] = meanings(_as_engine, pa.string(), named["system"])
            _refuse(pc.equal(found[SYSTEM], ""), f"{self.roles['system']!r} names no engine")
        if "shown" in named:
            was_shown = partial(as_flag, question="the row was shown")
            found["shown"] = meanings(was_shown, pa.bool_(), named["shown"])
            found["score"] = columnwise.measures(named.get("score", pa.repeat(0.0, size)))
            found["features"] = self._features(cells, size)
            _refuse(found["score"].is_nan(), "the score is empty")
        if "propensity" in named:
            found["log_propensity"] = columnwise.log_propensities(
                named["propensity"], self.propensity_is_logarithm, found.get("shown")
            )
        return found | {f"kept:{name}": columnwise.texts(cells[name]) for name in self.kept}

    def _features(self, cells: Mapping[str, Column], size: int) -> pa.Array:
        values = [columnwise.measures(cells[name]).to_numpy() for name in self.features]
        parts = [pa.array([*self.features] * size, pa.string()), np.ravel(values, order="F")]
        entries = pa.StructArray.from_arrays(parts, fields=list(FEATURES.value_type))
        return pa.ListArray.from_arrays(np.arange(size + 1) * len(values), entries, FEATURES)


def _refuse(faulty: pa.Array, cause: str) -> None:
    if faulty.true_count:
        raise BadCell(faulty.index(True).as_py(), cause)


def _feedback(kind: type[StoredFeedback], named: Mapping[str, Column]) -> pa.Array:
    roles = [role for role in kind.roles if role in named]
    return meanings(
        lambda *row: kind.read(dict(zip(roles, row, strict=True))),
        SCHEMA.field(kind.column).type,
        *(named[role] for role in roles),
    )


def _as_rater(cell: Any) -> str | None:
    return None if is_blank(cell) else as_id(cell)


def _as_engine(cell: Any) -> str:
    return canonical(as_text(cell) or "")


def _either_of(pairs: list[dict[str, Any]] | None) -> str:
    """The output of a row that is only a pair. Which of the two it is must not tell who won."""
    if not pairs:
        raise ValueError("the pair is empty, and without --y the row has no other output")
    return min(pairs[0]["chosen"], pairs[0]["rejected"], key=hash_token)
