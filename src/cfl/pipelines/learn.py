"""`cfl learn`."""

from collections.abc import Sequence
from dataclasses import replace

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.estimators.degeneracy import degeneracy
from cfl.estimators.names import DETERMINISTIC_TWIN
from cfl.estimators.table import estimator_for
from cfl.evaluation.after_learning import ERROR_RATE, edits_on_held_out, verdict_on_held_out
from cfl.evaluation.seen_rows import SeenRows, rows_of
from cfl.evaluation.signals import Signals, ratings_tally
from cfl.evaluation.sums import Evidence, RowChoice
from cfl.evaluation.verdict import (
    BETTER,
    WORSE,
    Assessment,
    no_estimate,
)
from cfl.learners.anchor import Anchor, anchor_sources, fingerprint_of
from cfl.learners.engines.learner import EngineLearner
from cfl.learners.engines.wording import preferences
from cfl.learners.offline.dataset import prepare_logs
from cfl.learners.offline.learner import OfflineLearner
from cfl.learners.offline.lessons.syllabus import Syllabus
from cfl.learners.offline.likeness import measure_likeness
from cfl.learners.offline.running_on import watch_for_running_on
from cfl.learners.offline.safeguards import Safeguards
from cfl.learners.offline.setting_up import Wishes, first_rows, learning_policy, plan_for
from cfl.learners.outcome import RATED_WORSE, RUNS_ON, LearnResult, concluded, no_dependence
from cfl.learners.recipes import Overrides
from cfl.learners.training import Training, Venue, start_training
from cfl.logging.rated_logs import RatedLogs
from cfl.logging.store import Log
from cfl.policies.base import Policy
from cfl.policies.loading import open_policy
from cfl.records import Input
from cfl.reports.advice import command, to_add_ratings, to_review, to_ship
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


@checks_arguments
def learn(settings: LearnSettings) -> LearnResult:
    """Learn a better policy from logs, and save it."""
    logs, venue = RatedLogs(settings.logs), settings.pick(Venue)
    _check_choices(logs, settings)
    is_known = logs.newest.manifest.policy or not logs.newest.can_start_learning
    named = settings.policy or (str(logs.newest) if is_known else None)
    start = open_policy(named, settings.device, settings.decoding)
    start.decoder.keep_lists()
    given = None if settings.dm is None else open_reward_model(settings.dm, settings.device)
    inputs = logs.fingerprint, start.fingerprint(), given.fingerprint() if given else None
    anchored = anchor_sources(settings.anchor, start)
    job = settings.job("learn", *inputs, venue.fingerprint(), *fingerprint_of(anchored))
    if done := finished_result(settings.out, job, LearnResult):
        return done
    with start_training(venue, job) as training:
        engines = None
        if logs.systems and start.needs_lists and not start.trained_on:
            engines = EngineLearner(logs, start.device, settings.seed)
            start = engines.policy
        is_closed = not (logs.has_candidates and settings.given(*STEP_OPTIONS))
        if engines and is_closed and (engines.usage.explores or not logs.has_candidates):
            model = _fitted(logs, settings) if settings.encoder else given
            result = _choose(engines, model, training, settings)
        else:
            model = given or _fitted(logs, settings)
            result = _descend(logs, start, model, anchored, training, settings)
    if result.start and result.start.warning:
        warn(result.start.warning)
    if result.degeneracy:
        warn(f"{result.estimator}: {result.degeneracy}")
    if result.why_unchanged:
        warn(f"{result.estimator}: {result.reason}")
    return result


def _check_choices(logs: RatedLogs, settings: LearnSettings) -> None:
    for checked_as_made in (Overrides, Safeguards):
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
    if settings.published and logs.surveys:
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


def _choose(
    learner: EngineLearner, model: RewardModel | None, training: Training, settings: LearnSettings
) -> LearnResult:
    """Fit a choice among engines in closed form."""
    logs, policy, favourite = learner.logs, learner.policy, learner.usage.favourite
    learner.gather(model)
    p_value, held_out_rows = learner.dependence(), int(learner.held_out.sum())
    evidence = Evidence(logs, model, RowChoice(has_raters=logs.have_raters, held_out_only=True))
    verdict = verdict_on_held_out(
        policy, evidence, held_out_rows, settings.seed, favourite is not None
    )
    learner.fit(with_held_out=False)
    judged, why = verdict(1), None
    if judged.verdict == WORSE:
        why = RATED_WORSE
    elif p_value >= ERROR_RATE:
        why = no_dependence(logs, p_value)
        judged = no_estimate(f"{why}.")
    improved = why is None
    if why and (favourite or judged.verdict == WORSE):
        learner.restart()
        said = (
            [f"It keeps to {favourite}."]
            if favourite
            else preferences(learner.space, learner.prior.effects)
        )
    else:
        # Choosing at random is no policy to keep, so the ratings count as far as they go.
        why, said = None, preferences(learner.space, learner.fit(with_held_out=True))
        policy.trained_on = rows_of(logs)
    if not logs.are_stochastic:
        warn(
            "The log has no propensities, so learning takes it that engines were chosen without "
            "regard to the request. If they were chosen at random, import it with --propensity."
        )
    following = to_ship(settings.out, policy.needs_lists, logs.systems)
    if why or judged.verdict != BETTER:
        following = command("evaluate", *map(str, logs), "--systems")
    conclusion = concluded(logs, judged, why)
    result = LearnResult(
        out=str(training.folder),
        family=policy.family,
        estimator="engines" if logs.has_candidates else "router",
        rows=len(learner.held_out),
        held_out_rows=held_out_rows,
        step=int(why is None),
        kl=0.0,
        held_out_gain=conclusion["difference"] and conclusion["difference"].value,
        valid_bleu=None,
        improved=improved,
        degeneracy=None,
        drift=None,
        **conclusion,
        dependence_p_value=p_value,
        next_command=following,
        preferences=said,
        feedback=[*ratings_tally(logs, True), *learner.tallies],
    )
    training.finish(policy, [], result)
    return result


