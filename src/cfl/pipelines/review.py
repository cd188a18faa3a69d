"""`cfl review`."""

from typing import cast

from cfl.checks import checks_arguments
from cfl.evaluation.outputs import outputs_of
from cfl.evaluation.review import plan_review, write_review
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.corpus import Corpus
from cfl.logging.current import open_log
from cfl.records import Location
from cfl.reports.commands.review import ReviewResult
from cfl.reports.escaping import csv_bytes
from cfl.rewards.base import RewardModel
from cfl.rewards.registry import default_reward_model, open_reward_model
from cfl.settings.judging import ReviewSettings
from cfl.storage.formats import digest, is_log
from cfl.storage.jobs import claim_output, finished_result

SHEET = "sheet.csv"


@checks_arguments
def review(settings: ReviewSettings) -> ReviewResult:
    """Write a blind sheet on which people rate two systems where their outputs differ."""
    corpus = Corpus(settings.source, None, settings.nbest, settings.systems)
    sides = settings.policy, settings.baseline
    inputs, _ = corpus.read()
    outputs = outputs_of(sides, corpus, inputs, settings.device, settings.decoding, True)
    model = _reward_model(settings)
    job = settings.job(
        "review", corpus.fingerprint(), digest(outputs), model.fingerprint() if model else None
    )
    if done := finished_result(settings.out, job, ReviewResult):
        return done
    with claim_output(settings.out, job) as claim:
        folder = claim.folder
        plan, rows, writers = plan_review(inputs, outputs, model, settings.rows, settings.seed)
        lines = zip(rows.ids, (item.text for item in rows.inputs), rows.texts, strict=True)
        sheet = [("id", "source", "output", "rating"), *((*line, "") for line in lines)]
        # Excel needs the byte-order mark to read UTF-8.
        folder.write(SHEET, csv_bytes(sheet, "utf-8-sig"))
        write_review(folder, plan, rows, writers, job)
        result = ReviewResult(
            str(folder),
            f"{folder}/{SHEET}",
            plan.lines,
            plan.differing,
            len(plan.pairs),
            bool(model),
        )
        claim.finish(result)
    return result


def _reward_model(settings: ReviewSettings) -> RewardModel | None:
    """The one that was given, or else one fitted on the baseline, if that is a rated log."""
    if settings.dm is not None:
        return open_reward_model(settings.dm, settings.device)
    baseline = cast(Location, settings.baseline)
    is_rated = is_log(baseline) and open_log(baseline).rated
    return default_reward_model(RatedLogs(baseline), settings.seed) if is_rated else None
