"""`cfl report`."""

import os
from dataclasses import replace

from cfl.checks import checks_arguments
from cfl.errors import CflError, without_secrets
from cfl.evaluation.modes import (
    Evaluation,
    check_logs_are_alike,
    evaluate_engines,
    evaluate_served_test,
    evaluate_target,
)
from cfl.evaluation.reward_checks.calibration import calibration_points
from cfl.evaluation.side_by_side.review import is_review
from cfl.evaluation.study.costs import engine_costs
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.summaries.example_outputs import (
    Changes,
    changed_outputs,
    most_corrected,
    worst_rated,
)
from cfl.evaluation.summaries.mean_ratings import means_by_column, means_over_time, overview_of
from cfl.evaluation.summaries.periods import find_periods, shares_over_time
from cfl.evaluation.summaries.recurring import recurring_corrections
from cfl.evaluation.verdicts.assessment import CANNOT_TELL
from cfl.evaluation.verdicts.incumbent import AS_LOGGED, BaselineOptions, Incumbent, find_incumbent
from cfl.evaluation.verdicts.judge import JudgeOptions
from cfl.evaluation.verdicts.no_verdict import CANNOT_JUDGE
from cfl.evaluation.weighting.targets import PolicyTarget
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.outcome import LearnOutcome, learned_from
from cfl.logging.scale import rating_labels
from cfl.logging.schema import SYSTEM, systems_in
from cfl.logging.store import only_rated
from cfl.policies.calls import counts_calls
from cfl.policies.loading import open_policy
from cfl.policies.policy import Policy
from cfl.records import Location
from cfl.reports.after_evaluation import after_served_test, after_verdict, to_learn_from
from cfl.reports.commands.evaluate import EvaluateResult
from cfl.reports.commands.learn import LearnResult
from cfl.reports.commands.report import ReportResult
from cfl.reports.first_screen import Advice, advice_on_engines, advice_on_model, cost_of_model
from cfl.reports.log_page import GENERATOR_TAG, Answer, OverTime, PageContent, log_page
from cfl.reports.sections import paragraph
from cfl.rewards.base import RewardModel
from cfl.rewards.registry import judging_reward_model
from cfl.settings.judging import ReportSettings
from cfl.storage.folder import Folder, display_name


@checks_arguments
@counts_calls
def report(settings: ReportSettings) -> ReportResult:
    """Write one page about some logs, and about what a policy would change."""
    folder, name = _place_for(settings.out)
    study = Study(RatedLogs(settings.logs, settings.where), settings.fill(StudyOptions))
    logs = study.logs
    if settings.policy is None and settings.baseline is not None:
        raise CflError("--baseline is what --policy is compared with. Give both.")
    if settings.policy is not None and is_review(logs.newest):
        raise CflError(f"{logs.newest} is a review, which knows its two systems. Use cfl evaluate.")
    ranking, changes = _ranking(study, settings.margin), None
    model = judging_reward_model(settings.dm, logs, settings.device, settings.seed)
    if settings.policy is None:
        answer = _answer_without_policy(study, ranking)
    else:
        target, incumbent = _target_and_incumbent(study, settings)
        changes = changed_outputs(target, incumbent.target, logs, settings.seed)
        cost = _cost(study, target.policy, incumbent, changes)
        answer = _answer_on_policy(study, target, incumbent, model, settings, cost)
    over_time = _over_time(study)
    content = PageContent(
        title=f"Report on {', '.join(map(str, logs))}{logs.where_text}",
        rows=logs.rows,
        is_implied=logs.implying_kind is not None,
        scale=logs.scale,
        labels={} if logs.implying_kind else rating_labels(logs.newest_rated.manifest),
        overview=overview_of(study),
        answer=answer,
        ranking=ranking,
        recurring=recurring_corrections(study.opened_logs),
        time_column=study.columns.time,
        over_time=over_time,
        groups=means_by_column(study, besides=study.clock.column if over_time else None),
        calibration=calibration_points(logs.newest_rated, model) if model else (),
        worst=worst_rated(logs),
        corrected=most_corrected(logs),
        changes=changes,
    )
    folder.write(name, log_page(content))
    return ReportResult(
        out=without_secrets(os.fspath(settings.out)),
        rows=logs.rows,
        rated=logs.rated,
        verdict=answer.verdict,
        conclusion=f"{content.headline}.",
        next_command=answer.next_command,
    )


def _place_for(page: Location) -> tuple[Folder, str]:
    parent, name = os.path.split(page)
    folder = Folder(parent or ".")
    if not name or folder.fs.isdir(f"{folder.path}/{name}"):
        raise CflError(f"{page} is a folder. Name the page itself, such as report.html.")
    if folder.has(name):
        with folder.open(name) as stream:
            if GENERATOR_TAG not in stream.read(1000):
                raise CflError(f"{page} exists, and is no report of cfl's. Choose another --out.")
    return folder, name


