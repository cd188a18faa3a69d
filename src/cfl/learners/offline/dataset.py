"""From logs to the prepared rows that an offline learner steps through."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from cfl.errors import warn
from cfl.evaluation.dependence import contrasts, dependence_p_value
from cfl.evaluation.seen_rows import SeenRows
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.offline.batches import Batch, Batching, Prepared, Preparer
from cfl.learners.offline.cache import cached
from cfl.logging.lists import only_reranks, rows_for
from cfl.logging.schema import Rows
from cfl.policies.policy import Policy
from cfl.records import Location
from cfl.rewards.base import FULL, RewardModel
from cfl.runtime import ranks
from cfl.runtime.progress import tracked
from cfl.runtime.workers import Workers
from cfl.storage.formats import UNKNOWN_CONTENT, digest
from cfl.storage.spool import Spool

MIN_DEVIATION = 1e-3


class Units:
    """The units of this rank, and the number of rows on all ranks."""

    def __init__(self) -> None:
        self.spool: Spool[Any] = Spool()
        self.rows = 0

    def batches(self) -> Iterator[Batch]:
        return (batch for unit in self.spool for batch in unit)

    @staticmethod
    def places(parts: Sequence["Units"]) -> list[tuple[Spool[Any], int]]:
        return [(part.spool, index) for part in parts for index in range(len(part.spool))]


class Dataset:
    def __init__(self, policy: Policy, blocks: Iterable[Prepared]) -> None:
        self.policy, self.training, self.held_out = policy, Units(), Units()
        sums = np.zeros(2)
        for block in tracked(blocks, "preparing", None, "block"):
            sums += block.reward_sums
            for held, unit in block.units:
                units = self.held_out if held else self.training
                units.spool.append(unit)
                units.rows += sum(map(len, unit))
        for units in (self.training, self.held_out):
            units.rows = ranks.total(units.rows)
        self.rows = self.training.rows + self.held_out.rows
        mean, mean_square = ranks.total(sums) / self.rows
        self.reward_deviation = float(np.sqrt(max(mean_square - mean**2, MIN_DEVIATION**2)))

    def batches(self) -> Iterator[Batch]:
        return chain(self.training.batches(), self.held_out.batches())

    def dependence(self) -> float:
        """The p-value of the evidence that the ratings depend on the output."""
        parts = (contrasts(b, b.anchor, b.predictions[:, FULL]) for b in self.batches())
        return dependence_p_value(parts)

    def starting_weight(self) -> float:
        """The mean of π/μ for the starting policy."""
        weights = ((b.start_log_prob - b.log_propensity).exp().sum().item() for b in self.batches())
        return ranks.total(sum(weights)) / self.rows


def prepare_logs(
    logs: RatedLogs,
    policy: Policy,
    model: RewardModel,
    batching: Batching,
    workers: Workers,
    cache: Location | None,
    seen: SeenRows,
) -> Dataset:
    for log in logs:
        if log.manifest.support == "truncated":
            warn(f"{log} was sampled with truncation, so it says nothing of the outputs cut off.")
    blocks = own_rows(rows for log in logs for rows in rows_for(policy, log))
    threads = model.shares_threads and only_reranks(policy, logs)
    prepare = partial(workers.map, Preparer(policy, model.predict, batching, seen), blocks, threads)
    if cache is None or batching.keeps_rows:
        return Dataset(policy, prepare())
    inputs = [logs.fingerprint, model.fingerprint(), policy.fingerprint()]
    if UNKNOWN_CONTENT in inputs:
        warn("--cache has no effect: cfl cannot tell when a Python object of yours has changed.")
        return Dataset(policy, prepare())
    key = [
        inputs,
        asdict(batching),
        digest(seen.trained.rows.tobytes()),
        ranks.rank(),
        ranks.world(),
    ]
    return Dataset(policy, cached(cache, key, [log.folder for log in logs], prepare))


def own_rows(blocks: Iterable[Rows]) -> Iterator[Rows]:
    """This rank's share of each block."""
    for block in blocks:
        if rows := range(len(block))[ranks.share(len(block))]:
            yield block.take(rows)
