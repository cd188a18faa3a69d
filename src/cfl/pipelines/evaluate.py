"""`cfl evaluate`."""

from collections.abc import Callable

from cfl.checks import checks_arguments
from cfl.errors import CflError
from cfl.evaluation.modes import (
    check_logs_are_alike,
    evaluate_engines,
    evaluate_review,
    evaluate_served_test,
    evaluate_target,
    evaluate_two_logs,
)
from cfl.evaluation.side_by_side.review import is_review
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.verdicts.incumbent import BaselineOptions, engine_named, find_incumbent
from cfl.evaluation.verdicts.judge import JudgeOptions
from cfl.evaluation.verdicts.no_verdict import CANNOT_JUDGE
from cfl.evaluation.weighting.targets import (
    ColumnTarget,
    OutputsTarget,
    PolicyTarget,
    Target,
    is_outputs_file,
    samples_by_default,
)
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.glossary_files import add_glossary
from cfl.logging.store import Log
from cfl.policies.calls import counts_calls
from cfl.policies.loading import open_policy
from cfl.reports.after_evaluation import (
    after_review,
    after_served_test,
    after_verdict,
    to_learn_from,
)
from cfl.reports.commands.evaluate import EvaluateResult
from cfl.rewards.registry import judging_reward_model
from cfl.runtime.devices import mixed_precision
from cfl.runtime.workers import Workers
from cfl.settings.judging import EvaluateSettings
from cfl.texts import in_words

TARGETS = ("policy", "target_propensity", "target_log_propensity", "target_outputs", "against")
REVIEW_OPTIONS = ("confidence", "sequential", "interval", "seed", "device")
SERVED_TEST_OPTIONS = (*REVIEW_OPTIONS, "by", "where", "cluster", "workers", "scheduler")
Mode = Callable[[RatedLogs, EvaluateSettings], EvaluateResult]


@checks_arguments
@counts_calls
def evaluate(settings: EvaluateSettings) -> EvaluateResult:
    """Estimate a target policy's value on logs, and say whether it beats what runs today."""
    logs = RatedLogs(settings.logs, settings.where)
    kind = logs.implying_kind
    if kind and not kind.can_judge:
        raise CflError(
            f"{logs.newest} has {kind.name}, and next to no ratings. They {CANNOT_JUDGE}"
        )
    mode = _choose_mode(logs.newest, settings)
    return mode(logs, settings)


def _choose_mode(log: Log, settings: EvaluateSettings) -> Mode:
    if is_review(log):
        return _review
    if settings.systems or (log.is_routed and not settings.changed_flags(*TARGETS)):
        return _engines
    if settings.margin is not None:
        raise CflError("--margin goes with --systems.")
    if log.manifest.split and settings.changed_flags() == settings.changed_flags(
        *SERVED_TEST_OPTIONS
    ):
        return _served_test
    if settings.against is not None:
        return _two_logs
    return _target


def _review(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """The rated sheet of `cfl review`."""
    if len(logs.logs) > 1 or settings.changed_flags() != settings.changed_flags(*REVIEW_OPTIONS):
        raise CflError(
            f"{logs.newest} is a review, which knows its two systems. Give it alone, with no "
            "options but --confidence, --sequential and --interval."
        )
    evaluation = evaluate_review(logs, settings.fill(StudyOptions), settings.interval == "robust")
    return EvaluateResult(**vars(evaluation), next_command=after_review(evaluation, logs.newest))


def _engines(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """The log's engines, ranked."""
    if flags := settings.changed_flags(*TARGETS, "target_sources", "mode", "dm", "by", "glossary"):
        raise CflError(f"--systems does not go with {flags[0]}.")
    _refuse_decoding_options(settings)
    if not logs.systems:
        raise CflError(
            "--systems needs logs that name their engines. Import the rows into a new log, "
            "with --system."
        )
    study = Study(logs, settings.fill(StudyOptions))
    baseline = engine_named(study, settings.baseline)
    if settings.baseline is not None and baseline is None:
        raise CflError(f"With --systems, --baseline is one of {in_words(logs.systems, 'or')}.")
    evaluation = evaluate_engines(study, baseline, _judge_options(settings), settings.margin)
    return EvaluateResult(**vars(evaluation), next_command=to_learn_from(logs))


def _served_test(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """The latest A/B test that a server ran."""
    study = Study(logs, settings.fill(StudyOptions))
    evaluation = evaluate_served_test(study, _judge_options(settings))
    return EvaluateResult(
        **vars(evaluation), next_command=after_served_test(evaluation, logs.newest)
    )


def _two_logs(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """An A/B test with a log for each arm."""
    _check_target_options(settings)
    assert settings.against is not None
    study = Study(
        logs.followed_by(settings.against), settings.fill(StudyOptions), second_arm=logs.rows
    )
    evaluation = evaluate_two_logs(study, _judge_options(settings))
    return EvaluateResult(**vars(evaluation), next_command=after_verdict(evaluation, logs))


def _target(logs: RatedLogs, settings: EvaluateSettings) -> EvaluateResult:
    """A model, a column of probabilities or a file of outputs, against the incumbent."""
    check_logs_are_alike(logs)
    _check_target_options(settings)
    study = Study(logs, settings.fill(StudyOptions))
    with mixed_precision(settings.mixed_precision):
        target = _open_target(logs, settings)
        incumbent = find_incumbent(study, settings.baseline, _baseline_options(target, settings))
        model = (
            judging_reward_model(settings.dm, study.logs, settings.device, settings.seed)
            if target.has_outputs
            else None
        )
        evaluation = evaluate_target(study, target, incumbent, model, _judge_options(settings))
    next_command = after_verdict(
        evaluation,
        logs,
        policy=settings.policy,
        outputs=settings.target_outputs,
        baseline=settings.baseline,
        target=target,
    )
    return EvaluateResult(**vars(evaluation), next_command=next_command)


def _check_target_options(settings: EvaluateSettings) -> None:
    if len(settings.changed_flags(*TARGETS)) != 1:
        raise CflError(
            "Name one target: --policy, --target-propensity, --target-log-propensity, "
            "--target-outputs, --against or --systems."
        )
    if settings.dm and not settings.changed_flags("policy", "target_outputs"):
        raise CflError("--dm needs a target with outputs: --policy or --target-outputs.")
    if settings.baseline and settings.against:
        raise CflError("--against names what to compare with. Leave out --baseline.")
    has_file = settings.target_outputs or is_outputs_file(settings.baseline)
    if (settings.target_sources and not has_file) or (settings.mode and not settings.policy):
        raise CflError("--target-sources goes with --target-outputs, and --mode with --policy.")
    if settings.glossary is not None and settings.policy is None:
        raise CflError("--glossary goes with --policy.")
    if settings.policy is None and settings.baseline is None:
        _refuse_decoding_options(settings)


def _refuse_decoding_options(settings: EvaluateSettings) -> None:
    if settings.decoding:
        flag = settings.changed_flags(*settings.decoding)[0]
        raise CflError(f"{flag} has no effect: no policy decodes here. Leave it out.")


def _open_target(logs: RatedLogs, settings: EvaluateSettings) -> Target:
    if settings.policy is not None:
        policy = open_policy(settings.policy, settings.device, settings.decoding)
        add_glossary(policy, settings.glossary, settings.decoding)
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
    return JudgeOptions(settings.by, settings.fill(Workers), settings.interval == "robust")
