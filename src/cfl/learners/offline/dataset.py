"""From logs to the prepared rows that an offline learner steps through."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from cfl.errors import CflError, warn
from cfl.evaluation.output_dependence.p_values import contrasts, dependence_p_value
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.feedback.logged_lists import only_reranks, usable_rows
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.loop import Epochs
from cfl.learners.offline.batches import Batch, Batching, Prepared, Preparer
from cfl.learners.offline.cache import cached
from cfl.logging.schema import Rows
from cfl.logging.store import RatedBlock
from cfl.policies.policy import Policy
from cfl.records import Location
from cfl.rewards.base import FULL, RewardModel
from cfl.runtime import ranks
from cfl.runtime.forks import in_forks
from cfl.runtime.progress import tracked
from cfl.runtime.workers import Mapper, Workers
from cfl.storage.formats import UNKNOWN_CONTENT, digest
from cfl.storage.spool import Spool

MIN_DEVIATION = 1e-3


class Units:
    """This rank's units, each a group of rows that share a step, and all the ranks' row count."""

    def __init__(self) -> None:
        self.spool: Spool[Any] = Spool()
        self.rows = 0

    def batches(self) -> Iterator[Batch]:
        return (batch for unit in self.spool for batch in unit)


class Split:
    """Units, divided into those that train and those that are held out."""

    def __init__(self) -> None:
        self.training, self.held_out = Units(), Units()

    def add(self, unit: Any, rows: int, is_held_out: bool) -> None:
        part = self.held_out if is_held_out else self.training
        part.spool.append(unit)
        part.rows += rows

    def count_over_ranks(self) -> None:
        """Add the other ranks' row counts to this one's. Call it once, after the last `add`."""
        self.training.rows = ranks.total(self.training.rows)
        self.held_out.rows = ranks.total(self.held_out.rows)

    def parts(self, with_held_out: bool) -> list[Units]:
        return [self.training, self.held_out] if with_held_out else [self.training]

    def rows(self, with_held_out: bool = True) -> int:
        return sum(part.rows for part in self.parts(with_held_out))

    def units_by_step(
        self, with_held_out: bool, steps_per_epoch: int, seed: int
    ) -> Callable[[int], list[Any]]:
        """Give a function from a step's index to its units, in a new order each epoch."""
        spools = [part.spool for part in self.parts(with_held_out)]
        places = [(spool, index) for spool in spools for index in range(len(spool))]
        epochs = Epochs(len(places), steps_per_epoch, seed)

        def units_at(step: int) -> list[Any]:
            step_places = [places[item] for item in epochs.at(step)]
            return [spool[index] for spool, index in step_places]

        return units_at


class Dataset(Split):
    """Rated rows that were prepared for one policy. Each unit is a list of batches."""

    def __init__(self, policy: Policy, blocks: Iterable[Prepared]) -> None:
        super().__init__()
        self.policy = policy
        reward_sums = np.zeros(2)
        for block in tracked(blocks, "preparing", None, "block"):
            reward_sums += block.reward_sums
            for is_held_out, unit in block.units:
                self.add(unit, sum(map(len, unit)), is_held_out)
        self.count_over_ranks()
        mean, mean_square = ranks.total(reward_sums) / self.rows()
        self.reward_deviation = float(np.sqrt(max(mean_square - mean**2, MIN_DEVIATION**2)))

    def batches(self) -> Iterator[Batch]:
        return chain(self.training.batches(), self.held_out.batches())

    def dependence(self) -> float:
        """Give the p-value of the evidence that the ratings depend on the output."""
        return dependence_p_value(
            contrasts(batch, batch.start_within_list, batch.predictions[:, FULL])
            for batch in self.batches()
        )

    def starting_weight(self) -> float:
        """Give the mean of π/μ for the starting policy, which is 1 if μ is right."""
        log_weights = (batch.start_log_prob - batch.log_propensity for batch in self.batches())
        return ranks.total(sum(part.exp().sum().item() for part in log_weights)) / self.rows()


def prepare_logs(
    logs: RatedLogs,
    policy: Policy,
    reward_model: RewardModel,
    batching: Batching,
    workers: Workers,
    seen: SeenRows,
    cache: Location | None = None,
) -> Dataset:
    """Prepare this rank's share of the logs' rated rows, or read it from the `cache` folder."""
    for log in logs:
        if log.manifest.support == "truncated":
            warn(f"{log} was sampled with truncation, so it says nothing of the outputs cut off.")
    locally: Mapper = map
    if reward_model.shares_threads and only_reranks(policy, logs):
        locally = partial(in_forks, expected=logs.block_count)
    preparer = Preparer(policy, reward_model.predict, batching, seen)

    def prepare() -> Iterator[Prepared]:
        blocks = (block for log in logs for block in log.rated_blocks())
        return chain.from_iterable(workers.map(partial(_prepare_block, preparer), blocks, locally))

    if cache is None:
        return Dataset(policy, prepare())
    fingerprints = [logs.fingerprint, reward_model.fingerprint(), policy.fingerprint()]
    if UNKNOWN_CONTENT in fingerprints:
        raise CflError(
            "--cache cannot tell when a Python object of yours has changed. Leave it out, or give "
            "a saved policy and reward model."
        )
    seen_rows = digest(seen.trained.rows.tobytes())
    key = [fingerprints, asdict(batching), seen_rows, ranks.rank(), ranks.world()]
    return Dataset(policy, cached(cache, key, [log.folder for log in logs], prepare))


def _prepare_block(preparer: Preparer, block: RatedBlock) -> list[Prepared]:
    return list(map(preparer, rank_rows(usable_rows(preparer.policy, block.log, block.read()))))


def rank_rows(blocks: Iterable[Rows]) -> Iterator[Rows]:
    """Give this rank's share of each block, if it has any rows of that block."""
    for block in blocks:
        if rows := range(len(block))[ranks.share(len(block))]:
            yield block.take(rows)