def _descend(
    logs: RatedLogs,
    start: Policy,
    model: RewardModel,
    anchored: Sequence[Input],
    training: Training,
    settings: LearnSettings,
) -> LearnResult:
    """Optimise a counterfactual objective, and a term for each other kind of feedback."""
    if not start.decoder.writes_text:
        raise CflError("A router is learned anew from all its logs. Leave out --policy.")
    head = first_rows(start, logs, settings.pick(Overrides))
    wishes = Wishes(
        settings.pick(Overrides),
        settings.pick(Safeguards),
        settings.estimator,
        settings.direct,
        settings.direct_candidates,
        bool(settings.valid_reference),
    )
    policy, batching, tutor, drift = learning_policy(start, logs, head, wishes)
    by_bleu, seen = training.bleu_validator(policy), SeenRows.of(start.trained_on, logs)
    likeness = (
        None if settings.policy is None else measure_likeness(policy, head, model, logs.scale)
    )
    data = prepare_logs(logs, policy, model, batching, settings.pick(Workers), settings.cache, seen)
    p_value = data.dependence() if batching.share == 1 else 1.0
    signals = Signals.of(logs, model, p_value, settings.seed)
    syllabus = None
    if signals.surveys and not settings.published:
        syllabus = Syllabus(tutor, signals.surveys, seen, data.reward_deviation)
    plan, by_feedback = plan_for(logs, head, data, model, syllabus, signals.in_ratings, wishes)
    validator, held_out_rows = (
        by_bleu or by_feedback,
        round(data.held_out.rows / batching.share) * plan.holds_out,
    )
    trains = bool(signals) or settings.published
    anchor = Anchor(policy, anchored, settings.seed) if anchored and trains else None
    learner, judged, edits = OfflineLearner(data, plan, training.checkpoints, anchor), None, None
    if trains:
        choice = RowChoice(has_raters=logs.have_raters, held_out_only=True, seen=seen)
        evidence = Evidence(logs, model, choice)
        verdict = verdict_on_held_out(policy, evidence, held_out_rows, settings.seed)
        editing = edits_on_held_out(policy, logs, seen) if plan.holds_out else lambda: None
        runs_on = watch_for_running_on(policy, head.inputs, model) if by_feedback else None
        outcome = learner.select(validator)
        judged = verdict(1 if by_bleu else outcome.validations)
        origin = "logging" if settings.policy is None else "starting"
        why = (
            None
            if outcome.history.best_step
            else f"No step beat the {origin} policy on held-out data"
        )
        if why is None and (judged.verdict == WORSE or (runs_on and runs_on())):
            why = RATED_WORSE if judged.verdict == WORSE else RUNS_ON
            outcome = replace(learner.stay(validator), metrics=outcome.metrics)
    else:
        why, outcome = no_dependence(logs, signals.p_value), learner.stay(validator)
    following = to_add_ratings(str(logs.newest))
    if judged and why is None:
        edits, following = editing(), _next_command(judged, policy, logs.newest, settings)
        learner.refit(outcome)
        policy.trained_on = start.trained_on | rows_of(logs)
    result = LearnResult(
        out=str(training.folder),
        family=policy.family,
        estimator=plan.objectives[0].estimator.name,
        rows=logs.rated,
        held_out_rows=held_out_rows,
        step=outcome.history.best_step,
        kl=outcome.objective.kl,
        held_out_gain=outcome.chosen.get("held_out_gain"),
        valid_bleu=outcome.chosen["score"] if by_bleu else None,
        improved=None if validator is None else why is None and bool(signals),
        degeneracy=degeneracy(*learner.logged_mass()),
        drift=drift,
        **concluded(logs, judged, why),
        dependence_p_value=signals.p_value,
        start=likeness,
        next_command=following,
        feedback=[
            *ratings_tally(logs, signals.in_ratings or settings.published),
            *(course.tally for course in (syllabus.courses if syllabus else ())),
            *signals.unused,
        ],
        edits=edits,
        anchor=anchor.outcome() if anchor else None,
    )
    training.finish(policy, outcome.metrics, result)
    return result


def _next_command(judged: Assessment, policy: Policy, newest: Log, settings: LearnSettings) -> str:
    is_production = settings.policy is None
    if judged.verdict == BETTER and is_production:
        return to_ship(settings.out, policy.needs_lists, newest.manifest.systems)
    baseline = str(newest) if newest.manifest.policy else None
    return to_review(settings.out, baseline, policy.needs_lists, engines=newest.manifest.systems)
