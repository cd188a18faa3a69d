"""`cfl evaluate`."""

from dataclasses import dataclass, field, replace
from typing import cast

import torch

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.estimators.intervals import Level
from cfl.evaluation.after_learning import CANNOT_JUDGE
from cfl.evaluation.edits import Corrected, Edits
from cfl.evaluation.judge import Judge, Judgement
from cfl.evaluation.outputs import is_outputs_file
from cfl.evaluation.ranking import Standing, rank_engines
from cfl.evaluation.review import REVIEW, assess_review
from cfl.evaluation.seen_rows import SeenRows
from cfl.evaluation.sums import Arm, Evidence, RowChoice
from cfl.evaluation.targets import (
    ColumnTarget,
    OnPolicy,
    OutputsTarget,
    PolicyTarget,
    Target,
    samples_by_default,
)
from cfl.evaluation.verdict import (
    BETTER,
    CANNOT_TELL,
    Assessment,
    Standard,
)
from cfl.logging.rated_logs import RatedLogs
from cfl.logging.scale import Scale
from cfl.logging.store import Log, Split
from cfl.logging.usage import Usage
from cfl.policies.base import lists_key
from cfl.policies.loading import open_baseline, open_policy
from cfl.records import Location
from cfl.reports.advice import command, to_add_ratings, to_learn, to_review, to_ship
from cfl.reports.verdict_text import AGAINST
from cfl.results import Result
from cfl.rewards.base import RewardModel
from cfl.rewards.registry import default_reward_model, open_reward_model
from cfl.runtime.devices import mixed_precision
from cfl.runtime.workers import Workers
from cfl.settings.judging import EvaluateSettings

TARGETS = ("policy", "target_propensity", "target_log_propensity", "target_outputs", "against")
REVIEW_OPTIONS = ("confidence", "sequential", "interval", "seed", "device")
SPLIT_OPTIONS = (*REVIEW_OPTIONS, "by", "cluster", "workers", "scheduler")
EXPLORATION_NOTE = (
    "The logging policy paid for exploring and the target does not. To compare best outputs with "
    "best outputs, name the old policy as --baseline."
)


@dataclass(frozen=True)
class EvaluateResult(Assessment, Result):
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
    next_command: str = ""
    systems: list[Standing] = field(default_factory=list)
    """With `--systems`, best first. The other fields then judge the first against its rival."""
    edits: Edits | None = None
    """Of a policy and its baseline, on corrections that trained neither."""


@checks_arguments
def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Estimate a target policy's value on logs, and say whether it beats the logging policy."""
    logs, level = RatedLogs(settings.logs), settings.pick(Level)
    standings: list[Standing] = []
    edits = None
    _check_feedback(logs)
    if logs.newest.folder.has(REVIEW.header):
        _check_review(logs, settings)
        standard = Standard(level, settings.interval == "robust", logs.scale)
        judgement = Judgement(assess_review(logs.newest, standard))
        names = "the policy", "the baseline"
    elif settings.systems:
        _check_ranking(logs, settings)
        evidence = Evidence(
            logs, None, RowChoice(None, settings.cluster, logs.have_raters), settings.pick(Workers)
        )
        judge = Judge(evidence, level, settings.interval == "robust")
        standings, judgement, rival = rank_engines(judge, Usage.of(logs).shares)
        names = standings[0].system, rival
    elif (split := logs.newest.manifest.split) and settings.given(
        *SPLIT_OPTIONS
    ) == settings.given():
        judgement = _judge_split(logs, split, level, settings)
        names = split.policy, split.baseline
    else:
        _check_choices(logs, settings)
        with mixed_precision(settings.mixed_precision):
            judgement, names, edits = _judge_logs(logs, level, settings)
    return EvaluateResult(
        **vars(judgement.whole),
        target=names[0],
        unrated=logs.rows - logs.rated,
        confidence=settings.confidence,
        groups=judgement.groups,
        baseline=names[1],
        trained_on=judgement.left_out,
        sequential=settings.sequential,
        scale=logs.scale,
        next_command=_next_command(judgement.whole, logs, settings),
        systems=standings,
        edits=edits,
    )


def _judge_split(
    logs: RatedLogs, split: Split, level: Level, settings: EvaluateSettings
) -> Judgement:
    """The latest A/B test that a server ran."""
    choice = RowChoice(settings.by, settings.cluster, logs.have_raters)
    tested, control = (
        Evidence(logs, None, replace(choice, arm=Arm(version, split)), settings.pick(Workers))
        for version in (split.policy, split.baseline)
    )
    return Judge(tested, level, settings.interval == "robust").ab_test(control)


