"""A log that is read as if its other feedback were ratings."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.feedback.screened import ScreenedFeedback
from cfl.logging.manifest import Shard
from cfl.logging.schema import EDITOR
from cfl.logging.store import Log
from cfl.logging.views import LogView
from cfl.records import RATER

# Where fewer outputs than this pass as right, people only ever speak up about wrong ones.
FEW_APPROVED = 0.05


class ImpliedRatings(LogView):
    """A log whose rewards are the ratings that one kind of its other feedback implies."""

    def __init__(self, log: Log, screened: ScreenedFeedback) -> None:
        ratings = {}
        for shard in log.manifest.shards:
            means = []
            for items, _ in screened.feedback_items_in(log.read_shard(shard, screened.columns)):
                means.append(np.mean([item.rating for item in items]) if items else None)
            ratings[shard.name] = pa.array(means, pa.float64())
        super().__init__(log, ratings)
        self._column = screened.kind.column
        filled = [name for name in log.manifest.filled if name != RATER]
        if EDITOR in filled:
            filled.append(RATER)
        self.manifest = replace(
            log.manifest, filled=filled, reward=f"implied by {screened.kind.name}"
        )

    @property
    def rated(self) -> int:
        return sum(len(ratings) - ratings.null_count for ratings in self._by_shard.values())

    @property
    def approved(self) -> int:
        """The number of rows in which nothing was wrong."""
        return sum(pc.equal(ratings, 1.0).true_count for ratings in self._by_shard.values())

    def with_silence_as_approval(self) -> "ImpliedRatings":
        """Return a view in which an output that got none of this feedback counts as right."""
        view = copy.copy(self)
        view._by_shard = {}
        for shard in self.manifest.shards:
            feedback = self._log.read_shard(shard, [self._column])[self._column]
            is_silent = feedback.is_null().combine_chunks()
            view._by_shard[shard.name] = pc.if_else(is_silent, 1.0, self._by_shard[shard.name])
        return view

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        changes = {"reward": self._by_shard[shard.name]}
        if RATER in table.column_names:
            changes[RATER] = self._log.read_shard(shard, [EDITOR])[EDITOR]
        return changes


def with_implied_approvals(logs: list[ImpliedRatings]) -> list[ImpliedRatings]:
    """Count outputs without feedback as right, if people hardly ever confirm a right one.

    How often outputs are wrong then counts too. Otherwise such an output was never looked at.
    """
    approved = sum(log.approved for log in logs)
    rated = sum(log.rated for log in logs)
    if approved >= FEW_APPROVED * rated:
        return logs
    return [log.with_silence_as_approval() for log in logs]


def has_only_wrong_outputs(log: ImpliedRatings) -> bool:
    """Say whether a log looks like an export of the wrong outputs alone."""
    return log.manifest.written_by == "import" and log.approved < FEW_APPROVED * log.rated
