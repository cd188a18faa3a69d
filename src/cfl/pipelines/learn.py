"""`cfl learn`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.estimators.names import DETERMINISTIC_TWIN
from cfl.estimators.table import estimator_for
from cfl.evaluation.incumbent import BaselineOptions, Incumbent, find_incumbent
from cfl.evaluation.judge import Judge
from cfl.evaluation.seen_rows import SeenRows, share_in
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.verdict import BETTER
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.anchor import anchor_sources, fingerprint_of
from cfl.learners.engines.choice import EngineChoice
from cfl.learners.engines.learner import EngineLearner
from cfl.learners.offline.descent import GradientLearner, Setup
from cfl.learners.offline.planning import LearnOptions, family_for
from cfl.learners.offline.safeguards import Safeguards
from cfl.learners.outcome import REGRESSION
from cfl.learners.recipes import TrainingOptions
from cfl.learners.sequence import Learner, learn_and_judge
from cfl.learners.training import RunOptions, Training, start_training
from cfl.policies.loading import open_policy
from cfl.policies.policy import Policy
from cfl.records import Input
from cfl.reports.advice import arguments_for, command, to_add_ratings, to_review, to_ship
from cfl.reports.commands.learn import LearnResult
from cfl.rewards.base import FitOptions, RewardModel
from cfl.rewards.registry import fit_reward_model, open_reward_model
from cfl.runtime import ranks
from cfl.runtime.workers import Workers
from cfl.settings.learning import LearnSettings
from cfl.storage.jobs import finished_result

STEP_OPTIONS = (
    *("estimator", "family", "published", "kl", "clip", "refit", "direct", "direct_candidates"),
    *("steps", "epochs", "learning_rate", "batch_size", "lora_rank", "valid_reference"),
    "anchor",
)
# A choice among engines is fitted anew if the logs hold this share of what it learned from.
MOST_ROWS = 0.5


@checks_arguments
def learn(settings: LearnSettings) -> LearnResult:
    """Learn a better policy from logs, and save it."""
    logs, run_options = RatedLogs(settings.logs, settings.where), settings.pick(RunOptions)
    _check_choices(logs, settings)
    start = _open_start(logs, settings)
    study = Study(logs, settings.pick(StudyOptions))
    opening = BaselineOptions(
        settings.device,
        settings.decoding,
        start,
        _is_judged_by_samples(start, logs, settings),
        settings.seed,
    )
    incumbent = find_incumbent(study, settings.baseline, opening)
    given = None if settings.dm is None else open_reward_model(settings.dm, settings.device)
    inputs = logs.fingerprint, start.fingerprint(), given.fingerprint() if given else None
    anchored = anchor_sources(settings.anchor, start)
    job = settings.job("learn", *inputs, run_options.fingerprint(), *fingerprint_of(anchored))
    if done := finished_result(settings.out, job, LearnResult):
        return done
    with start_training(run_options, job) as training:
        seen = SeenRows.of(start.trained_on | incumbent.trained_on, logs)
        learner, judge = _learner_and_judge(
            logs, study, start, incumbent, seen, given, anchored, training, settings
        )
        policy, outcome, metrics = learn_and_judge(learner, judge, incumbent)
        result = LearnResult(**vars(outcome))
        following = _next_command(result, policy, logs, settings)
        result = replace(result, out=str(training.folder), next_command=following)
        if logs.systems and policy.needs_lists and (asked := settings.given(*STEP_OPTIONS)):
            result = replace(result, fit_chosen_by=asked[0])
        training.finish(policy, metrics, result)
    if result.start and result.start.warning:
        warn(result.start.warning)
    if result.degeneracy:
        warn(f"{result.estimator}: {result.degeneracy}")
    if result.why_unchanged:
        warn(f"{result.estimator}: {result.reason}")
    return result


def _open_start(logs: RatedLogs, settings: LearnSettings) -> Policy:
    is_known = logs.newest.manifest.policy or not logs.newest.can_start_learning
    named = settings.policy or (logs.newest.folder.url if is_known else None)
    start = open_policy(named, settings.device, settings.decoding)
    start.decoder.cache_lists()
    return start


def _is_judged_by_samples(start: Policy, logs: RatedLogs, settings: LearnSettings) -> bool:
    by_token = all(log.is_sampled_from_network for log in logs)
    return by_token and family_for(start, logs, settings.pick(TrainingOptions)) != "gibbs"


def _learner_and_judge(
    logs: RatedLogs,
    study: Study,
    start: Policy,
    incumbent: Incumbent,
    seen: SeenRows,
    given: RewardModel | None,
    anchored: Sequence[Input],
    training: Training,
    settings: LearnSettings,
) -> tuple[Learner, Judge]:
    is_learned = bool(start.trained_on or start.engines)
    chooses = bool(logs.systems) and (start.needs_lists or start.router is not None)
    choice = partial(EngineChoice, study, incumbent, seen, start.device, settings.seed)
    if chooses and _fits_by_regression(study, start, is_learned, settings):
        model = _fitted(logs, settings) if settings.encoder else given
        learner = EngineLearner(choice(), model, start if is_learned else None)
        return learner, Judge.of(study, model, seen).of_engines()
    if start.router:
        raise CflError(
            f"{logs.newest} does not name its engines, which a router needs. Import the rows into "
            "a new log, with --system."
        )

    def open_start() -> Policy:
        return choice().restarted() if chooses and not is_learned else _open_start(logs, settings)

    def reward_model_of(part: RatedLogs) -> RewardModel:
        # A stored model may have been fitted on the very rows that are to judge.
        is_stored = isinstance(settings.dm, str | os.PathLike | RewardModel)
        return given if given and not is_stored else _fitted(part, settings)

    options = LearnOptions(
        settings.pick(TrainingOptions),
        settings.pick(Safeguards),
        settings.estimator,
        settings.direct,
        settings.direct_candidates,
        bool(settings.valid_reference),
    )
    setup = Setup(
        study,
        options,
        training,
        settings.pick(Workers),
        anchored,
        seen,
        open_start,
        reward_model_of,
        samples=_is_judged_by_samples(start, logs, settings),
        start_is_given=settings.policy is not None,
        cache=settings.cache,
    )
    model = given or _fitted(logs, settings)
    first = open_start() if chooses and not is_learned else start
    return GradientLearner(setup, logs, first, model), Judge.of(study, model, seen)


def _fits_by_regression(
    study: Study, start: Policy, is_learned: bool, settings: LearnSettings
) -> bool:
    """Gradient steps can go on from a model whose own rows are gone, and need no exploration."""
    if not study.logs.has_candidates or start.router or study.availability is None:
        return True
    if settings.given(*STEP_OPTIONS) or not study.availability.explores:
        return False
    if not is_learned or settings.where:
        return True
    return share_in(study.logs, start.trained_on) >= MOST_ROWS


def _check_choices(logs: RatedLogs, settings: LearnSettings) -> None:
    for checked_as_made in (TrainingOptions, Safeguards):
        settings.pick(checked_as_made)
    exploring = [str(log) for log in logs if log.is_stochastic]
    if (
        exploring
        and not logs.are_stochastic
        and (twin := DETERMINISTIC_TWIN.get(settings.estimator or ""))
    ):
        raise CflError(
            f"{settings.estimator} needs stochastic logs, and some of these are deterministic. "
            f"Use --estimator {twin}, or give only {', '.join(exploring)}."
        )
    estimator_for(settings.estimator, logs.are_stochastic)
    if settings.dm is not None and settings.encoder:
        raise CflError("--encoder is for the reward model that learn fits. Leave out --dm, or it.")
    if settings.published and logs.screened_feedback:
        warn(
            "The published objectives take ratings alone. Other feedback only informs the "
            "reward model."
        )
    routes = logs.systems and not logs.has_candidates and settings.policy is None
    if routes and (given := settings.given(*STEP_OPTIONS, "dm", "encoder")):
        raise CflError(
            f"This log teaches a router, to which {given[0]} does not apply. "
            "Leave it out, or name a model to improve with --policy."
        )


def _fitted(logs: RatedLogs, settings: LearnSettings) -> RewardModel:
    return ranks.from_first(lambda: fit_reward_model(logs, settings.pick(FitOptions))[1].model)


def _next_command(
    result: LearnResult, policy: Policy, logs: RatedLogs, settings: LearnSettings
) -> str:
    newest, engines = logs.newest, policy.engines or logs.systems
    if result.verdict == BETTER:
        return to_ship(settings.out, policy.needs_lists, engines)
    if result.fit == REGRESSION:
        return command("evaluate", *arguments_for(logs), "--systems")
    if result.why_unchanged:
        return to_add_ratings(str(newest))
    baseline = str(newest) if newest.manifest.policy else None
    return to_review(settings.out, baseline, policy.needs_lists, engines=engines)
