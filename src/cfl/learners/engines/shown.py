"""Rated rows with the candidate that each showed, and the chance that every candidate had."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cfl.evaluation.splits.prequential_order import PrequentialOrder
from cfl.evaluation.study.adjustment import Adjustment
from cfl.evaluation.study.availability import ALWAYS
from cfl.evaluation.study.study import Study
from cfl.features.contrasts import contrast_matrix
from cfl.features.lists import Lists
from cfl.feedback.logged_lists import usable_rows
from cfl.feedback.rated_logs import ROW, RatedLogs, read_numbered
from cfl.logging.schema import Rows
from cfl.policies.policy import Policy
from cfl.ridge import Vector

# Without a limit, a few rows whose engine had a small chance would decide the fit.
MAX_WEIGHT = 5.0


@dataclass(frozen=True)
class ShownRows:
    """B rows with N candidates in their lists."""

    rows: Rows
    contrasts: csr_array
    """[B, N]: 1 for the candidate that was shown, less each candidate's chance of that."""
    weights: Vector
    """[B]: these correct the chances where the log has only the shown candidate's."""
    positions: Vector
    """[B]: each row's place in the prequential order."""
    units: NDArray[np.int64]
    """[B]: the bucket that gave it that place."""


@dataclass(frozen=True)
class ShownReader:
    study: Study
    policy: Policy
    adjustment: Adjustment
    order: PrequentialOrder
    seed: int

    def read(self, logs: RatedLogs, limit: int) -> Iterator[ShownRows]:
        """Yield a sample of about `limit` rated rows, in blocks."""
        random = np.random.default_rng(self.seed)
        for log, shard, first in logs.shards():
            table = read_numbered(log, shard, first, None)
            is_sampled = random.random(len(table)) < limit / logs.rated
            table = table.filter(is_sampled & table["reward"].is_valid().to_numpy())
            start = 0
            for rows in usable_rows(
                self.policy, log, log.blocks_of(shard, table.drop_columns(ROW))
            ):
                listed = replace(rows, inputs=self.policy.with_fixed_lists(rows.inputs))
                yield self._shown(listed, table.slice(start, len(rows)), log.is_stochastic)
                start += len(rows)

    def _shown(self, rows: Rows, table: pa.Table, has_propensities: bool) -> ShownRows:
        lists, weights = Lists(rows.inputs), np.ones(len(rows))
        chances = np.array([c.probability for c in lists.candidates], dtype=float)
        are_stated = not np.isnan(chances).any()
        if not are_stated:
            places = {name: place for place, name in enumerate(self.study.logs.systems)}
            engines = [places[c.system or ""] for c in lists.candidates]
            chances = self._chances_of_engines(table)[lists.row, engines] + 1e-9
        chances /= np.bincount(lists.row, chances)[lists.row]
        shown = lists.starts + np.array([_place_shown(rows, row) for row in range(len(rows))], int)
        if has_propensities and not are_stated:
            propensities = np.exp(rows.log_propensities).clip(min=1e-9)
            weights = np.minimum(chances[shown] / propensities, MAX_WEIGHT)
        contrasts = contrast_matrix(lists, shown, chances)
        return ShownRows(rows, contrasts, weights, self.order(table), self.order.buckets(table))

    def _chances_of_engines(self, table: pa.Table) -> NDArray[np.float64]:
        """Return [B, E]: how such requests were shared among the engines that were running."""
        study = self.study
        if study.same_sources:
            return study.same_sources.chances(table, study.logs.systems)
        assert study.availability is not None
        chances, times = self.adjustment.chances(table), study.clock(table)
        for place, (since, until) in enumerate(study.availability.spans.values()):
            if (since, until) != ALWAYS:
                chances[(times < since) | (times > until), place] = 0
        return chances


def _place_shown(rows: Rows, row: int) -> int:
    engine, listed = rows.outputs[row].system, rows.inputs[row].candidates
    return int(np.argmax([c.system == engine and rows.showed(row, c) for c in listed]))