def _judge_logs(
    logs: RatedLogs, level: Level, settings: EvaluateSettings
) -> tuple[Judgement, tuple[str, str], Edits | None]:
    """The judgement, and the names of the target and of what it was compared with."""
    target = _target(logs, settings)
    baseline = _baseline(logs, target, settings)
    control = None if settings.against is None else logs.open_other(settings.against)
    trained = target.trained_on | (baseline or target).trained_on
    raters = logs.have_raters or bool(control and control.have_raters)
    choice = RowChoice(settings.by, settings.cluster, raters, seen=SeenRows.of(trained, logs))
    model = (
        _reward_model(logs, settings)
        if target.has_outputs and (baseline or target).has_outputs
        else None
    )
    evidence = Evidence(logs, model, choice, settings.pick(Workers))
    judge = Judge(evidence, level, settings.interval == "robust")
    if control is not None:
        name = f"{target.name}{AGAINST}{settings.against}"
        return judge.ab_test(replace(evidence, logs=control)), (name, "the other arm"), None
    judgement = judge.off_policy(target, baseline)
    if logs.are_stochastic and settings.policy and not (baseline or target.samples):
        judgement.whole.notes.append(EXPLORATION_NOTE)
    names = target.name, "the baseline" if baseline else "the logging policy"
    return judgement, names, _edits(logs, target, baseline, choice.seen, level)


@torch.no_grad()
def _edits(
    logs: RatedLogs, target: Target, baseline: Target | None, seen: SeenRows, level: Level
) -> Edits | None:
    def best_of(side: Target | None) -> tuple[Corrected, list[str]] | None:
        if isinstance(side, PolicyTarget) and (
            rows := Corrected.of(logs, side.policy, seen, False)
        ):
            return rows, side.policy.best(rows.inputs)
        return None

    if (ours := best_of(target)) is None:
        return None
    (corrected, after), theirs = ours, best_of(baseline)
    if baseline and not theirs:
        return None
    return corrected.edits(theirs[1] if theirs else corrected.shown, after, level)


def _check_feedback(logs: RatedLogs) -> None:
    if (kind := logs.stand_in) and not kind.can_judge:
        raise CflError(
            f"{logs.newest} has {kind.name}, and next to no ratings. They {CANNOT_JUDGE}"
        )
    if kind:
        warn(f"There are next to no ratings, so the {kind.name} stand in for them ({kind.scale}).")


def _next_command(found: Assessment, logs: RatedLogs, settings: EvaluateSettings) -> str:
    newest, candidate = logs.newest, settings.policy or settings.target_outputs
    if newest.folder.has(REVIEW.header):
        return _after_review(found, newest)
    if newest.manifest.split and not settings.given(*TARGETS, "systems"):
        return _after_split(found, newest)
    logger = newest.manifest.policy
    needs_lists = newest.has_candidates and lists_key(logger) is None
    if found.verdict == BETTER and settings.policy:
        return to_ship(settings.policy, needs_lists, logs.systems)
    if found.verdict != CANNOT_TELL or settings.systems:
        return to_learn(list(map(str, logs)), newest.can_start_learning)
    if candidate:
        baseline = settings.baseline or (str(newest) if logger else None)
        return to_review(candidate, baseline, needs_lists, engines=logs.systems)
    return to_add_ratings(str(newest))


def _after_split(found: Assessment, log: Log) -> str:
    split = log.manifest.split
    assert split is not None
    if found.verdict == CANNOT_TELL:
        return ""
    winner = split.policy if found.verdict == BETTER else split.baseline
    folder = next(one.folder for one in log.manifest.authors if one.version == winner)
    return command("serve", "--policy", f"{log}/{folder}", "--out", str(log)) if folder else ""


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
    if given := settings.given(*TARGETS, "target_sources", "mode", "baseline", "dm", "by"):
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
    if (settings.dm or settings.baseline) and (settings.against or any(column)):
        raise CflError(
            "--dm and --baseline need a target with outputs: --policy or --target-outputs."
        )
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
    if column := settings.target_propensity or settings.target_log_propensity:
        return ColumnTarget(column, is_logarithm=settings.target_propensity is None)
    return OnPolicy()


def _baseline(logs: RatedLogs, target: Target, settings: EvaluateSettings) -> Target | None:
    if settings.baseline is None:
        return None
    if is_outputs_file(settings.baseline):
        return OutputsTarget(cast(Location, settings.baseline), settings.target_sources, logs.rows)
    ours = target.policy if isinstance(target, PolicyTarget) else None
    policy = open_baseline(settings.baseline, settings.device, settings.decoding, ours)
    return PolicyTarget(policy, target.samples, settings.seed)


def _reward_model(logs: RatedLogs, settings: EvaluateSettings) -> RewardModel | None:
    if settings.dm is not None:
        return open_reward_model(settings.dm, settings.device)
    return default_reward_model(logs, settings.seed)
