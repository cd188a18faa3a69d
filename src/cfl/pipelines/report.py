"""`cfl report`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from cfl.checks import checks_arguments
from cfl.errors import CflError, without_secrets
from cfl.evaluation.calibration import calibration_of
from cfl.evaluation.cases import changes_by, most_corrected, worst_rated
from cfl.evaluation.doubts import CANNOT_JUDGE
from cfl.evaluation.incumbent import BaselineOptions, Incumbent, find_incumbent
from cfl.evaluation.overview import by_column, over_time
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.sums import JudgedRows, RowChoice
from cfl.evaluation.verdict import CANNOT_TELL
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.outcome import learned_from
from cfl.pipelines.evaluate import evaluate
from cfl.policies.loading import open_policy
from cfl.policies.policy import Policy
from cfl.records import Location
from cfl.reports.advice import arguments_for, to_learn, what_next
from cfl.reports.commands.learn import LearnResult
from cfl.reports.commands.report import ReportResult
from cfl.reports.layout import paragraph
from cfl.reports.log_page import HEADLINES, SIGNATURE, PageContent, log_page
from cfl.rewards.base import RewardModel
from cfl.rewards.registry import default_reward_model, open_reward_model
from cfl.settings.judging import EvaluateSettings, ReportSettings
from cfl.settings.shared import Decodes
from cfl.storage.folder import Folder, name_of


@dataclass(frozen=True)
class _Answer:
    verdict: str | None
    sections: Sequence[str]
    """The conclusion, and then its evidence."""
    next_command: str


@checks_arguments
def report(settings: ReportSettings) -> ReportResult:
    """Write one page about some logs, and about what a policy would change."""
    folder, name = _place_for(settings.out)
    study = Study(RatedLogs(settings.logs, settings.where), settings.pick(StudyOptions))
    logs = study.logs
    policy, incumbent = _sides(study, settings)
    if settings.dm is None:
        model = default_reward_model(logs, settings.seed)
    else:
        model = open_reward_model(settings.dm, settings.device)
    answer = _answer(study, policy, incumbent, model, settings)
    ranking: Sequence[str] = ()
    if len(logs.systems) > 1 and (logs.stand_in is None or logs.stand_in.can_judge):
        engines = replace(_evaluation(settings), systems=True)
        ranking = replace(evaluate(engines), next_command="").sections()
    evidence = JudgedRows(logs, None, RowChoice.of(study))
    trend, rated = over_time(evidence), "have feedback" if logs.stand_in else "are rated"
    found = PageContent(
        f"Report on {', '.join(map(str, logs))}{logs.restriction}",
        f"{logs.rows:,} rows, of which {logs.rated:,} {rated} ({logs.scale}).",
        logs.scale,
        answer.verdict,
        [answer.sections[0], *what_next(answer.next_command)],
        answer.sections[1:],
        ranking,
        trend,
        by_column(evidence, trend.column if trend else None),
        calibration_of(logs.newest_rated, model) if model else (),
        worst_rated(logs),
        most_corrected(logs),
        changes_by(policy, incumbent.target, logs, settings.seed) if policy and incumbent else None,
    )
    folder.write(name, log_page(found))
    conclusion = f"{HEADLINES[answer.verdict]}."
    return ReportResult(
        without_secrets(os.fspath(settings.out)),
        logs.rows,
        logs.rated,
        answer.verdict,
        conclusion,
        answer.next_command,
    )


def _place_for(page: Location) -> tuple[Folder, str]:
    parent, name = os.path.split(page)
    folder = Folder(parent or ".")
    if not name or folder.fs.isdir(f"{folder.path}/{name}"):
        raise CflError(f"{page} is a folder. Name the page itself, such as report.html.")
    if folder.has(name):
        with folder.open(name) as stream:
            if SIGNATURE not in stream.read(1000):
                raise CflError(f"{page} exists, and is no report of cfl's. Choose another --out.")
    return folder, name


def _sides(study: Study, settings: ReportSettings) -> tuple[Policy | None, Incumbent | None]:
    if settings.policy is None:
        if settings.baseline is not None:
            raise CflError("--baseline is what --policy is compared with. Give both.")
        return None, None
    policy = open_policy(settings.policy, settings.device, settings.decoding)
    opening = BaselineOptions(settings.device, settings.decoding, policy, seed=settings.seed)
    return policy, find_incumbent(study, settings.baseline, opening)


def _evaluation(settings: ReportSettings) -> EvaluateSettings:
    return EvaluateSettings(
        logs=settings.logs,
        where=settings.where,
        cluster=settings.cluster,
        sequential=settings.sequential,
        seed=settings.seed,
    )


def _answer(
    study: Study,
    policy: Policy | None,
    incumbent: Incumbent | None,
    model: RewardModel | None,
    settings: ReportSettings,
) -> _Answer:
    logs = study.logs
    learning = to_learn(arguments_for(logs), logs.newest.can_start_learning)
    if policy is None and logs.newest.manifest.split is None:
        ability = (
            "This log explores, so it can teach a model and also judge it."
            if logs.are_stochastic
            else "This log never explores, so it can teach a model, but not prove it better."
        )
        return _Answer(None, [paragraph(ability, "To have one judged, add --policy.")], learning)
    if logs.stand_in and not logs.stand_in.can_judge:
        return _Answer(CANNOT_TELL, [paragraph(f"The {logs.stand_in.name} {CANNOT_JUDGE}")], "")
    if incumbent and (learned := _as_learned(logs, incumbent, settings)):
        return learned
    wanted = _evaluation(settings)
    if policy is not None:
        decoding = {item.name: getattr(settings, item.name) for item in fields(Decodes)}
        wanted = replace(wanted, policy=settings.policy, baseline=settings.baseline, **decoding)
        wanted = replace(wanted, mode="deterministic", dm=model)
    judged = evaluate(wanted)
    sections = replace(judged, next_command="").sections()
    return _Answer(judged.verdict, sections, judged.next_command)


def _as_learned(logs: RatedLogs, incumbent: Incumbent, settings: ReportSettings) -> _Answer | None:
    """Where every row trained the model, `learn` has the only verdict, if it asked the same."""
    if not isinstance(settings.policy, str | os.PathLike):
        return None
    overrides = {"cluster": settings.cluster, "sequential": settings.sequential}
    learned = learned_from(Folder(settings.policy), logs, overrides)
    if learned is None or learned.baseline != incumbent.name:
        return None
    origin = paragraph("Every rated row has trained the model, so this verdict is that of learn.")
    first, *others = replace(
        LearnResult(**vars(learned)), out=name_of(settings.policy, "the model"), next_command=""
    ).sections()
    return _Answer(learned.verdict, [first, origin, *others], learned.next_command)
