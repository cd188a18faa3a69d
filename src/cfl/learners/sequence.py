"""Learning from a log: fit, judge against the incumbent, and accept or keep."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from cfl.evaluation.doubts import NOT_RANDOM, WEIGHT_LIMITS, reason_for_no_verdict
from cfl.evaluation.incumbent import Incumbent
from cfl.evaluation.judge import Fold, Judge, Judgement
from cfl.evaluation.ranking import best_single_engine
from cfl.evaluation.verdict import CANNOT_TELL, TO_SETTLE_DETERMINISTIC, WORSE, no_estimate
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.acceptance import FitEvidence, why_to_keep
from cfl.learners.outcome import FitSummary, LearnOutcome
from cfl.policies.policy import Policy


@dataclass(frozen=True)
class Trial:
    """Models that a learner fits without the rows that are to judge them."""

    turns: Iterable[Fold]
    attempts: float = 1
    """It gets the error rate divided by this."""


@dataclass(frozen=True)
class FitDetails:
    """What a learner knows of its fit."""

    account: FitSummary
    metrics: Sequence[Mapping[str, Any]] = ()
    validation_rows: int = 0
    is_checked: bool = True
    """Whether any feedback had a say in accepting the model."""
    compared_within: Sequence[str] = ()


class Learner(Protocol):
    """Only the fit differs between learners."""

    def fit(self) -> FitEvidence:
        """Screen the feedback and fit. A `gain` of None leaves that figure to the judge."""

    def trials(self) -> Iterator[Trial]:
        """Each is asked for only if those before it gave no verdict."""

    def accept(self) -> Policy:
        """The model, fitted on all the rows."""

    def keep(self, is_worse: bool) -> Policy | None:
        """What there was. None where that is only a sharing of traffic, which is no model."""

    def notes(self) -> FitDetails:
        """After either."""


def learn_and_judge(
    learner: Learner, judge: Judge, incumbent: Incumbent
) -> tuple[Policy, LearnOutcome, Sequence[Mapping[str, Any]]]:
    """The policy to save, what is to be said of it, and the metrics of its steps."""
    found = learner.fit()
    judgement = _judged(learner, judge, incumbent)
    difference = judgement.whole.difference
    found = replace(found, verdict=judgement.whole.verdict)
    if found.gain is None and difference is not None and not _are_outnumbered(judge.study.logs):
        found = replace(found, gain=difference.value, rival=incumbent.name)
    why = why_to_keep(found)
    kept = learner.keep(found.verdict == WORSE) if why else None
    policy = kept or learner.accept()
    whole, notes, logs = judgement.whole, learner.notes(), judge.study.logs
    if kept:
        whole = no_estimate(f"{why}, so the saved model is the starting policy.")
    result = LearnOutcome(
        **vars(notes.account),
        family=policy.family,
        rows=logs.rated,
        held_out_rows=judgement.whole.rows or notes.validation_rows,
        improved=why is None if notes.is_checked else None,
        verdict=whole.verdict,
        reason=whole.reason,
        why_unchanged=why if kept else None,
        dependence_p_value=found.p_value,
        difference=whole.difference,
        ratings_needed=whole.ratings_needed,
        scale=logs.scale,
        stand_in=logs.stand_in.name if logs.stand_in else None,
        baseline=incumbent.name,
        assumed=judge.study.assumed(notes.compared_within),
        best_engine=None if kept else judgement.calling(policy.engines).best_engine,
        engines=list(policy.engines),
        engines_left_out=sorted(set(logs.systems) - set(policy.engines or logs.systems)),
    )
    return policy, result, notes.metrics


def _are_outnumbered(logs: RatedLogs) -> bool:
    """Then the ratings' luck must not overrule the other feedback. A verdict still does."""
    return (
        not logs.stand_in
        and sum(screened.counts.used for screened in logs.screened_feedback) > logs.rated
    )


def _judged(learner: Learner, judge: Judge, incumbent: Incumbent) -> Judgement:
    if reason := reason_for_no_verdict(judge.study.logs):
        return Judgement(no_estimate(reason))
    if not judge.evidence.logs.are_stochastic:
        reason = "A deterministic log cannot show how other outputs would be rated."
        if judge.study.availability and judge.study.availability.explores:
            return Judgement(no_estimate(NOT_RANDOM))
        return Judgement(no_estimate(f"{reason} {TO_SETTLE_DETERMINISTIC}"))
    judgement = Judgement(no_estimate("No rows were held out. Evaluate the model on a new log."))
    best_engine = best_single_engine(judge)
    for trial in learner.trials():
        strict = replace(judge, attempts=trial.attempts)
        judgement = strict.off_policy(trial.turns, incumbent, best_engine)
        # More rows cannot help a model that shows what the log never does.
        lacks_support = judgement.whole.mean_weight < WEIGHT_LIMITS[0]
        if judgement.whole.verdict != CANNOT_TELL or lacks_support:
            break
    return judgement
