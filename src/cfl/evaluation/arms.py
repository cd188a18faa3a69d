"""Comparing sets of rows that different systems wrote: the arms of an A/B test."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cfl.evaluation.adjustment import Adjustment
from cfl.evaluation.targets import Piece, Target
from cfl.evaluation.terms import Terms
from cfl.rewards.base import RewardModel


@dataclass(frozen=True)
class Arm(Target):
    """One arm's own rows, each weighted by how likely the rival was to get such a request."""

    adjustment: Adjustment
    arm: int
    rival: int | None
    name = "an arm"

    def columns(self) -> list[str]:
        return ["reward", "bucket", *self.adjustment.columns]

    def terms(self, piece: Piece, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        log_weight = np.zeros(len(table))
        if self.rival is not None:
            own, rival = self.adjustment.chances(table)[:, [self.arm, self.rival]].T
            with np.errstate(divide="ignore"):
                log_weight = np.log(rival / np.maximum(own + rival, 1e-12))
        rewards, buckets = table["reward"].to_numpy(), table["bucket"].to_numpy()
        yield Terms.of_arrays(rewards, log_weight, buckets, self.adjustment.ease(table))
