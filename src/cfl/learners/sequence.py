"""The steps of `learn` that follow any learner's fit: judge, and accept or keep."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from cfl.evaluation.verdicts.assessment import (
    CANNOT_TELL,
    TO_SETTLE_DETERMINISTIC,
    WORSE,
    Assessment,
    no_estimate,
)
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.evaluation.verdicts.judge import Judge, Judgement, TargetOnRows
from cfl.evaluation.verdicts.no_verdict import NOT_RANDOM, WEIGHT_LIMITS, reason_for_no_verdict
from cfl.evaluation.verdicts.ranking import best_single_engine
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.acceptance import FitEvidence, why_to_keep
from cfl.learners.outcome import FitSummary
from cfl.policies.policy import Policy


@dataclass(frozen=True)
class Trial:
    """One attempt at a verdict: models that were fitted without the rows that judge them."""

    folds: Iterable[TargetOnRows]
    attempts: float = 1
    """The verdict gets the error rate divided by this."""


@dataclass(frozen=True)
class FitDetails:
    """What a learner knows of its fit."""

    summary: FitSummary
    metrics: Sequence[Mapping[str, Any]] = ()
    validation_rows: int = 0
    is_checked: bool = True
    """Whether any feedback had a say in accepting the model."""
    compared_within: Sequence[str] = ()
    """What a comparison of engines was adjusted for."""


class Learner(Protocol):
    """One way to fit a policy to logs. `learn` calls these methods in this order."""

    def fit(self) -> FitEvidence:
        """Fit on the feedback that passed screening. A `gain` of None leaves that to the judge."""

    def trials(self) -> Iterator[Trial]:
        """Give what the judge may test. Each is asked for only if the last gave no verdict."""

    def keep(self, is_worse: bool) -> Policy | None:
        """Give what there was before, or None if that is only a sharing of traffic."""

    def accept(self) -> Policy:
        """Give the new model, fitted on all the rows."""

    def details(self) -> FitDetails:
        """Describe the policy that `keep` or `accept` gave."""


@dataclass(frozen=True)
class Decision:
    """The policy to save, and why it is that one."""

    policy: Policy
    is_accepted: bool
    why_unchanged: str | None
    """None if the new model is saved, as it also is when there was no model to keep."""
    evidence: FitEvidence
    details: FitDetails


def judge_against_incumbent(learner: Learner, judge: Judge, incumbent: Incumbent) -> Judgement:
    """Test a fitted learner's trials in turn, until one gives a verdict."""
    if reason := reason_for_no_verdict(judge.study.logs):
        return Judgement(no_estimate(reason))
    if not judge.rows.logs.are_stochastic:
        if judge.study.availability and judge.study.availability.explores:
            return Judgement(no_estimate(NOT_RANDOM))
        reason = "A deterministic log cannot show how other outputs would be rated."
        return Judgement(no_estimate(f"{reason} {TO_SETTLE_DETERMINISTIC}"))
    judgement = Judgement(no_estimate("No rows were held out. Evaluate the model on a new log."))
    best_engine = best_single_engine(judge)
    for trial in learner.trials():
        stricter_judge = replace(judge, attempts=trial.attempts)
        judgement = stricter_judge.off_policy(trial.folds, incumbent, best_engine)
        # More rows cannot help a model that shows what the log never does.
        lacks_support = judgement.whole.mean_weight < WEIGHT_LIMITS[0]
        if judgement.whole.verdict != CANNOT_TELL or lacks_support:
            break
    return judgement


def accept_or_keep(
    learner: Learner,
    evidence: FitEvidence,
    assessment: Assessment,
    incumbent: Incumbent,
    logs: RatedLogs,
) -> Decision:
    """Add the judge's assessment to the learner's own evidence, and apply the acceptance rule."""
    gain, rival = evidence.gain, evidence.rival
    if gain is None and assessment.difference is not None and not _ratings_are_outnumbered(logs):
        gain, rival = assessment.difference.value, incumbent.name
    evidence = replace(evidence, gain=gain, rival=rival, verdict=assessment.verdict)
    objection = why_to_keep(evidence)
    unchanged = learner.keep(is_worse=assessment.verdict == WORSE) if objection else None
    policy = unchanged or learner.accept()
    return Decision(
        policy,
        is_accepted=objection is None,
        why_unchanged=objection if unchanged else None,
        evidence=evidence,
        details=learner.details(),
    )


def _ratings_are_outnumbered(logs: RatedLogs) -> bool:
    """Then the ratings' luck must not overrule the other feedback. A verdict still does."""
    other_feedback = sum(screened.counts.used for screened in logs.screened_feedback)
    return not logs.implying_kind and other_feedback > logs.rated
