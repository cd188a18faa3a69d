"""Comparing sets of rows that different systems wrote: the arms of an A/B test."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cfl.evaluation.study.adjustment import Adjustment
from cfl.evaluation.weighting.targets import ShardTask, Target
from cfl.evaluation.weighting.terms import Terms, terms_of_table
from cfl.feedback.rated_logs import RatedLogs
from cfl.rewards.base import RewardModel

# How many standard errors a sum of inverse propensities may be off by chance.
TOLERATED_ERRORS = 4.0


@dataclass(frozen=True)
class Arm(Target):
    """One arm's own rows, each weighted by how likely the rival was to get such a request."""

    adjustment: Adjustment
    arm: int
    rival: int | None
    by_propensity: bool = False
    """Whether the log states each row's chance of going to this arm, which is then used."""
    name = "an arm"

    def columns(self) -> list[str]:
        return ["reward", "bucket", "log_propensity", *self.adjustment.columns]

    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        log_weight = np.zeros(len(table))
        if self.by_propensity:
            log_weight = -table["log_propensity"].to_numpy()
        elif self.rival is not None:
            chance, rival_chance = self.adjustment.chances(table)[:, [self.arm, self.rival]].T
            with np.errstate(divide="ignore"):
                log_weight = np.log(rival_chance / np.maximum(chance + rival_chance, 1e-12))
        yield terms_of_table(table, log_weight, self.adjustment.ease(table))


def propensities_are_of_arms(tested: RatedLogs, control: RatedLogs) -> bool:
    """Tell whether two imported logs state each row's chance of going to its arm.

    A propensity may also be the output's chance within its arm. Only in the first case do the
    inverses of each arm's add up to the rows of both.
    """
    if any(log.manifest.support != "unknown" for log in (*tested, *control)):
        return False
    rows = tested.rows + control.rows
    for logs in (tested, control):
        total = variance = 0.0
        for table in logs.tables(["log_propensity"]):
            weights = np.exp(-table["log_propensity"].to_numpy().clip(min=-30))
            total += weights.sum()
            variance += weights @ (weights - 1)
        if abs(total - rows) > min(TOLERATED_ERRORS * np.sqrt(variance), rows / 2):
            return False
    return True
