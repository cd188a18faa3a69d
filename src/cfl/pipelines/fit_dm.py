"""`cfl fit-dm`."""

from itertools import product

import numpy as np

from cfl.checks import checks_arguments
from cfl.evaluation.agreement import agreement
from cfl.evaluation.seen_rows import rows_of
from cfl.evaluation.signals import rating_counts
from cfl.evaluation.within_source import accuracy_within_sources
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.store import Log
from cfl.policies.saved_models import note_saved
from cfl.reports.advice import arguments_for, to_learn
from cfl.reports.commands.fit_dm import FitDmResult
from cfl.rewards.base import Accuracy, FitOptions, RewardModel
from cfl.rewards.registry import fit_reward_model, save_reward_model
from cfl.settings.learning import FitDmSettings
from cfl.storage.jobs import claim_output, finished_result


@checks_arguments
def fit_dm(settings: FitDmSettings) -> FitDmResult:
    """Fit the reward model on logs, and save it."""
    logs = RatedLogs(settings.logs, settings.where)
    other = logs.open_other(settings.test) if settings.test else None
    test = other.newest if other else None
    for log, column in product([*logs, *filter(None, [test])], settings.features):
        log.kind_of(column)
    job = settings.job("fit-dm", logs.fingerprint, test.fingerprint if test else None)
    if done := finished_result(settings.out, job, FitDmResult):
        return done
    with claim_output(settings.out, job) as claim:
        kind, fit = fit_reward_model(logs, settings.pick(FitOptions))
        tested = _accuracy(fit.model, test) if test else None
        save_reward_model(claim.folder, kind, fit, job, rows_of(logs))
        note_saved(claim.folder)
        result = FitDmResult(
            str(claim.folder),
            logs.rated,
            fit.out_of_fold,
            dict(fit.importances),
            tested,
            logs.scale,
            to_learn(arguments_for(logs), logs.newest.can_start_learning, "--dm", settings.out),
            accuracy_within_sources(fit.model, other or logs),
            None if settings.encoder is None else str(settings.encoder),
            list(
                filter(
                    None,
                    (
                        agreement(screened, fit.model)
                        for screened in (other or logs).screened_feedback
                    ),
                )
            ),
            [*rating_counts(logs, True), *(screened.counts for screened in logs.screened_feedback)],
        )
        claim.finish(result)
    return result


def _accuracy(model: RewardModel, log: Log) -> Accuracy:
    pairs = [(model.of_logged(rows), rows.rewards) for rows in log.rated_rows()]
    return Accuracy.of(*map(np.concatenate, zip(*pairs, strict=True)))
