"""`cfl report`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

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
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.summaries.example_outputs import changed_outputs, most_corrected, worst_rated
from cfl.evaluation.summaries.mean_ratings import means_by_column, means_over_time
from cfl.evaluation.verdicts.assessment import CANNOT_TELL
from cfl.evaluation.verdicts.incumbent import AS_LOGGED, BaselineOptions, Incumbent, find_incumbent
from cfl.evaluation.verdicts.judge import JudgeOptions
from cfl.evaluation.verdicts.no_verdict import CANNOT_JUDGE
from cfl.evaluation.weighting.targets import PolicyTarget
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.outcome import learned_from
from cfl.policies.calls import counts_calls
from cfl.policies.loading import open_policy
from cfl.records import Location
from cfl.reports.advice import next_step_sections
from cfl.reports.after_evaluation import after_served_test, after_verdict, to_learn_from
from cfl.reports.commands.evaluate import EvaluateResult
from cfl.reports.commands.learn import LearnResult
from cfl.reports.commands.report import ReportResult
from cfl.reports.log_page import GENERATOR_TAG, HEADLINES, PageContent, log_page
from cfl.reports.sections import paragraph
from cfl.rewards.base import RewardModel
from cfl.rewards.registry import judging_reward_model
from cfl.settings.judging import ReportSettings
from cfl.storage.folder import Folder, display_name


@dataclass(frozen=True)
class _Answer:
    verdict: str | None
    sections: Sequence[str]
    """The conclusion, and then its evidence."""
    next_command: str


@checks_arguments
@counts_calls
def report(settings: ReportSettings) -> ReportResult:
    """Write one page about some logs, and about what a policy would change."""
    folder, name = _place_for(settings.out)
    study = Study(RatedLogs(settings.logs, settings.where), settings.fill(StudyOptions))
    logs = study.logs
    if settings.policy is None:
        if settings.baseline is not None:
            raise CflError("--baseline is what --policy is compared with. Give both.")
        model = judging_reward_model(settings.dm, logs, settings.device, settings.seed)
        answer, changes = _answer_without_policy(study), None
    else:
        target, incumbent = _target_and_incumbent(study, settings)
        model = judging_reward_model(settings.dm, logs, settings.device, settings.seed)
        answer = _answer_on_policy(study, target, incumbent, model, settings)
        changes = changed_outputs(target, incumbent.target, logs, settings.seed)
    trend, rated = means_over_time(study), "have feedback" if logs.implying_kind else "are rated"
    content = PageContent(
        title=f"Report on {', '.join(map(str, logs))}{logs.where_text}",
        summary=f"{logs.rows:,} rows, of which {logs.rated:,} {rated} ({logs.scale}).",
        scale=logs.scale,
        verdict=answer.verdict,
        answer=[answer.sections[0], *next_step_sections(answer.next_command)],
        evidence=answer.sections[1:],
        ranking=_ranking(study, settings.margin),
        trend=trend,
        groups=means_by_column(study, besides=trend.column if trend else None),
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
        conclusion=f"{HEADLINES[answer.verdict]}.",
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


def _answer_without_policy(study: Study) -> _Answer:
    logs = study.logs
    if logs.newest.manifest.split is None:
        ability = "This log never explores, so it can teach a model, but not prove it better."
        if logs.are_stochastic:
            ability = "This log explores, so it can teach a model and also judge it."
        text = paragraph(ability, "To have one judged, add --policy.")
        return _Answer(None, [text], to_learn_from(logs))
    if refusal := _cannot_judge(logs):
        return refusal
    evaluation = evaluate_served_test(study, JudgeOptions())
    next_command = after_served_test(evaluation, logs.newest)
    return _Answer(evaluation.verdict, _sections(evaluation), next_command)


def _answer_on_policy(
    study: Study,
    target: PolicyTarget,
    incumbent: Incumbent,
    model: RewardModel | None,
    settings: ReportSettings,
) -> _Answer:
    logs = study.logs
    if answer := _cannot_judge(logs) or _answer_of_learn(logs, incumbent, settings):
        return answer
    if is_review(logs.newest):
        raise CflError(f"{logs.newest} is a review, which knows its two systems. Use cfl evaluate.")
    check_logs_are_alike(logs)
    evaluation = evaluate_target(study, target, incumbent, model, JudgeOptions())
    next_command = after_verdict(
        evaluation,
        study.opened_logs,
        settings.policy,
        baseline=settings.baseline,
        target=target,
    )
    return _Answer(evaluation.verdict, _sections(evaluation), next_command)


def _cannot_judge(logs: RatedLogs) -> _Answer | None:
    if logs.implying_kind is None or logs.implying_kind.can_judge:
        return None
    return _Answer(CANNOT_TELL, [paragraph(f"The {logs.implying_kind.name} {CANNOT_JUDGE}")], "")


def _answer_of_learn(
    logs: RatedLogs, incumbent: Incumbent, settings: ReportSettings
) -> _Answer | None:
    """Where every row trained the model, `learn` has the only verdict, if it asked the same."""
    if not isinstance(settings.policy, str | os.PathLike):
        return None
    overrides = {"cluster": settings.cluster, "sequential": settings.sequential}
    learned = learned_from(Folder(settings.policy), logs, overrides)
    if learned is None or learned.baseline not in (incumbent.name, _default_for_memory(incumbent)):
        return None
    origin = paragraph("Every rated row has trained the model, so this verdict is that of learn.")
    shown = replace(learned, out=display_name(settings.policy, "the model"), next_command="")
    conclusion, *evidence = LearnResult(**vars(shown)).sections()
    return _Answer(learned.verdict, [conclusion, origin, *evidence], learned.next_command)


def _default_for_memory(incumbent: Incumbent) -> str | None:
    return None if incumbent.is_named_by_user else AS_LOGGED


def _ranking(study: Study, margin: float | None) -> list[str]:
    if len(study.logs.systems) < 2 or _cannot_judge(study.logs):
        return []
    return _sections(evaluate_engines(study, None, JudgeOptions(), margin))


def _sections(evaluation: Evaluation) -> list[str]:
    """As `evaluate` prints them, but without a next command."""
    return EvaluateResult(**vars(evaluation)).sections()
