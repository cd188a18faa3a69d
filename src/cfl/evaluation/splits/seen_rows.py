"""Finding the rows that trained a policy, since none of them may judge it."""

from collections.abc import Sequence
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
# Format version 1 stored the content hashes of only this many rows, the smallest.
VERSION_1_SAMPLE = 1024


def _contents(table: pa.Table) -> Hashes:
    rows = zip(*_columns(table, CONTENT_COLUMNS), strict=True)
    return hashes_of(f"{x}\0{y}\0{reward:.9f}\0{log_mu:.6f}" for x, y, reward, log_mu in rows)


def _columns(table: pa.Table, names: Sequence[str]) -> list[list[Any]]:
    return [table[name].to_pylist() for name in names]


def training_hashes(logs: RatedLogs) -> TrainedOn:
    """Return the hashes by which a model remembers that these logs' feedback trained it."""
    rows, sources, contents = [], [], []
    for log in logs:
        other_feedback = [kind.column for kind in kinds_in(log)]
        for table in log.tables(["id", *CONTENT_COLUMNS, *other_feedback]):
            has_feedback = [table[name].is_valid() for name in ["reward", *other_feedback]]
            table = table.filter(np.any(has_feedback, axis=0))
            rows.append(identities(*_columns(table, IDENTITY_COLUMNS)))
            sources.append(hashes_of(table["x"].to_pylist()))
            contents.append(_contents(only_rated(table)))
    distinct, counts = np.unique(np.concatenate(contents), return_counts=True)
    return TrainedOn(
        np.unique(np.concatenate(rows)), np.unique(np.concatenate(sources)), distinct[counts == 1]
    )


def share_of_training_rows(logs: RatedLogs, trained: TrainedOn) -> float:
    """Return the share of a policy's training rows that the logs have, forgotten ones aside."""
    if not len(trained.rows):
        return 0.0
    wanted = trained.rows
    for log in logs:
        for run in forgotten_in(log):
            wanted = wanted[~is_among(wanted, run.rows)]
    return float(is_among(wanted, training_hashes(logs).rows).mean()) if len(wanted) else 1.0


@dataclass(frozen=True)
class SeenRows:
    """The rows that trained a policy.

    They are recognised by their id or their source. Going by their rating would bias the rest.
    """

    trained: TrainedOn = field(default_factory=TrainedOn)
    are_copied: bool = False
    """Whether the logs hold training rows under other ids, as after a second import."""

    @classmethod
    def in_logs(cls, trained: TrainedOn, logs: RatedLogs) -> "SeenRows":
        """Take what a policy remembers of its training, and the logs that are to judge it."""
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
        """Tell which of B rows trained the policy, as [B]."""
        if not self:
            return np.zeros(len(ids), dtype=bool)
        if self.are_copied and self.trained.sample:
            # Format version 1 did not store the sources, so any row may be a copy.
            return np.ones(len(ids), dtype=bool)
        is_seen = is_among(identities(ids, sources, outputs), self.trained.rows)
        if self.are_copied:
            return is_seen | is_among(hashes_of(sources), self.trained.sources)
        return is_seen


def _is_copy(log: Log, trained: TrainedOn) -> bool:
    """Whether notably many of its rows have a training row's content under another id."""
    sample = np.array(trained.sample, dtype=np.uint64)
    ceiling = sample.max() if len(sample) >= VERSION_1_SAMPLE else np.uint64(1 << 53)
    # Each has a count for the stored contents, and one for version 1's sample of them.
    matches, compared = np.zeros(2), np.zeros(2)
    for table in map(only_rated, log.tables(["id", *CONTENT_COLUMNS])):
        is_new = ~is_among(identities(*_columns(table, IDENTITY_COLUMNS)), trained.rows)
        contents = _contents(table)[is_new]
        matches += is_among(contents, trained.contents).sum(), is_among(contents, sample).sum()
        compared += len(contents), (contents <= ceiling).sum()
    return bool((matches >= NOTABLE_OVERLAP * compared.clip(min=1)).any())
