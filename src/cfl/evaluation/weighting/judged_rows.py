"""One pass over logs, which gives the sums of every estimator and every group."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cfl.evaluation.study.adjustment import Adjustment
from cfl.evaluation.study.filters import RowFilter
from cfl.evaluation.weighting.shard_sums import RowChoice, Sums, SumShard
from cfl.evaluation.weighting.targets import Target
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import TIME, VERSION
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.runtime.forks import in_forks
from cfl.runtime.progress import tracked
from cfl.runtime.threads import in_threads
from cfl.runtime.workers import Mapper, Workers

# A model weighs at most this many unrated rows, or as many as are rated if that is more.
UNRATED_ROWS = 5000


@dataclass(frozen=True)
class JudgedRows:
    """The rows that a judgement rests on, and the model that predicts the ratings they lack."""

    logs: RatedLogs
    model: RewardModel | None
    choice: RowChoice
    workers: Workers = field(default_factory=Workers)
    adjustment: Adjustment | None = None
    """Without a model, it takes the requests' own ease out of the ratings."""

    def only(self, filters: Sequence[RowFilter]) -> "JudgedRows":
        return replace(self, choice=replace(self.choice, filters=[*self.choice.filters, *filters]))

    def unrated_share(self, target: Target) -> float:
        """Return the share of the unrated rows that is weighed for this target."""
        unrated = self.logs.rows - self.logs.rated
        if not unrated:
            return 0.0
        # A target that only reads some columns runs no model, and costs next to nothing.
        if target.columns():
            return 1.0
        if not self.logs.are_stochastic:
            return 0.0
        return min(max(UNRATED_ROWS, self.logs.rated) / unrated, 1.0)

    def sums(self, target: Target, unrated_share: float | None = None) -> Sums:
        """Weigh the rows for a target, and add up the sums of all shards and all ranks."""
        if self.choice.by is not None and self.choice.by not in (TIME, VERSION):
            # This raises if a log lacks the column.
            self.logs.is_numeric(self.choice.by)
        if unrated_share is None:
            unrated_share = self.unrated_share(target)
        model = self.model if target.has_outputs else None
        sum_shard = SumShard(target, model, self.adjustment, self.choice, unrated_share)
        shards = len(list(self.logs.shards()))
        locally: Mapper = map
        if target.shares_threads(self.logs) and (not model or model.shares_threads):
            # A few columns are summed in arrays, and texts in Python.
            reads_texts = model is not None or target.columns() is None
            locally = partial(in_forks, expected=shards) if reads_texts else in_threads
        parts = self.workers.map(sum_shard, target.tasks(self.logs), locally)
        return ranks.total(sum(tracked(parts, "evaluating", shards, "shard"), Sums()))
