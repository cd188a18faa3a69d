"""`cfl learn`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from itertools import islice
from typing import cast

import numpy as np
from numpy.typing import NDArray

from cfl.estimators.degeneracy import degeneracy
from cfl.estimators.table import estimator_for
from cfl.features.space import Features
from cfl.learners.batches import Cutting, Dataset
from cfl.learners.offline import OfflineLearner
from cfl.learners.recipes import GIBBS, Overrides, make_plan
from cfl.learners.selection import HeldOutJudge
from cfl.logging.store import open_rated_logs
from cfl.pipelines.fit_dm import fit_reward_model, job_on_logs
from cfl.pipelines.fitting import start_training
from cfl.pipelines.opening import CALIBRATION_INPUTS, as_gibbs, open_policy
from cfl.pipelines.settings import FitDmSettings, LearnSettings
from cfl.rewards.model import load_reward_model
from cfl.support.errors import CflError, warn
from cfl.support.text import Location


@dataclass(frozen=True)
class LearnResult:
    out: str
    family: str
    estimator: str
    rows: int
    held_out_rows: int
    step: int
    """The step that was kept; 0 means the logging policy."""
    kl: float
    held_out_gain: float | None
    """In the selection objective, which on a deterministic log is only a heuristic."""
    valid_bleu: float | None
    improved: bool | None
    """Whether some step beat the logging policy; None where nothing was there to judge by."""
    degeneracy: str | None


def learn(settings: LearnSettings) -> LearnResult:
    """Optimise a counterfactual objective on logs, and save the policy."""
    if settings.published and (settings.kl is not None or settings.clip is not None):
        raise CflError("The published objectives have no --kl and no --clip. Leave one side out.")
    logs = open_rated_logs(cast(Sequence[Location], settings.logs))
    stochastic = all(log.is_stochastic for log in logs)
    estimator = estimator_for(settings.estimator, stochastic)
    job = job_on_logs("learn", settings.as_json(), logs)
    with start_training(settings.out, job, settings) as training:
        head = (item for rows in logs[0].rated_rows() for item in rows.inputs)
        start = open_policy(str(logs[0]), settings)
        policy, sample = as_gibbs(start, list(islice(head, CALIBRATION_INPUTS)), None)
        policy.start_learning(sample)
        judge = training.validation_judge(policy, settings.tokenize)
        if settings.dm is None:
            defaults = FitDmSettings(logs=settings.logs, out=settings.out, seed=settings.seed)
            reward_model = fit_reward_model(logs, defaults)[0]
        else:
            reward_model = load_reward_model(settings.dm)

        def predict(features: Features) -> NDArray[np.float64]:
            return np.stack([reward_model.predict(features, blind) for blind in (False, True)], 1)

        data = Dataset(policy, predict, Cutting(), settings.seed)
        for log in logs:
            data.add(log.rated_rows())
        overrides = Overrides(**{f.name: getattr(settings, f.name) for f in fields(Overrides)})
        plan = make_plan(GIBBS, estimator, data, overrides)
        validates = judge is not None
        if judge is None and not settings.published:
            robust = estimator_for(None, stochastic).without_reweighting()
            judge = HeldOutJudge(policy, data.held_out, robust)
        learner = OfflineLearner(data, plan, training.checkpoints)
        outcome = learner.select(judge)
        learner.refit(outcome)
        result = LearnResult(
            str(training.folder),
            policy.family,
            estimator.name,
            data.rows,
            data.held_out.rows if plan.holds_out else 0,
            outcome.history.best_step,
            outcome.objective.kl,
            outcome.chosen.get("held_out_gain"),
            outcome.chosen["score"] if validates else None,
            None if judge is None else outcome.history.best_step > 0,
            degeneracy(*learner.attachment()),
        )
        training.finish(policy, outcome.metrics, {"result": asdict(result)})
    if result.degeneracy:
        warn(f"{estimator.name}: {result.degeneracy}")
    if result.improved is False:
        warn(
            f"{estimator.name}: No step beat the logging policy on held-out data, "
            "so the saved model is that policy."
        )
    return result
