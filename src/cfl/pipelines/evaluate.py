"""`cfl evaluate`."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.estimators.intervals import ConfidenceLevel
from cfl.evaluation.doubts import CANNOT_JUDGE
from cfl.evaluation.edits import CorrectedRows, Edits
from cfl.evaluation.filters import ServedArm
from cfl.evaluation.incumbent import BaselineOptions, Incumbent, engine_named, find_incumbent
from cfl.evaluation.judge import Judge, Judgement
from cfl.evaluation.outputs import is_outputs_file
from cfl.evaluation.ranking import best_single_engine, rank_engines
from cfl.evaluation.review import REVIEW, assess_review, is_unfinished
from cfl.evaluation.seen_rows import SeenRows
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.targets import (
    ColumnTarget,
    OutputsTarget,
    PolicyTarget,
    Target,
    samples_by_default,
)
from cfl.evaluation.verdict import BETTER, CANNOT_TELL, Assessment, VerdictCriteria
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.store import ABSplit, Log
from cfl.policies.decoder import lists_key
from cfl.policies.loading import open_policy
from cfl.reports.advice import arguments_for, command, to_add_ratings, to_learn, to_review, to_ship
from cfl.reports.commands.evaluate import EvaluateResult
from cfl.rewards.base import RewardModel
from cfl.rewards.registry import default_reward_model, open_reward_model
from cfl.runtime.devices import mixed_precision
from cfl.runtime.workers import Workers
from cfl.settings.judging import EvaluateSettings
from cfl.texts import in_words

TARGETS = ("policy", "target_propensity", "target_log_propensity", "target_outputs", "against")
REVIEW_OPTIONS = ("confidence", "sequential", "interval", "seed", "device")
SPLIT_OPTIONS = (*REVIEW_OPTIONS, "by", "where", "cluster", "workers", "scheduler")


@checks_arguments
def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Estimate a target policy's value on logs, and say whether it beats what runs today."""
    logs = RatedLogs(settings.logs, settings.where)
    if (kind := logs.stand_in) and not kind.can_judge:
        raise CflError(
            f"{logs.newest} has {kind.name}, and next to no ratings. They {CANNOT_JUDGE}"
        )
    split = logs.newest.manifest.split
    if logs.newest.folder.has(REVIEW.header):
        return _of_review(logs, settings)
    if settings.systems:
        return _of_engines(logs, settings)
    if split and settings.given(*SPLIT_OPTIONS) == settings.given():
        return _of_served_test(logs, split, settings)
    _check_choices(logs, settings)
    if settings.against is not None:
        return _of_two_logs(logs, settings)
    with mixed_precision(settings.mixed_precision):
        return _of_target(logs, settings)


