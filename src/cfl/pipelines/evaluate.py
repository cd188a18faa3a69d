"""`cfl evaluate`."""

from collections.abc import Callable, Sequence

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.evaluation.doubts import CANNOT_JUDGE
from cfl.evaluation.incumbent import BaselineOptions, engine_named, find_incumbent
from cfl.evaluation.judge import JudgeOptions
from cfl.evaluation.side_by_side.outputs import is_outputs_file
from cfl.evaluation.side_by_side.review import is_review
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.targets import (
    ColumnTarget,
    OutputsTarget,
    PolicyTarget,
    Target,
    samples_by_default,
)
from cfl.evaluation.verdict import BETTER, CANNOT_TELL, Assessment
from cfl.evaluation.verdicts.evaluations import (
    check_logs_are_alike,
    evaluate_engines,
    evaluate_review,
    evaluate_served_test,
    evaluate_target,
    evaluate_two_logs,
)
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.store import Log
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
SERVED_TEST_OPTIONS = (*REVIEW_OPTIONS, "by", "where", "cluster", "workers", "scheduler")
Mode = Callable[[RatedLogs, EvaluateSettings], EvaluateResult]


@checks_arguments
def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Estimate a target policy's value on logs, and say whether it beats what runs today."""
    logs = RatedLogs(settings.logs, settings.where)
    if logs.stand_in and not logs.stand_in.can_judge:
        raise CflError(
            f"{logs.newest} has {logs.stand_in.name}, and next to no ratings. They {CANNOT_JUDGE}"
        )
    mode = _choose_mode(logs.newest, settings)
    return mode(logs, settings)


def _choose_mode(log: Log, settings: EvaluateSettings) -> Mode:
    if is_review(log):
        return _review
    if settings.systems:
        return _engines
    if log.manifest.split and settings.given() == settings.given(*SERVED_TEST_OPTIONS):
        return _served_test
    if settings.against is not None:
        return _two_logs
    return _target


