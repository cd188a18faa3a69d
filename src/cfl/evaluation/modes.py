"""The questions that `evaluate` and `report` put to a log, each with its whole answer."""

from dataclasses import dataclass, field, replace
from typing import Any

from cfl.errors import CflError
from cfl.estimators.intervals import ConfidenceLevel
from cfl.evaluation.side_by_side.review import assess_review, is_unfinished
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.filters import ServedArm
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.summaries.edits import Edits, edits_of_target
from cfl.evaluation.verdicts.assessment import Assessment, VerdictCriteria
from cfl.evaluation.verdicts.incumbent import AS_LOGGED, Incumbent
from cfl.evaluation.verdicts.judge import EngineGain, Judge, Judgement, JudgeOptions
from cfl.evaluation.verdicts.ranking import (
    EngineRank,
    best_single_engine,
    cheapest_engine,
    rank_engines,
)
from cfl.evaluation.verdicts.saved_edits import judge_edits
from cfl.evaluation.weighting.targets import PolicyTarget, Target
from cfl.feedback.logged_lists import expect_rated_rows
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.scale import Scale
from cfl.rewards.base import RewardModel
from cfl.texts import in_words

# Of the scale's width: two points of thumbs up, or a twelfth of a star.
DEFAULT_MARGIN = 0.02


@dataclass(frozen=True)
class Evaluation(Assessment):
    """An assessment, with what was compared and what was assumed."""

    target: str = ""
    unrated: int = 0
    confidence: float = 0.95
    groups: dict[str, Assessment] = field(default_factory=dict)
    baseline: str = ""
    """What the target is compared with."""
    trained_on: int = 0
    """Rated rows that were left out, because they trained the target or the baseline."""
    sequential: bool = False
    scale: Scale = field(default_factory=Scale)
    """That of the ratings as they were given. All figures here are on the scale of 0 to 1."""
    systems: list[EngineRank] = field(default_factory=list)
    """With `--systems`, best first. The other fields then judge the first against its rival."""
    edits: Edits | None = None
    """Of a policy and its baseline, on corrections that trained neither."""
    assumed: str = ""
    """What was read from the log about how it was collected."""
    best_engine: EngineGain | None = None
    has_baseline: bool = False
    """Whether the engines are compared with one that the user named, and not with the leader."""
    incumbent: str | None = None
    """The first engine of an engines file."""
    cheapest: str | None = None
    margin: float | None = None
    """Where engines have prices: the cheapest that is not shown to be worse by more than this."""


def evaluate_target(
    study: Study,
    target: Target,
    incumbent: Incumbent,
    model: RewardModel | None,
    options: JudgeOptions,
) -> Evaluation:
    """Judge a target that nobody has rated against the incumbent, on rows that trained neither."""
    if isinstance(target, PolicyTarget):
        expect_rated_rows(target.policy, study.logs)
    seen = SeenRows.in_logs(target.trained_on | incumbent.trained_on, study.opened_logs)
    assessment = None
    if isinstance(target, PolicyTarget) and not options.by:
        assessment = judge_edits(study, target.policy, incumbent, seen)
    if assessment:
        baseline = incumbent.name if incumbent.is_named_by_user else AS_LOGGED
        return _evaluation(study, Judgement(assessment), target=target.name, baseline=baseline)
    judge = Judge.for_study(study, model if target.has_outputs else None, seen, options)
    if study.availability and target.engines:
        judge = judge.for_engines()
    best_engine = None
    if study.alternatives.has_texts or target.engines:
        best_engine = best_single_engine(judge)
    judgement = judge.off_policy([(target, ())], incumbent, best_engine).for_target_calling(
        target.engines
    )
    edits = edits_of_target(study.opened_logs, target, incumbent, seen, study.level)
    return _evaluation(study, judgement, target=target.name, baseline=incumbent.name, edits=edits)


def evaluate_engines(
    study: Study, baseline: str | None, options: JudgeOptions, margin: float | None = None
) -> Evaluation:
    """Rank the log's engines, each against the leader or against the engine `baseline`.

    The `margin` is on the ratings' own scale.
    """
    ranking = rank_engines(Judge.for_study(study, options=options), baseline)
    margin = DEFAULT_MARGIN if margin is None else margin / study.logs.scale.width
    cheapest = cheapest_engine(ranking.ranks, study.present_engines, margin)
    return _evaluation(
        study,
        ranking.judgement,
        target=ranking.target,
        baseline=ranking.rival,
        rows=study.logs.rated,
        systems=ranking.ranks,
        has_baseline=baseline is not None,
        incumbent=study.present_engines[0] if study.logs.newest.is_routed else None,
        cheapest=cheapest,
        margin=margin if cheapest else None,
    )


def evaluate_served_test(study: Study, options: JudgeOptions) -> Evaluation:
    """Judge the latest A/B test of the newest log's server, on the rows from its time alone."""
    split = study.logs.newest.manifest.split
    assert split is not None
    judge = Judge.for_study(study, options=options)
    tested = judge.rows.only([ServedArm(split.policy, split)])
    control = judge.rows.only([ServedArm(split.baseline, split)])
    judgement = judge.ab_test(tested, control, is_randomised=True)
    return _evaluation(study, judgement, target=split.policy, baseline=split.baseline)


def evaluate_two_logs(study: Study, options: JudgeOptions) -> Evaluation:
    """Judge an A/B test whose control is the study's last log, and whose tested arm is the rest."""
    judge = Judge.for_study(study, options=options)
    *tested_logs, control_log = study.logs
    tested = replace(judge.rows, logs=study.logs.with_logs(tested_logs))
    control = replace(judge.rows, logs=study.logs.with_logs([control_log]))
    return _evaluation(
        study,
        judge.ab_test(tested, control, is_randomised=False),
        target=in_words(list(map(str, tested_logs))),
        baseline=str(control_log),
        unrated=tested.logs.rows - tested.logs.rated,
    )


def evaluate_review(logs: RatedLogs, options: StudyOptions, robust: bool) -> Evaluation:
    """Judge the rated sheet of a review, which is the only one of these logs."""
    sequential = is_unfinished(logs.newest) if options.sequential is None else options.sequential
    criteria = VerdictCriteria(ConfidenceLevel(options.confidence, sequential), robust, logs.scale)
    return Evaluation(
        **vars(assess_review(logs.newest, criteria)),
        target="the policy",
        baseline="the baseline",
        unrated=logs.rows - logs.rated,
        confidence=options.confidence,
        sequential=sequential,
        scale=logs.scale,
    )


def check_logs_are_alike(logs: RatedLogs) -> None:
    """Refuse to weigh a target on logs of which only some explore."""
    stochastic = [str(log) for log in logs if log.is_stochastic]
    if stochastic and not logs.are_stochastic:
        raise CflError(
            "Deterministic and stochastic logs cannot be evaluated together. Give the stochastic "
            f"ones alone: {', '.join(stochastic)}."
        )


def _evaluation(study: Study, judgement: Judgement, **particular: Any) -> Evaluation:
    """The fields that are `particular` to a question take the place of the common ones."""
    common: dict[str, Any] = vars(judgement.whole) | {
        "unrated": study.logs.rows - study.logs.rated,
        "confidence": study.options.confidence,
        "groups": judgement.groups,
        "trained_on": judgement.left_out,
        "sequential": study.is_growing,
        "scale": study.logs.scale,
        "assumed": study.assumed(judgement.compared_within),
        "best_engine": judgement.best_engine,
    }
    return Evaluation(**common | particular)
