"""A verdict from corrections: how many of the editors' changes would other outputs have saved?

An editor keeps what they can of the output that they got. So a saving is good evidence, and a
small loss is none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from cfl.estimators.intervals import mean_reward
from cfl.estimators.moments import Moments
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.study import MIN_SOURCES, Study
from cfl.evaluation.verdicts.assessment import (
    CANNOT_TELL,
    WORSE,
    Assessment,
    Decision,
    VerdictCriteria,
    assessment_of_means,
)
from cfl.evaluation.verdicts.correction_history import JudgingRow, read_history
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.evaluation.verdicts.no_verdict import too_few_clusters
from cfl.evaluation.weighting.targets import PolicyTarget
from cfl.feedback.corrections import Corrections, rating_of_errors
from cfl.feedback.logged_lists import offers_a_choice
from cfl.feedback.remembered import RowsToRemember, corrections_in
from cfl.memory.sentences import distance
from cfl.policies.policy import Policy
from cfl.records import Candidate

ONLY_WRONG = (
    "Nearly every row was corrected, so the outputs that were right seem to be missing, and with "
    "them how often an edit would spoil one. Import those rows too."
)
FAVOURED = (
    "The editors started from the edits of the memory that was running, which favours it. So a "
    "loss to it need not mean a worse model."
)


@dataclass(frozen=True)
class CorrectedSources:
    """B sources with their corrections."""

    sources: Sequence[str]
    corrections: Sequence[str]
    buckets: NDArray[np.int64]
    """[K, B], as in `Moments`."""

    @classmethod
    def of(cls, rows: Sequence[JudgingRow]) -> "CorrectedSources":
        entries, buckets = [one.row.entry for one in rows], [one.buckets for one in rows]
        return cls(
            [e.source for e in entries], [e.correction for e in entries], np.array(buckets).T
        )

    def edits(self, outputs: Sequence[str]) -> list[int]:
        """Count the words and marks that each of B outputs leaves to change."""
        return list(map(distance, outputs, self.corrections))

    def moments(self, edits: Sequence[int]) -> Moments:
        ratings = torch.tensor(list(map(rating_of_errors, edits, self.sources)))
        bucket = torch.tensor(self.buckets)
        return Moments.from_rows(ratings, torch.zeros_like(ratings), bucket=bucket)

    def verdict(
        self, study: Study, before: Sequence[int], after: Sequence[int], doubt: str | None
    ) -> Decision:
        """Compare two systems by their `edits`. A `doubt` forbids a verdict."""
        if len(self.sources) < MIN_SOURCES:
            reason = f"A verdict needs {MIN_SOURCES} new corrections, and has {len(self.sources)}."
            return Decision(None, CANNOT_TELL, reason)
        old, new = self.moments(before), self.moments(after)
        if too_few := too_few_clusters(new, study.units):
            return Decision(None, CANNOT_TELL, too_few)
        criteria = VerdictCriteria(study.level, scale=Corrections.scale, clusters=study.units)
        gain = mean_reward(new) - mean_reward(old)
        decision = criteria.decide(gain, len(self.sources), doubt)
        return replace(decision, reason=decision.reason.replace("more ratings", "more corrections"))


def edited_by(policy: Policy, rows: Sequence[JudgingRow]) -> list[str]:
    """Give what a policy's memory and glossary make of each row's unedited output."""
    inputs = [
        replace(one.row.request, candidates=[Candidate(one.row.entry.output)]) for one in rows
    ]
    edited = replace(policy, only_prompts=False).with_proposals(inputs)
    return [item.candidates[-1].text for item in edited]


def outputs_today(incumbent: Incumbent, rows: Sequence[JudgingRow]) -> list[str]:
    """Give what the log showed, unless the user has named a model to compare with."""
    if incumbent.is_named_by_user and isinstance(incumbent.target, PolicyTarget):
        return edited_by(incumbent.target.policy, rows)
    return [one.row.shown for one in rows]


def judge_edits(
    study: Study, policy: Policy, incumbent: Incumbent, seen: SeenRows
) -> Assessment | None:
    """Judge a policy that only edits outputs. Gives None where no corrections can."""
    logs, rival = study.opened_logs, incumbent.target
    if not (policy.only_edits and isinstance(logs.implying_kind, Corrections)):
        return None
    if incumbent.is_named_by_user and not (
        isinstance(rival, PolicyTarget) and rival.policy.only_edits
    ):
        return None
    wanted = RowsToRemember(logs.as_stored, corrections_in(logs.screened_feedback), None, False)
    rows = read_history(study, wanted, None, seen).judging
    if not rows or any(map(offers_a_choice, logs)):
        return None
    corrected = CorrectedSources.of(rows)
    before = corrected.edits(outputs_today(incumbent, rows))
    after = corrected.edits(edited_by(policy, rows))
    decision = without_bias(
        corrected.verdict(study, before, after, ONLY_WRONG if wanted.lacks_right_outputs else None),
        rows,
    )
    criteria = VerdictCriteria(study.level)
    old, new = (mean_reward(corrected.moments(edits)) for edits in (before, after))
    return assessment_of_means(
        rows=len(rows),
        ess=len(rows),
        mean=criteria.value(new),
        baseline=criteria.value(old),
        gain=criteria.gain(new - old),
        decision=decision,
        notes=[],
    )


def without_bias(decision: Decision, rows: Sequence[JudgingRow]) -> Decision:
    """Where the editors started from a memory's edits, a loss to those proves nothing."""
    if decision.verdict == WORSE and any(one.row.shown != one.row.entry.output for one in rows):
        return Decision(decision.difference, CANNOT_TELL, FAVOURED)
    return decision
