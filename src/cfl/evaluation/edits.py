"""How much editing a system leaves to do, by corrections that it has not learned from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from cfl.estimators.intervals import ConfidenceLevel, Interval, mean_reward
from cfl.estimators.moments import Moments
from cfl.evaluation.doubts import MIN_SOURCES
from cfl.evaluation.held_out import is_held_out
from cfl.evaluation.seen_rows import SeenRows
from cfl.feedback.corrections import Corrections, edit_distance
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.lists import adapted
from cfl.policies.policy import Policy
from cfl.records import Input
from cfl.storage.folds import FOLDS, source_buckets

MAX_ROWS = 1000


@dataclass(frozen=True)
class Edits:
    """The mean share of words that must change to reach the correction."""

    rows: int
    before: float
    after: float
    change: Interval | None
    """After less before, so negative is good. None where the sources are too few."""


@dataclass(frozen=True)
class CorrectedRows:
    """Some corrected rows, with the lists that one policy takes."""

    inputs: Sequence[Input]
    shown: Sequence[str]
    corrections: Sequence[str]

    @classmethod
    def of(
        cls, logs: RatedLogs, policy: Policy, seen: SeenRows, held_out_only: bool
    ) -> "CorrectedRows | None":
        screened = next(
            (s for s in logs.screened_feedback if isinstance(s.kind, Corrections)), None
        )
        if screened is None or policy.router:
            return None
        found = []
        for log in screened.logs:
            for block in screened.blocks(log, MAX_ROWS * (FOLDS if held_out_only else 1)):
                rows = next(adapted(policy, log, [block.rows]))
                wanted = is_held_out(rows.buckets) | (not held_out_only)
                wanted &= ~seen.among(rows.ids, [item.text for item in rows.inputs], rows.texts)
                found += [
                    (rows.inputs[k], rows.texts[k], marked.text)
                    for k in np.flatnonzero(wanted).tolist()
                    if (marked := block.feedback_items[k].marked)
                ]
        if not found:
            return None
        inputs, shown, corrections = zip(*found, strict=True)
        return cls(policy.with_fixed_lists(inputs), shown, corrections)

    def edits(self, before: Sequence[str], after: Sequence[str], level: ConfidenceLevel) -> Edits:
        buckets = torch.tensor(source_buckets(item.text for item in self.inputs))
        distances = torch.tensor(
            [list(map(edit_distance, texts, self.corrections)) for texts in (before, after)]
        )
        old, new = (mean_reward(Moments.of(side, 0 * side, bucket=buckets)) for side in distances)
        is_enough = len(buckets.unique()) >= MIN_SOURCES
        change = (new - old).interval(level, robust=False) if is_enough else None
        return Edits(len(buckets), old.value, new.value, change)


def edits_on_held_out(
    policy: Policy, logs: RatedLogs, seen: SeenRows
) -> Callable[[], Edits | None]:
    """Measure the start now. The result gives the change that learning has made since."""
    if (corrected := CorrectedRows.of(logs, policy, seen, held_out_only=True)) is None:
        return lambda: None
    best = torch.no_grad()(partial(policy.best, corrected.inputs))
    before = best()
    return lambda: corrected.edits(before, best(), ConfidenceLevel())
