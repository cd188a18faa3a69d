"""Rated rows with the luck of their draw: which entry was shown, against the chance of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.adjustment import Adjustment
from cfl.evaluation.prequential_order import PrequentialOrder
from cfl.evaluation.study.availability import ALWAYS
from cfl.evaluation.study.study import Study
from cfl.features.lists import Lists
from cfl.feedback.rated_logs import ROW, RatedLogs, read_numbered
from cfl.logging.lists import adapted
from cfl.logging.schema import Rows
from cfl.policies.policy import Policy

Values = NDArray[np.float64]
MAX_WEIGHT = 5.0


@dataclass(frozen=True)
class ShownRows:
    """B rows with N entries in their lists."""

    rows: Rows
    excess: Values
    """[N]: 1 for the entry that was shown, less each entry's chance of that."""
    weights: Values
    """[B]. They correct those chances where the log has only the shown entry's."""
    turns: Values
    units: NDArray[np.int64]
    """[B]: each row's place in the prequential order, and the bucket that gave it that place."""

    @classmethod
    def joined(cls, blocks: Sequence["ShownRows"]) -> "ShownRows":
        rows, *arrays = zip(*(vars(block).values() for block in blocks), strict=True)
        return cls(Rows.head_of(rows, sum(map(len, rows))), *map(np.concatenate, arrays))


@dataclass(frozen=True)
class ShownReader:
    study: Study
    policy: Policy
    adjustment: Adjustment
    turns: PrequentialOrder
    seed: int

    def __call__(self, logs: RatedLogs, limit: int) -> Iterator[ShownRows]:
        """A sample of about so many rated rows."""
        random = np.random.default_rng(self.seed)
        for log, shard, first in logs.shards():
            table = read_numbered(log, shard, first, None)
            is_sampled = random.random(len(table)) < limit / logs.rated
            table, start = table.filter(is_sampled & table["reward"].is_valid().to_numpy()), 0
            for rows in adapted(self.policy, log, log.blocks_of(shard, table.drop_columns(ROW))):
                listed = replace(rows, inputs=self.policy.with_fixed_lists(rows.inputs))
                yield self._shown(listed, table.slice(start, len(rows)), log.is_stochastic)
                start += len(rows)

    def _shown(self, rows: Rows, table: pa.Table, has_propensities: bool) -> ShownRows:
        lists, weights = Lists(rows.inputs), np.ones(len(rows))
        chances = np.array([one.probability for one in lists.candidates], dtype=float)
        are_stated = not np.isnan(chances).any()
        if not are_stated:
            places = {name: place for place, name in enumerate(self.study.logs.systems)}
            engines = [places[one.system or ""] for one in lists.candidates]
            chances = self._chances_of_engines(table)[lists.row, engines] + 1e-9
        chances /= np.bincount(lists.row, chances)[lists.row]
        shown = lists.starts + np.array([_place_shown(rows, row) for row in range(len(rows))], int)
        if has_propensities and not are_stated:
            propensities = np.exp(rows.log_propensities).clip(min=1e-9)
            weights = np.minimum(chances[shown] / propensities, MAX_WEIGHT)
        excess = -chances
        excess[shown] += 1
        return ShownRows(rows, excess, weights, self.turns(table), self.turns.buckets(table))

    def _chances_of_engines(self, table: pa.Table) -> Values:
        """[B, E]: how such requests were shared among the engines that were running."""
        study = self.study
        if study.crossed:
            return study.crossed.chances(table, study.logs.systems)
        assert study.availability is not None
        chances, times = self.adjustment.chances(table), study.clock(table)
        for place, (since, until) in enumerate(study.availability.spans.values()):
            if (since, until) != ALWAYS:
                chances[(times < since) | (times > until), place] = 0
        return chances


def _place_shown(rows: Rows, row: int) -> int:
    engine, listed = rows.outputs[row].system, rows.inputs[row].candidates
    return int(np.argmax([one.system == engine and rows.showed(row, one) for one in listed]))