def _target_and_incumbent(study: Study, settings: ReportSettings) -> tuple[PolicyTarget, Incumbent]:
    policy = open_policy(settings.policy, settings.device, settings.decoding)
    options = BaselineOptions(settings.device, settings.decoding, policy, seed=settings.seed)
    return PolicyTarget(policy), find_incumbent(study, settings.baseline, options)


def _answer_without_policy(study: Study, ranking: Evaluation | None) -> Answer:
    logs, split = study.logs, study.logs.newest.manifest.split
    if split is None:
        advice = advice_on_engines(ranking, _engine_in_production(study)) if ranking else None
        return Answer(None, advice, [], to_learn_from(logs))
    cost = "Each request went to one of the two. The log has no prices."
    if refusal := _cannot_judge(logs, cost):
        return refusal
    evaluation = evaluate_served_test(study, JudgeOptions())
    advice = advice_on_model(evaluation, split.policy, cost)
    next_command = after_served_test(evaluation, logs.newest)
    return Answer(evaluation.verdict, advice, _sections(evaluation), next_command)


def _engine_in_production(study: Study) -> str | None:
    if study.logs.newest.is_routed:
        return study.present_engines[0]
    return study.availability.favourite if study.availability else None


def _cost(study: Study, policy: Policy, incumbent: Incumbent, changes: Changes) -> str:
    today = study.availability.latest_shares if study.availability else {}
    if incumbent.engine:
        today = {incumbent.engine: 1.0}
    return cost_of_model(policy, engine_costs(study) if today else {}, today, changes.shares)


def _answer_on_policy(
    study: Study,
    target: PolicyTarget,
    incumbent: Incumbent,
    model: RewardModel | None,
    settings: ReportSettings,
    cost: str,
) -> Answer:
    logs, name = study.logs, display_name(settings.policy, "The model")
    if refusal := _cannot_judge(logs, cost):
        return refusal
    if learned := _outcome_of_learn(logs, incumbent, settings):
        origin = paragraph(
            "Every rated row has trained the model, so this verdict is that of learn."
        )
        evidence = LearnResult(**vars(replace(learned, out=name, next_command=""))).sections()
        advice = advice_on_model(learned, name, cost)
        return Answer(learned.verdict, advice, [origin, *evidence], learned.next_command)
    check_logs_are_alike(logs)
    evaluation = evaluate_target(study, target, incumbent, model, JudgeOptions())
    next_command = after_verdict(
        evaluation, study.opened_logs, settings.policy, baseline=settings.baseline, target=target
    )
    advice = advice_on_model(evaluation, name, cost)
    return Answer(evaluation.verdict, advice, _sections(evaluation), next_command)


def _can_judge(logs: RatedLogs) -> bool:
    return logs.implying_kind is None or logs.implying_kind.can_judge


def _cannot_judge(logs: RatedLogs, cost: str) -> Answer | None:
    if logs.implying_kind is None or _can_judge(logs):
        return None
    reason = f"The {logs.implying_kind.name} {CANNOT_JUDGE}"
    advice = Advice("Nothing new for now.", "The log gives no estimate.", cost, reason)
    return Answer(CANNOT_TELL, advice, [], "")


def _outcome_of_learn(
    logs: RatedLogs, incumbent: Incumbent, settings: ReportSettings
) -> LearnOutcome | None:
    """Where every row trained the model, `learn` has the only verdict, if it asked the same."""
    if not isinstance(settings.policy, str | os.PathLike):
        return None
    overrides = {"cluster": settings.cluster, "sequential": settings.sequential}
    learned = learned_from(Folder(settings.policy), logs, overrides)
    is_same = learned and learned.baseline in (incumbent.name, _default_for_memory(incumbent))
    return learned if is_same else None


def _default_for_memory(incumbent: Incumbent) -> str | None:
    return None if incumbent.is_named_by_user else AS_LOGGED


def _ranking(study: Study, margin: float | None) -> Evaluation | None:
    rated = {
        name
        for table in study.logs.tables([SYSTEM, "reward"])
        for name in systems_in(only_rated(table))
    }
    if len(rated) < 2 or not (study.logs.systems and _can_judge(study.logs)):
        return None
    return evaluate_engines(study, None, JudgeOptions(), margin)


def _over_time(study: Study) -> OverTime | None:
    periods = find_periods(study)
    if periods is None:
        return None
    shares = shares_over_time(study, periods) if study.availability else None
    return OverTime(periods.unit, means_over_time(study, periods), shares)


def _sections(evaluation: Evaluation) -> list[str]:
    """As `evaluate` prints them, but without a next command."""
    return EvaluateResult(**vars(evaluation)).sections()
