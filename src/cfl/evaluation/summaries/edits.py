"""How much editing a system leaves to do, by corrections that it has not learned from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from cfl.estimators.intervals import ConfidenceLevel, Estimate, Interval, mean_reward
from cfl.estimators.moments import Moments
from cfl.evaluation.splits.held_out import is_held_out
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.study import MIN_SOURCES
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.evaluation.weighting.targets import PolicyTarget, Target
from cfl.feedback.corrections import edit_distance
from cfl.feedback.logged_lists import usable_rows
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.remembered import corrections_in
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
class _CorrectedRows:
    """Some corrected rows, with the lists that one policy takes."""

    policy: Policy
    inputs: Sequence[Input]
    shown: Sequence[str]
    corrections: Sequence[str]

    @torch.no_grad()
    def best_outputs(self) -> list[str]:
        return self.policy.best(self.inputs)

    def edits(self, before: Sequence[str], after: Sequence[str], level: ConfidenceLevel) -> Edits:
        buckets = torch.tensor(source_buckets(item.text for item in self.inputs))

        def mean_distance(outputs: Sequence[str]) -> Estimate:
            distances = torch.tensor(list(map(edit_distance, outputs, self.corrections)))
            return mean_reward(
                Moments.from_rows(distances, torch.zeros_like(distances), bucket=buckets)
            )

        old, new = mean_distance(before), mean_distance(after)
        is_enough = len(buckets.unique()) >= MIN_SOURCES
        change = (new - old).interval(level, robust=False) if is_enough else None
        return Edits(len(buckets), old.value, new.value, change)


def edits_on_held_out(
    policy: Policy, logs: RatedLogs, seen: SeenRows
) -> Callable[[], Edits | None]:
    """Measure a policy before it learns, and return a function that gives the change since."""
    rows = _corrected_rows(logs, policy, seen, held_out_only=True)
    if rows is None:
        return lambda: None
    before = rows.best_outputs()
    return lambda: rows.edits(before, rows.best_outputs(), ConfidenceLevel())


@torch.no_grad()
def edits_of_target(
    logs: RatedLogs, target: Target, incumbent: Incumbent, seen: SeenRows, level: ConfidenceLevel
) -> Edits | None:
    """Compare a model with the baseline that the user named, or else with the logged outputs.

    It gives None where there are no corrections, or where either of the two is no model.
    """

    def rows_for(system: Target | None) -> _CorrectedRows | None:
        if not isinstance(system, PolicyTarget):
            return None
        return _corrected_rows(logs, system.policy, seen, held_out_only=False)

    rows = rows_for(target)
    if rows is None:
        return None
    if not incumbent.is_named_by_user:
        return rows.edits(rows.shown, rows.best_outputs(), level)
    baseline_rows = rows_for(incumbent.target)
    if baseline_rows is None:
        return None
    return rows.edits(baseline_rows.best_outputs(), rows.best_outputs(), level)


def _corrected_rows(
    logs: RatedLogs, policy: Policy, seen: SeenRows, held_out_only: bool
) -> _CorrectedRows | None:
    screened = corrections_in(logs.screened_feedback)
    if screened is None or policy.router:
        return None
    inputs, shown, corrections = [], [], []
    for log in screened.logs:
        for block in screened.batches(log, MAX_ROWS * FOLDS if held_out_only else MAX_ROWS):
            rows = next(usable_rows(policy, log, [block.rows]))
            wanted = ~seen.among(rows.ids, [item.text for item in rows.inputs], rows.texts)
            if held_out_only:
                wanted &= is_held_out(rows.buckets)
            texts = rows.texts
            for row in np.flatnonzero(wanted).tolist():
                if corrected := block.feedback_items[row].marked:
                    inputs.append(rows.inputs[row])
                    shown.append(texts[row])
                    corrections.append(corrected.text)
    if not inputs:
        return None
    return _CorrectedRows(policy, policy.with_fixed_lists(inputs), shown, corrections)