def _of_review(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    _check_review(logs, settings)
    sequential = is_unfinished(logs.newest) if settings.sequential is None else settings.sequential
    standard = VerdictCriteria(
        ConfidenceLevel(settings.confidence, sequential), settings.interval == "robust"
    )
    found = assess_review(logs.newest, replace(standard, scale=logs.scale))
    return EvaluateResult(
        **vars(found),
        target="the policy",
        baseline="the baseline",
        unrated=logs.rows - logs.rated,
        confidence=settings.confidence,
        sequential=sequential,
        scale=logs.scale,
        next_command=_after_review(found, logs.newest),
    )


def _of_engines(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    _check_ranking(logs, settings)
    study = Study(logs, settings.pick(StudyOptions))
    baseline = engine_named(study, settings.baseline)
    if settings.baseline is not None and baseline is None:
        raise CflError(f"With --systems, --baseline is one of {in_words(logs.systems, 'or')}.")
    ranking = rank_engines(_judge(study, settings), baseline)
    result = _result(study, ranking.judgement, *ranking.names)
    return replace(
        result,
        rows=study.logs.rated,
        systems=ranking.standings,
        has_baseline=baseline is not None,
        next_command=_to_learn(logs),
    )


def _of_served_test(logs: RatedLogs, split: ABSplit, settings: EvaluateSettings) -> EvaluateResult:
    """The latest A/B test that a server ran."""
    judge = _judge(Study(logs, settings.pick(StudyOptions)), settings)
    tested, control = (
        judge.evidence.only([ServedArm(version, split)])
        for version in (split.policy, split.baseline)
    )
    judgement = judge.ab_test(tested, control, is_randomised=True)
    result = _result(judge.study, judgement, split.policy, split.baseline)
    return replace(result, next_command=_after_split(result, logs.newest))


def _of_two_logs(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    assert settings.against is not None
    study = Study(logs.beside(settings.against), settings.pick(StudyOptions), second_arm=logs.rows)
    judge, (*ours, theirs) = _judge(study, settings), study.logs
    tested, control = (
        replace(judge.evidence, logs=study.logs.read_as(some)) for some in (ours, [theirs])
    )
    judgement = judge.ab_test(tested, control, is_randomised=False)
    result = _result(study, judgement, in_words(list(map(str, ours))), str(theirs))
    unrated = tested.logs.rows - tested.logs.rated
    return replace(result, unrated=unrated, next_command=_next_command(result, logs, settings))


def _of_target(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """A model, a column of probabilities or a file of outputs, against the incumbent."""
    study, target = Study(logs, settings.pick(StudyOptions)), _target(logs, settings)
    policy = target.policy if isinstance(target, PolicyTarget) else None
    opening = BaselineOptions(
        settings.device,
        settings.decoding,
        policy,
        target.samples,
        settings.seed,
        settings.target_sources,
    )
    incumbent = find_incumbent(study, settings.baseline, opening)
    seen = SeenRows.of(target.trained_on | incumbent.trained_on, logs)
    model = _reward_model(study.logs, settings) if target.has_outputs else None
    judge = _judge(study, settings, model, seen)
    if study.availability and target.engines:
        judge = judge.of_engines()
    best_engine = best_single_engine(judge) if logs.has_candidates or target.engines else None
    judgement = judge.off_policy([(target, ())], incumbent, best_engine)
    result = _result(study, judgement.calling(target.engines), target.name, incumbent.name)
    return replace(
        result,
        edits=_edits(logs, target, incumbent if settings.baseline else None, seen, study.level),
        next_command=_next_command(result, logs, settings, target.engines),
    )


def _judge(
    study: Study,
    settings: EvaluateSettings,
    model: RewardModel | None = None,
    seen: SeenRows | None = None,
) -> Judge:
    robust = settings.interval == "robust"
    return Judge.of(study, model, seen, settings.by, settings.pick(Workers), robust)


def _result(study: Study, judgement: Judgement, target: str, baseline: str) -> EvaluateResult:
    logs = study.logs
    return EvaluateResult(
        **vars(judgement.whole),
        target=target,
        unrated=logs.rows - logs.rated,
        confidence=study.given.confidence,
        groups=judgement.groups,
        baseline=baseline,
        trained_on=judgement.left_out,
        sequential=study.is_growing,
        scale=logs.scale,
        assumed=study.assumed(judgement.compared_within),
        best_engine=judgement.best_engine,
    )


@torch.no_grad()
def _edits(
    logs: RatedLogs,
    target: Target,
    baseline: Incumbent | None,
    seen: SeenRows,
    level: ConfidenceLevel,
) -> Edits | None:
    """Without a baseline, the distance before is that of the logged outputs."""

    def best_of(side: Target | None) -> tuple[CorrectedRows, list[str]] | None:
        if isinstance(side, PolicyTarget) and (
            rows := CorrectedRows.of(logs, side.policy, seen, False)
        ):
            return rows, side.policy.best(rows.inputs)
        return None

    if (ours := best_of(target)) is None:
        return None
    (corrected, after), theirs = ours, best_of(baseline.target) if baseline else None
    if baseline and not theirs:
        return None
    return corrected.edits(theirs[1] if theirs else corrected.shown, after, level)


def _to_learn(logs: RatedLogs) -> str:
    return to_learn(arguments_for(logs), logs.newest.can_start_learning)


def _next_command(
    found: Assessment, logs: RatedLogs, settings: EvaluateSettings, engines: Sequence[str] = ()
) -> str:
    newest, candidate = logs.newest, settings.policy or settings.target_outputs
    logger, engines = newest.manifest.policy, engines or logs.systems
    needs_lists = newest.has_candidates and lists_key(logger) is None
    if found.verdict == BETTER and settings.policy:
        return to_ship(settings.policy, needs_lists, engines)
    if found.verdict != CANNOT_TELL:
        return _to_learn(logs)
    if candidate:
        is_named = settings.baseline is not None and settings.baseline not in logs.systems
        baseline = settings.baseline if is_named else (str(newest) if logger else None)
        return to_review(candidate, baseline, needs_lists, engines=engines)
    return to_add_ratings(str(newest))


def _after_split(found: Assessment, log: Log) -> str:
    split = log.manifest.split
    assert split is not None
    if found.verdict == CANNOT_TELL:
        return ""
    winner = split.policy if found.verdict == BETTER else split.baseline
    folder = next(one.folder for one in log.manifest.authors if one.version == winner)
    return command("serve", "--policy", f"{log}/{folder}" if folder else winner, "--out", str(log))


def _after_review(found: Assessment, review: Log) -> str:
    made_by = review.manifest.history[0]
    if found.verdict != CANNOT_TELL:
        winner = made_by["policy" if found.verdict == BETTER else "baseline"]
        return "" if is_outputs_file(winner) else to_ship(winner, bool(made_by["nbest"]))
    if review.rated < review.rows:
        return to_add_ratings(str(review))
    sources = (found.rows + (found.ratings_needed or 0)) // 2
    return to_review(made_by["policy"], made_by["baseline"], bool(made_by["nbest"]), sources)


def _check_review(logs: RatedLogs, settings: EvaluateSettings) -> None:
    if len(logs.logs) > 1 or settings.given() != settings.given(*REVIEW_OPTIONS):
        raise CflError(
            f"{logs.newest} is a review, which knows its two systems. Give it alone, with no "
            "options but --confidence, --sequential and --interval."
        )


def _check_ranking(logs: RatedLogs, settings: EvaluateSettings) -> None:
    if given := settings.given(*TARGETS, "target_sources", "mode", "dm", "by"):
        raise CflError(f"--systems does not go with {given[0]}.")
    if not logs.systems:
        raise CflError(
            "--systems needs logs that name their engines. Import the rows into a new log, "
            "with --system."
        )


def _check_choices(logs: RatedLogs, settings: EvaluateSettings) -> None:
    if len({log.is_stochastic for log in logs}) > 1 and settings.against is None:
        raise CflError(
            "Deterministic and stochastic logs cannot be evaluated together. Give the stochastic "
            f"ones alone: {', '.join(str(log) for log in logs if log.is_stochastic)}."
        )
    column = (settings.target_propensity, settings.target_log_propensity)
    if len(settings.given(*TARGETS)) != 1:
        raise CflError(
            "Name one target: --policy, --target-propensity, --target-log-propensity, "
            "--target-outputs, --against or --systems."
        )
    if settings.dm and (settings.against or any(column)):
        raise CflError("--dm needs a target with outputs: --policy or --target-outputs.")
    if settings.baseline and settings.against:
        raise CflError("--against names what to compare with. Leave out --baseline.")
    has_file = settings.target_outputs or is_outputs_file(settings.baseline)
    if (settings.target_sources and not has_file) or (settings.mode and not settings.policy):
        raise CflError("--target-sources goes with --target-outputs, and --mode with --policy.")


def _target(logs: RatedLogs, settings: EvaluateSettings) -> Target:
    if settings.policy is not None:
        policy = open_policy(settings.policy, settings.device, settings.decoding)
        samples = settings.mode == "stochastic"
        if settings.mode is None:
            samples = samples_by_default(settings.policy, policy)
        return PolicyTarget(policy, samples, settings.seed)
    if settings.target_outputs is not None:
        return OutputsTarget(settings.target_outputs, settings.target_sources, logs.rows)
    column = settings.target_propensity or settings.target_log_propensity
    return ColumnTarget(str(column), is_logarithm=settings.target_propensity is None)


def _reward_model(logs: RatedLogs, settings: EvaluateSettings) -> RewardModel | None:
    if settings.dm is not None:
        return open_reward_model(settings.dm, settings.device)
    return default_reward_model(logs, settings.seed)
