"""`cfl fit-dm`."""

import numpy as np

from cfl.checks import checks_arguments
from cfl.evaluation.output_dependence.by_kind import rating_counts
from cfl.evaluation.reward_checks.agreement import agreement
from cfl.evaluation.reward_checks.within_source import accuracy_within_sources
from cfl.evaluation.splits.seen_rows import training_hashes
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.store import Log
from cfl.policies.saved_models import note_saved
from cfl.reports.advice import learn_command, log_arguments
from cfl.reports.commands.fit_dm import FitDmResult
from cfl.rewards.base import Accuracy, FitOptions, RewardModel
from cfl.rewards.registry import fit_reward_model, save_reward_model
from cfl.settings.learning import FitDmSettings
from cfl.storage.jobs import finished_result, lock_output


@checks_arguments
def fit_dm(settings: FitDmSettings) -> FitDmResult:
    """Fit the reward model on logs, and save it."""
    logs = RatedLogs(settings.logs, settings.where)
    test_logs = logs.open_other(settings.test) if settings.test else None
    for column in settings.features:
        # This raises if a log lacks the column.
        logs.is_numeric(column)
        if test_logs:
            test_logs.is_numeric(column)
    test_fingerprint = test_logs.newest.fingerprint if test_logs else None
    job = settings.job("fit-dm", logs.fingerprint, test_fingerprint)
    if done := finished_result(settings.out, job, FitDmResult):
        return done
    with lock_output(settings.out, job) as output:
        kind, fit = fit_reward_model(logs, settings.fill(FitOptions))
        test = _accuracy(fit.model, test_logs.newest) if test_logs else None
        save_reward_model(output.folder, kind, fit, job, training_hashes(logs))
        note_saved(output.folder)
        measured_on = test_logs or logs
        agreements = [agreement(screened, fit.model) for screened in measured_on.screened_feedback]
        other_counts = [screened.counts for screened in logs.screened_feedback]
        can_learn = logs.newest.has_alternatives
        result = FitDmResult(
            out=str(output.folder),
            rated=logs.rated,
            out_of_fold=fit.out_of_fold,
            importances=dict(fit.importances),
            test=test,
            scale=logs.scale,
            next_command=learn_command(log_arguments(logs), can_learn, "--dm", settings.out),
            within_source=accuracy_within_sources(fit.model, measured_on),
            encoder=None if settings.encoder is None else str(settings.encoder),
            agreements=list(filter(None, agreements)),
            feedback=[*rating_counts(logs, True), *other_counts],
        )
        output.finish(result)
    return result


def _accuracy(model: RewardModel, log: Log) -> Accuracy:
    predictions, rewards = [], []
    for rows in log.rated_rows():
        predictions.append(model.predict_logged(rows))
        rewards.append(rows.rewards)
    return Accuracy.measure(np.concatenate(predictions), np.concatenate(rewards))
