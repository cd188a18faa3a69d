"""A log that is read as if its other feedback were ratings."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.feedback.screened import ScreenedFeedback
from cfl.logging.schema import EDITOR
from cfl.logging.store import Log, Shard
from cfl.logging.views import LogView
from cfl.records import RATER

# Where fewer outputs than this pass as right, people only ever speak up about wrong ones.
FEW_APPROVED = 0.05


class ImpliedRatings(LogView):
    def __init__(self, log: Log, screened: ScreenedFeedback) -> None:
        ratings = {}
        for shard in log.manifest.shards:
            found = screened.feedback_items_in(log.read_shard(shard, screened.columns))
            means = [np.mean([one.rating for one in some]) if some else None for some, _ in found]
            ratings[shard.name] = pa.array(means, pa.float64())
        super().__init__(log, ratings)
        self._column = screened.kind.column
        filled = [name for name in log.manifest.filled if name != RATER]
        filled += [RATER] * (EDITOR in filled)
        self.manifest = replace(
            log.manifest, filled=filled, reward=f"implied by {screened.kind.name}"
        )

    @property
    def rated(self) -> int:
        return sum(len(ratings) - ratings.null_count for ratings in self._by_shard.values())

    @property
    def approved(self) -> int:
        """The rows in which nothing was wrong."""
        return sum(pc.equal(ratings, 1.0).true_count for ratings in self._by_shard.values())

    def with_silence_as_approval(self) -> "ImpliedRatings":
        """An output that got none of this feedback then counts as right."""
        view = copy.copy(self)
        view._by_shard = {
            shard.name: pc.if_else(
                self._log.read_shard(shard, [self._column])[0].is_null().combine_chunks(),
                1.0,
                self._by_shard[shard.name],
            )
            for shard in self.manifest.shards
        }
        return view

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        changes = {"reward": self._by_shard[shard.name]}
        if RATER in table.column_names:
            changes[RATER] = self._log.read_shard(shard, [EDITOR])[EDITOR]
        return changes


def over_all_requests(logs: list[ImpliedRatings]) -> list[ImpliedRatings]:
    """How often outputs are wrong counts as well as how wrong they are.

    Where people also confirm right outputs, one without feedback was never looked at.
    """
    approved, rated = sum(log.approved for log in logs), sum(log.rated for log in logs)
    if approved >= FEW_APPROVED * rated:
        return logs
    return [log.with_silence_as_approval() for log in logs]


def holds_only_faults(log: ImpliedRatings) -> bool:
    """Whether it looks like an export of the wrong outputs alone. cfl's own logs hold them all."""
    return log.manifest.written_by == "import" and log.approved < FEW_APPROVED * log.rated