def _review(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """The rated sheet of `cfl review`."""
    if len(logs.logs) > 1 or settings.given() != settings.given(*REVIEW_OPTIONS):
        raise CflError(
            f"{logs.newest} is a review, which knows its two systems. Give it alone, with no "
            "options but --confidence, --sequential and --interval."
        )
    evaluation = evaluate_review(logs, settings.pick(StudyOptions), settings.interval == "robust")
    return EvaluateResult(**vars(evaluation), next_command=after_review(evaluation, logs.newest))


def _engines(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """The log's engines, ranked."""
    if flags := settings.given(*TARGETS, "target_sources", "mode", "dm", "by"):
        raise CflError(f"--systems does not go with {flags[0]}.")
    if not logs.systems:
        raise CflError(
            "--systems needs logs that name their engines. Import the rows into a new log, "
            "with --system."
        )
    study = Study(logs, settings.pick(StudyOptions))
    baseline = engine_named(study, settings.baseline)
    if settings.baseline is not None and baseline is None:
        raise CflError(f"With --systems, --baseline is one of {in_words(logs.systems, 'or')}.")
    evaluation = evaluate_engines(study, baseline, _judge_options(settings))
    return EvaluateResult(**vars(evaluation), next_command=to_learn_from(logs))


def _served_test(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """The latest A/B test that a server ran."""
    study = Study(logs, settings.pick(StudyOptions))
    evaluation = evaluate_served_test(study, _judge_options(settings))
    return EvaluateResult(
        **vars(evaluation), next_command=after_served_test(evaluation, logs.newest)
    )


def _two_logs(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """An A/B test with a log for each arm."""
    _check_target_options(settings)
    assert settings.against is not None
    study = Study(logs.beside(settings.against), settings.pick(StudyOptions), second_arm=logs.rows)
    evaluation = evaluate_two_logs(study, _judge_options(settings))
    return EvaluateResult(**vars(evaluation), next_command=after_verdict(evaluation, logs))


def _target(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """A model, a column of probabilities or a file of outputs, against the incumbent."""
    check_logs_are_alike(logs)
    _check_target_options(settings)
    study = Study(logs, settings.pick(StudyOptions))
    with mixed_precision(settings.mixed_precision):
        target = _open_target(logs, settings)
        incumbent = find_incumbent(study, settings.baseline, _baseline_options(target, settings))
        model = _reward_model(study.logs, settings) if target.has_outputs else None
        evaluation = evaluate_target(study, target, incumbent, model, _judge_options(settings))
    next_command = after_verdict(
        evaluation,
        logs,
        policy=settings.policy,
        outputs=settings.target_outputs,
        baseline=settings.baseline,
        engines=target.engines,
    )
    return EvaluateResult(**vars(evaluation), next_command=next_command)


def _check_target_options(settings: EvaluateSettings) -> None:
    if len(settings.given(*TARGETS)) != 1:
        raise CflError(
            "Name one target: --policy, --target-propensity, --target-log-propensity, "
            "--target-outputs, --against or --systems."
        )
    if settings.dm and not settings.given("policy", "target_outputs"):
        raise CflError("--dm needs a target with outputs: --policy or --target-outputs.")
    if settings.baseline and settings.against:
        raise CflError("--against names what to compare with. Leave out --baseline.")
    has_file = settings.target_outputs or is_outputs_file(settings.baseline)
    if (settings.target_sources and not has_file) or (settings.mode and not settings.policy):
        raise CflError("--target-sources goes with --target-outputs, and --mode with --policy.")


def _open_target(logs: RatedLogs, settings: EvaluateSettings) -> Target:
    if settings.policy is not None:
        policy = open_policy(settings.policy, settings.device, settings.decoding)
        if settings.mode is None:
            return PolicyTarget(policy, samples_by_default(settings.policy, policy), settings.seed)
        return PolicyTarget(policy, settings.mode == "stochastic", settings.seed)
    if settings.target_outputs is not None:
        return OutputsTarget(settings.target_outputs, settings.target_sources, logs.rows)
    column = settings.target_propensity or settings.target_log_propensity
    return ColumnTarget(str(column), is_logarithm=settings.target_propensity is None)


def _baseline_options(target: Target, settings: EvaluateSettings) -> BaselineOptions:
    return BaselineOptions(
        settings.device,
        settings.decoding,
        target=target.policy if isinstance(target, PolicyTarget) else None,
        samples=target.samples,
        seed=settings.seed,
        target_sources=settings.target_sources,
    )


def _judge_options(settings: EvaluateSettings) -> JudgeOptions:
    return JudgeOptions(settings.by, settings.pick(Workers), settings.interval == "robust")


def _reward_model(logs: RatedLogs, settings: EvaluateSettings) -> RewardModel | None:
    if settings.dm is not None:
        return open_reward_model(settings.dm, settings.device)
    return default_reward_model(logs, settings.seed)


def to_learn_from(logs: RatedLogs) -> str:
    """Return the command that learns from the same rows."""
    return to_learn(arguments_for(logs), logs.newest.can_start_learning)


def after_verdict(
    assessment: Assessment,
    logs: RatedLogs,
    policy: object = None,
    outputs: object = None,
    baseline: object = None,
    engines: Sequence[str] = (),
) -> str:
    """Return the next command, given what the user named and the engines that the target calls."""
    log, engines = logs.newest, engines or logs.systems
    needs_lists = log.has_candidates and lists_key(log.manifest.policy) is None
    if assessment.verdict == BETTER and policy:
        return to_ship(policy, needs_lists, engines)
    if assessment.verdict != CANNOT_TELL:
        return to_learn_from(logs)
    if not (policy or outputs):
        return to_add_ratings(str(log))
    # A review cannot run an engine, but it can run the policy that wrote the log.
    if baseline is None or baseline in logs.systems:
        baseline = str(log) if log.manifest.policy else None
    return to_review(policy or outputs, baseline, needs_lists, engines=engines)


def after_served_test(assessment: Assessment, log: Log) -> str:
    """Return the command that serves the winner of the log's A/B test, if there is one."""
    split = log.manifest.split
    if split is None or assessment.verdict == CANNOT_TELL:
        return ""
    winner = split.policy if assessment.verdict == BETTER else split.baseline
    folder = next(author.folder for author in log.manifest.authors if author.version == winner)
    return command("serve", "--policy", f"{log}/{folder}" if folder else winner, "--out", str(log))


def after_review(assessment: Assessment, review: Log) -> str:
    """Return the command that ships a review's winner, or gets it the ratings that it lacks."""
    made_by = review.manifest.history[0]
    needs_lists = bool(made_by["nbest"])
    if assessment.verdict != CANNOT_TELL:
        winner = made_by["policy" if assessment.verdict == BETTER else "baseline"]
        return "" if is_outputs_file(winner) else to_ship(winner, needs_lists)
    if review.rated < review.rows:
        return to_add_ratings(str(review))
    sources = (assessment.rows + (assessment.ratings_needed or 0)) // 2
    return to_review(made_by["policy"], made_by["baseline"], needs_lists, sources)
