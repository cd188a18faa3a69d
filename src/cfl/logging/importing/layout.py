"""Which column of the user's files plays which role, and what a row's cells then say."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cfl.features.tokens import hash_token
from cfl.logging.feedback.base import Kind
from cfl.logging.feedback.preferences import Preferences
from cfl.logging.feedback.registry import KINDS
from cfl.logging.importers.protocol import Dialect
from cfl.logging.importing.cells import (
    RewardScale,
    as_flag,
    as_id,
    as_log_propensity,
    as_measure,
    as_message,
    as_text,
    is_blank,
)
from cfl.logging.importing.conditions import Condition
from cfl.logging.schema import EDITOR, SYSTEM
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
    def kinds(self) -> list[type[Kind]]:
        return [kind for kind in KINDS if kind.roles[0] in self.roles]

    @cached_property
    def names(self) -> list[str]:
        tested = (condition.column for condition in self.conditions)
        named = [*self.key, *self.roles.values(), *self.features, *self.kept, *tested]
        return list(dict.fromkeys(named))

    def row_of(self, cells: dict[str, Any], decimal_comma: bool) -> Row:
        named = {role: cells[name] for role, name in self.roles.items()}
        row: Row = {"reward": math.nan, "log_propensity": 0.0}
        if self.key:
            row["id"] = as_id(*map(cells.get, self.key))
        for role, speaker in (("x", "user"), ("y", "assistant")):
            row[role] = as_message(named.get(role, ""), speaker)
            if row[role] is None:
                raise ValueError(f"{self.roles[role]!r} is null or missing")
        if "reward" in named:
            row["reward"] = self.scale(named["reward"], decimal_comma)
        for kind in self.kinds:
            row[kind.column] = kind.read(named)
        if "x" in named and "y" not in named:
            row["y"] = _either_of(row[Preferences.column])
        if not is_blank(named.get("rater")):
            if not math.isnan(row["reward"]):
                row[RATER] = as_id(named["rater"])
            if any(row[kind.column] is not None for kind in self.kinds):
                row[EDITOR] = as_id(named["rater"])
        if "system" in named:
            row[SYSTEM] = canonical(as_text(named["system"]) or "")
            if not row[SYSTEM]:
                raise ValueError(f"{self.roles['system']!r} names no engine")
        if "shown" in named:
            row["shown"] = as_flag(named["shown"], "the row was shown")
            row["score"] = as_measure(named.get("score", 0), True)
            row["features"] = [(name, as_measure(cells[name], True)) for name in self.features]
            if math.isnan(row["score"]):
                raise ValueError("the score is empty")
        if "propensity" in named:
            row["log_propensity"] = as_log_propensity(
                named["propensity"], self.propensity_is_logarithm, row.get("shown", True)
            )
        return row


def _either_of(pairs: list[dict[str, Any]] | None) -> str:
    """The output of a row that is only a pair. Which of the two it is must not tell who won."""
    if not pairs:
        raise ValueError("the pair is empty, and without --y the row has no other output")
    return min(pairs[0]["chosen"], pairs[0]["rejected"], key=hash_token)
