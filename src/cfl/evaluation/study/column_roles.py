"""What each kept column says about the study: its time, its units and its strata."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from cfl.evaluation.study.clock import holds_times
from cfl.evaluation.study.sampling import as_labels, as_texts, sample_tables
from cfl.feedback.rated_logs import ROW, RatedLogs
from cfl.logging.schema import SYSTEM, TIME, VERSION

SAMPLED_SHARDS, SAMPLED_ROWS = 4, 50_000
# A column with no more values than this is a stratum.
FEW_VALUES = 20
# A column that explains this share of the ratings' variance is the rating in other words.
FOLLOWS_RATING = 0.5


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(words.split())})(s|id)?\b")


# Values cannot show whether a column was known before the output was chosen. Its name may.
OUTCOMES = _any_of(
    "arm variant model engine system provider prompt latency duration ms seconds cost price token "
    "rating reward comment reason feedback propensity chance probability"
)
STRATA = _any_of("language lang locale pair country region product domain category platform topic")
MEASURES = _any_of("length count word char character size age position index turn score")
UNITS = _any_of(
    "user uid customer account visitor document doc file article conversation session thread chat "
    "ticket"
)


@dataclass(frozen=True)
class ColumnRoles:
    time: str | None = None
    units: list[str] = field(default_factory=list)
    """Rows with one value, such as one user's, are not independent."""
    strata: list[str] = field(default_factory=list)
    """Kinds of request, such as the product."""
    measures: list[str] = field(default_factory=list)
    """Numbers that may describe the request."""


def find_column_roles(logs: RatedLogs, second_arm: int | None) -> ColumnRoles:
    """Sort the kept columns that all the logs have, by their names and a sample of their values.

    Where the logs are the two arms of an A/B test, `second_arm` is its first row.
    """
    time = TIME if all(TIME in log.manifest.filled for log in logs) else None
    kept = [
        name for name in logs.newest.manifest.kept if all(name in log.manifest.kept for log in logs)
    ]
    if not kept:
        return ColumnRoles(time)
    columns = [*kept, "reward", SYSTEM, VERSION]
    tables = sample_tables(logs, columns, rows=SAMPLED_ROWS, shards=SAMPLED_SHARDS)
    rewards = np.concatenate([table["reward"].to_numpy() for table in tables])
    arms = _arms(tables, logs, second_arm)
    names: dict[str, list[str]] = {"units": [], "strata": [], "measures": []}
    for name in kept:
        if logs.is_numeric(name):
            values = pa.chunked_array([chunk for table in tables for chunk in table[name].chunks])
        else:
            values = as_texts(tables, name)
        if holds_times(name, values):
            time = time or name
        elif role := _role(name, values, arms, rewards):
            names[role].append(name)
    return ColumnRoles(time, _outermost(names["units"], tables), names["strata"], names["measures"])


def _arms(tables: Sequence[pa.Table], logs: RatedLogs, second_arm: int | None) -> np.ndarray:
    """For each row, which of the systems that are to be compared wrote it."""
    if second_arm is not None:
        return np.concatenate([table[ROW].to_numpy() >= second_arm for table in tables])
    return as_labels(as_texts(tables, SYSTEM if logs.systems else VERSION))[0]


def _role(
    name: str, values: pa.ChunkedArray, arms: np.ndarray, rewards: np.ndarray
) -> Literal["units", "strata", "measures"] | None:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    if OUTCOMES.search(words):
        return None
    is_numeric = pa.types.is_floating(values.type)
    if is_numeric and np.any(values.drop_null().to_numpy() % 1):
        return "measures"
    frame = pd.DataFrame({"value": as_labels(values)[0], "arm": arms, "reward": rewards})
    filled = frame[frame["value"] >= 0]
    count = filled["value"].nunique()
    if count < 2 or count == len(filled):
        return None
    if STRATA.search(words):
        return "strata"
    if is_numeric and MEASURES.search(words):
        return "measures"
    if count > FEW_VALUES or UNITS.search(words):
        return "units"
    if filled["arm"].nunique() > 1 and filled.groupby("value")["arm"].nunique().max() == 1:
        # Each value went to one arm as a whole, unless it only names that arm.
        names_arm = filled.groupby("arm")["value"].nunique().min() == 1 or "version" in words
        return None if names_arm else "units"
    explained = frame.groupby("value")["reward"].transform("mean")[frame["reward"].notna()].var()
    return None if explained > FOLLOWS_RATING * frame["reward"].var() else "strata"


def _outermost(units: list[str], tables: Sequence[pa.Table]) -> list[str]:
    """A user's rows include those of their conversations, which then need no allowance."""
    if len(units) < 2:
        return units
    frame = pd.concat(table.select(units).to_pandas() for table in tables)
    outermost: list[str] = []
    for name in sorted(units, key=lambda name: frame[name].nunique()):
        within = frame.groupby(name)
        if not any(within[outer].nunique(dropna=False).max() == 1 for outer in outermost):
            outermost.append(name)
    return outermost
