"""Finding the rows that trained a policy, since none of them may judge it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.features.tokens import Hashes
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.feedback.kinds import kinds_in
from cfl.logging.forgotten import forgotten_in
from cfl.logging.store import Log, only_rated
from cfl.policies.trained_on import IDENTITY_COLUMNS, TrainedOn, hashes_of, identities, is_among

CONTENT_COLUMNS = ("x", "y", "reward", "log_propensity")
# A few rows recur in any two logs of one service. More than this, and one is a copy of the other.
NOTABLE_OVERLAP = 0.05
VERSION_1_SAMPLE = 1024


def _contents(table: pa.Table) -> Hashes:
    rows = zip(*_columns(table, CONTENT_COLUMNS), strict=True)
    return hashes_of(f"{x}\0{y}\0{reward:.9f}\0{log_mu:.6f}" for x, y, reward, log_mu in rows)


def _columns(table: pa.Table, names: Sequence[str]) -> list[list[Any]]:
    return [table[name].to_pylist() for name in names]


def _rated_tables(log: Log) -> Iterator[pa.Table]:
    return map(only_rated, log.tables(["id", *CONTENT_COLUMNS]))


def rows_of(logs: RatedLogs) -> TrainedOn:
    """What a policy that learns from these logs is to remember."""
    parts = []
    for log in logs:
        feedback = ["reward", *(kind.column for kind in kinds_in(log))]
        for table in log.tables(["id", *CONTENT_COLUMNS, *feedback[1:]]):
            table = table.filter(np.any([table[name].is_valid() for name in feedback], axis=0))
            rows = identities(*_columns(table, IDENTITY_COLUMNS))
            parts.append((rows, hashes_of(table["x"].to_pylist()), _contents(only_rated(table))))
    rows, sources, contents = map(np.concatenate, zip(*parts, strict=True))
    distinct, counts = np.unique(contents, return_counts=True)
    return TrainedOn(np.unique(rows), np.unique(sources), distinct[counts == 1])


def share_in(logs: RatedLogs, trained: TrainedOn) -> float:
    """How much of what trained a policy these logs hold. What they have forgotten is not missed."""
    if not len(trained.rows):
        return 0.0
    wanted = trained.rows
    for log in logs:
        for run in forgotten_in(log):
            wanted = wanted[~is_among(wanted, run.rows)]
    return float(is_among(wanted, rows_of(logs).rows).mean()) if len(wanted) else 1.0


@dataclass(frozen=True)
class SeenRows:
    """Rows are told by their id or their source. Telling them by their rating would bias those
    that are left."""

    trained: TrainedOn = field(default_factory=TrainedOn)
    are_copied: bool = False
    """Whether the logs hold training rows under other ids, as after a second import."""

    @classmethod
    def of(cls, trained: TrainedOn, logs: RatedLogs) -> "SeenRows":
        return cls(trained, bool(trained) and any(_is_copy(log, trained) for log in logs))

    def __bool__(self) -> bool:
        return bool(self.trained)

    def in_table(self, table: pa.Table) -> NDArray[np.bool_]:
        if not self:
            return np.zeros(len(table), dtype=bool)
        return self.among(*_columns(table, IDENTITY_COLUMNS))

    def among(
        self, ids: Sequence[str], sources: Sequence[str], outputs: Sequence[str]
    ) -> NDArray[np.bool_]:
        if not self or (self.are_copied and self.trained.sample):
            return np.full(len(ids), bool(self))
        seen = is_among(identities(ids, sources, outputs), self.trained.rows)
        return (
            seen | is_among(hashes_of(sources), self.trained.sources) if self.are_copied else seen
        )


def _is_copy(log: Log, trained: TrainedOn) -> bool:
    sample = np.array(trained.sample, dtype=np.uint64)
    ceiling = sample.max() if len(sample) >= VERSION_1_SAMPLE else np.uint64(1 << 53)
    counts = np.zeros((2, 2))
    for table in _rated_tables(log):
        is_new = ~is_among(identities(*_columns(table, IDENTITY_COLUMNS)), trained.rows)
        contents = _contents(table)[is_new]
        counts[0] += is_among(contents, trained.contents).sum(), len(contents)
        counts[1] += is_among(contents, sample).sum(), (contents <= ceiling).sum()
    return bool((counts[:, 0] >= NOTABLE_OVERLAP * counts[:, 1].clip(min=1)).any())
