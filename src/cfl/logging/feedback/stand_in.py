"""A log that has next to no ratings, read as if its other feedback were ratings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa

from cfl.logging.feedback.survey import Survey
from cfl.logging.schema import EDITOR, with_columns
from cfl.logging.store import Log, Shard
from cfl.records import RATER


class ImpliedRatings(Log):
    def __init__(self, log: Log, survey: Survey) -> None:
        vars(self).update(vars(log))
        self._ratings = {}
        for shard in log.manifest.shards:
            found = survey.lessons_in(log.read_shard(shard, survey.columns))
            means = [np.mean([one.rating for one in some]) if some else None for some, _ in found]
            self._ratings[shard.name] = pa.array(means, pa.float64())
        filled = [name for name in log.manifest.filled if name != RATER]
        filled += [RATER] * (EDITOR in filled)
        self.manifest = replace(
            log.manifest, filled=filled, reward=f"implied by {survey.kind.name}"
        )

    @property
    def rated(self) -> int:
        return sum(len(ratings) - ratings.null_count for ratings in self._ratings.values())

    def only(self, shard: Shard) -> Log:
        view = cast(ImpliedRatings, super().only(shard))
        view._ratings = {shard.name: self._ratings[shard.name]}
        return view

    def read_shard(self, shard: Shard, columns: Sequence[str] | None = None) -> pa.Table:
        table = super().read_shard(shard, columns)
        implied = {"reward": self._ratings[shard.name]} if "reward" in table.column_names else {}
        if RATER in table.column_names:
            implied[RATER] = super().read_shard(shard, [EDITOR])[EDITOR]
        return with_columns(table, implied)
