"""`cfl review`."""

from typing import cast

from cfl.checks import checks_arguments
from cfl.evaluation.side_by_side.outputs import open_if_imported, outputs_of_systems
from cfl.evaluation.side_by_side.review import plan_review, write_review
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.corpus import Corpus
from cfl.logging.current import open_log
from cfl.logging.schema import Rows
from cfl.logging.store import Log
from cfl.policies.calls import counts_calls
from cfl.policies.protocols import PolicyLike
from cfl.records import Location
from cfl.reports.commands.review import ReviewResult
from cfl.reports.escaping import csv_bytes
from cfl.rewards.base import RewardModel
from cfl.rewards.registry import default_reward_model, open_reward_model
from cfl.settings.judging import ReviewSettings
from cfl.storage.formats import digest, is_log
from cfl.storage.jobs import finished_result, lock_output

SHEET = "sheet.csv"


@checks_arguments
@counts_calls
def review(settings: ReviewSettings) -> ReviewResult:
    """Write a blind sheet on which people rate two systems where their outputs differ."""
    corpus = Corpus(settings.source, None, settings.nbest, settings.systems)
    inputs, _ = corpus.read()
    baseline = open_if_imported(settings.baseline)
    outputs = outputs_of_systems(
        [settings.policy, baseline],
        corpus,
        inputs,
        settings.device,
        settings.decoding,
        second_is_baseline=True,
    )
    model = _reward_model(baseline, settings)
    job = settings.job(
        "review", corpus.fingerprint(), digest(outputs), model.fingerprint() if model else None
    )
    if done := finished_result(settings.out, job, ReviewResult):
        return done
    with lock_output(settings.out, job) as output:
        folder = output.folder
        plan, rows, writers = plan_review(inputs, outputs, model, settings.rows, settings.seed)
        folder.write(SHEET, _sheet(rows))
        write_review(folder, plan, rows, writers, job)
        result = ReviewResult(
            out=str(folder),
            sheet=f"{folder}/{SHEET}",
            lines=plan.lines,
            differing=plan.differing,
            sources=len(plan.pairs),
            uses_reward_model=bool(model),
        )
        output.finish(result)
    return result


def _sheet(rows: Rows) -> bytes:
    lines = [("id", "source", "output", "rating")]
    for row_id, item, output in zip(rows.ids, rows.inputs, rows.texts, strict=True):
        lines.append((row_id, item.text, output, ""))
    # Excel needs the byte-order mark to read UTF-8.
    return csv_bytes(lines, "utf-8-sig")


def _reward_model(baseline: PolicyLike | Log, settings: ReviewSettings) -> RewardModel | None:
    """The one that was given, or else one fitted on the baseline, if that is a rated log."""
    if settings.dm is not None:
        return open_reward_model(settings.dm, settings.device)
    log = open_log(cast(Location, baseline)) if is_log(baseline) else baseline
    if not (isinstance(log, Log) and log.rated):
        return None
    return default_reward_model(RatedLogs(log), settings.seed)
