"""`cfl learn`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.estimators.formula import estimator_for
from cfl.estimators.names import DETERMINISTIC_TWIN
from cfl.evaluation.splits.seen_rows import SeenRows, share_of_training_rows
from cfl.evaluation.study.study import Study, StudyOptions
from cfl.evaluation.verdicts.assessment import BETTER, no_estimate
from cfl.evaluation.verdicts.incumbent import AS_LOGGED, BaselineOptions, Incumbent, find_incumbent
from cfl.evaluation.verdicts.judge import Judge, Judgement
from cfl.evaluation.weighting.targets import PolicyTarget
from cfl.feedback.logged_lists import expect_rated_rows, offers_a_choice
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.remembered import corrections_in
from cfl.feedback.screened import ScreenedFeedback
from cfl.learners.anchor import anchor_fingerprint, anchor_sources
from cfl.learners.engines.choice import EngineChoice
from cfl.learners.engines.learner import EngineLearner
from cfl.learners.memory.learner import FittedMemory, MemoryOptions, fit_memory, put_in_front
from cfl.learners.memory_outcome import with_memory, without_a_choice
from cfl.learners.offline.learner import GradientSetup, prepare_gradient_learner
from cfl.learners.offline.learning_policy import is_judged_by_samples
from cfl.learners.offline.plan import OfflineOptions
from cfl.learners.outcome import MEMORY
from cfl.learners.sequence import Decision, Learner, accept_or_keep, judge_against_incumbent
from cfl.learners.training import RunOptions, Training, start_training
from cfl.logging.glossary_files import add_glossary
from cfl.policies.calls import counts_calls
from cfl.policies.decoder import decoder_description
from cfl.policies.gibbs import GibbsRanker
from cfl.policies.loading import open_policy
from cfl.policies.policy import Policy
from cfl.policies.remembering import memory_of
from cfl.policies.routed.policy import RoutedPolicy
from cfl.policies.stages import Stage
from cfl.records import Input
from cfl.reports.advice import (
    add_ratings_command,
    review_command,
    translate_command,
)
from cfl.reports.commands.learn import LearnResult
from cfl.reports.glossary_file import GLOSSARY_FILE, glossary_csv
from cfl.rewards.base import FitOptions, RewardModel
from cfl.rewards.registry import fit_reward_model, open_reward_model
from cfl.runtime import ranks
from cfl.runtime.workers import Workers
from cfl.settings.learning import LearnSettings
from cfl.storage.folder import Folder
from cfl.storage.jobs import Job, finished_result

# Any of these asks for gradient steps, where a log of engines would have a regression.
GRADIENT_OPTIONS = (
    "estimator", "family", "published", "kl", "clip", "refit", "direct_candidates",
    "steps", "epochs", "learning_rate", "batch_size", "lora_rank", "valid_reference", "anchor",
)  # fmt: skip
# A choice among engines is fitted anew if the logs contain this share of what it learned from.
MIN_SHARE_TO_FIT_ANEW = 0.5


@checks_arguments
@counts_calls
def learn(settings: LearnSettings) -> LearnResult:
    """Learn a better policy from logs, and save it."""
    logs = RatedLogs(settings.logs, settings.where)
    _check_options(logs, settings)
    start = _open_start(logs, settings)
    study = Study(logs, settings.fill(StudyOptions))
    incumbent = find_incumbent(study, settings.baseline, _baseline_options(start, logs, settings))

    given_model = None if settings.dm is None else open_reward_model(settings.dm, settings.device)
    anchor_inputs = anchor_sources(settings.anchor, start)
    task = _Task(settings, study, start, incumbent, given_model, anchor_inputs)
    job = _job(task)
    if finished := finished_result(settings.out, job, LearnResult):
        return finished

    has_choice = _has_a_choice_to_learn(task)
    if has_choice:
        expect_rated_rows(start, logs)
    with start_training(settings.fill(RunOptions), job) as training:
        stages, memory = start.stages, _fit_memory(task)
        policy, metrics, result = _learn_choice(task, training) if has_choice else _keep(task)
        result = _add_memory(task, policy, stages, memory, result)
        if memory and memory.recurring_edits and ranks.rank() == 0:
            training.folder.write(GLOSSARY_FILE, glossary_csv(memory.recurring_edits))
        training.finish(policy, metrics, result)
    _warn_about(result)
    return result


@dataclass(frozen=True)
class _Task:
    """The settings, and what they name, opened."""

    settings: LearnSettings
    study: Study
    start: Policy
    incumbent: Incumbent
    given_model: RewardModel | None
    anchor_inputs: Sequence[Input]


class _Learned(NamedTuple):
    policy: Policy
    metrics: Sequence[Mapping[str, Any]]
    result: LearnResult


def _learn_choice(task: _Task, training: Training) -> _Learned:
    """Learn which output to write or to choose."""
    # Each learner screens the feedback: only what depends on the output may teach.
    learner, judge = _learner_and_judge(task, training)
    evidence = learner.fit()
    judgement = judge_against_incumbent(learner, judge, task.incumbent)
    logs = task.study.opened_logs
    decision = accept_or_keep(learner, evidence, judgement.whole, task.incumbent, logs)
    if decision.why_unchanged:
        _ask_as_today(decision.policy, task)
    result = _result(task, judgement, decision, out=str(training.folder))
    policy = decision.policy
    if isinstance(task.start, RoutedPolicy):
        policy = RoutedPolicy.with_engines(policy, task.start.decoder)
    return _Learned(policy, decision.details.metrics, result)


def _keep(task: _Task) -> _Learned:
    """One output a request leaves nothing to choose, so only a memory can do better."""
    outcome = without_a_choice(task.study, task.incumbent.name, str(Folder(task.settings.out)))
    if task.start.scorer is None:
        task.start.ranker = GibbsRanker(device=task.start.device)
    return _Learned(task.start, (), LearnResult(**vars(outcome)))


def _corrections(logs: RatedLogs, settings: LearnSettings) -> ScreenedFeedback | None:
    """Those that a memory is to learn from."""
    if settings.published or not settings.memory:
        return None
    return corrections_in(logs.screened_feedback)


def _has_a_choice_to_learn(task: _Task) -> bool:
    logs, settings = task.study.opened_logs, task.settings
    corrections = _corrections(logs, settings)
    has_one_output = task.start.needs_lists or isinstance(task.start, RoutedPolicy)
    if not (has_one_output and corrections) or any(map(offers_a_choice, logs)):
        return True
    if not corrections.counts.used:
        raise CflError(
            f"All the corrections of {logs.newest} look like junk, and its ratings need a model to "
            "improve. Check the columns that were imported, or give --policy NAME."
        )
    if flags := settings.changed_flags(*GRADIENT_OPTIONS, "dm", "encoder"):
        raise CflError(
            f"This log teaches a memory, to which {flags[0]} does not apply. Leave it out, or name "
            "a model to improve with --policy."
        )
    if task.incumbent.is_named_by_user and not isinstance(task.incumbent.target, PolicyTarget):
        raise CflError("A memory is compared with the log, or with a saved model as --baseline.")
    return False


def _fit_memory(task: _Task) -> FittedMemory | None:
    settings, logs, start = task.settings, task.study.opened_logs, task.start
    is_router = len(logs.systems) > 1 and start.needs_lists and not logs.has_candidates
    if settings.published or not settings.memory or not start.writes_texts or is_router:
        return None
    return fit_memory(task.study, start, task.incumbent, settings.fill(MemoryOptions))


def _add_memory(
    task: _Task,
    policy: Policy,
    stages: Sequence[Stage],
    memory: FittedMemory | None,
    result: LearnResult,
) -> LearnResult:
    """Put the new memory, or else the start's, in front of the learned policy."""
    settings, logs = task.settings, task.study.opened_logs
    if memory is None:
        put_in_front(policy, stages, memory_of(stages) if settings.memory else None)
        return result
    put_in_front(policy, stages, memory.stage)
    is_logged = settings.policy is None or task.start.needs_lists
    is_named = task.incumbent.is_named_by_user and isinstance(task.incumbent.target, PolicyTarget)
    baseline = task.incumbent.name if is_named else AS_LOGGED
    result = with_memory(result, memory.summary, is_logged, baseline)
    if result.family != MEMORY or result.why_unchanged:
        return result
    engines = policy.engines or logs.systems
    if result.fit == MEMORY:
        engines = engines or ["engine"]
    return replace(
        result, next_command=translate_command(settings.out, policy.needs_lists, engines)
    )


def _check_options(logs: RatedLogs, settings: LearnSettings) -> None:
    settings.fill(OfflineOptions)  # It refuses options that contradict each other.
    stochastic_logs = [str(log) for log in logs if log.is_stochastic]
    if stochastic_logs and not logs.are_stochastic and settings.estimator in DETERMINISTIC_TWIN:
        raise CflError(
            f"{settings.estimator} needs stochastic logs, and some of these are deterministic. "
            f"Use --estimator {DETERMINISTIC_TWIN[settings.estimator]}, or give only "
            f"{', '.join(stochastic_logs)}."
        )
    estimator_for(settings.estimator, logs.are_stochastic)
    if settings.dm is not None and settings.encoder:
        raise CflError("--encoder is for the reward model that learn fits. Leave out --dm, or it.")
    if settings.published and logs.screened_feedback:
        warn(
            "The published objectives take ratings alone. Other feedback only informs the "
            "reward model."
        )
    teaches_router = logs.systems and not logs.has_candidates and settings.policy is None
    flags = settings.changed_flags(*GRADIENT_OPTIONS, "dm", "encoder")
    if teaches_router and flags:
        raise CflError(
            f"This log teaches a router, to which {flags[0]} does not apply. "
            "Leave it out, or name a model to improve with --policy."
        )


def _open_start(logs: RatedLogs, settings: LearnSettings) -> Policy:
    """Open --policy, or else the policy that wrote the newest log."""
    name, newest = settings.policy, logs.newest
    needs_policy = not (newest.has_alternatives or _corrections(logs, settings))
    if not name and (newest.manifest.policy or needs_policy):
        name = newest.folder.url
    start = open_policy(name, settings.device, settings.decoding)
    add_glossary(start, settings.glossary, settings.decoding)
    start.only_prompts = True
    start.decoder.cache_lists()
    return start


def _baseline_options(start: Policy, logs: RatedLogs, settings: LearnSettings) -> BaselineOptions:
    samples = is_judged_by_samples(start, logs, settings.fill(OfflineOptions))
    return BaselineOptions(
        settings.device, settings.decoding, start, samples, settings.seed, only_prompts=True
    )


def _job(task: _Task) -> Job:
    return task.settings.job(
        "learn",
        task.study.logs.fingerprint,
        task.start.fingerprint(),
        task.given_model.fingerprint() if task.given_model else None,
        task.settings.fill(RunOptions).fingerprint(),
        *anchor_fingerprint(task.anchor_inputs),
    )


def _learner_and_judge(task: _Task, training: Training) -> tuple[Learner, Judge]:
    """Choose between a regression on the log's engines and gradient steps."""
    settings, study, logs, start = task.settings, task.study, task.study.logs, task.start
    seen = SeenRows.in_logs(start.trained_on | task.incumbent.trained_on, logs)
    new_choice = partial(EngineChoice, study, task.incumbent, seen, start.device, settings.seed)
    chooses_engine = bool(logs.systems) and (start.needs_lists or start.router is not None)
    if chooses_engine and _fits_by_regression(task):
        model = _fit_reward_model(logs, settings) if settings.encoder else task.given_model
        learner = EngineLearner(new_choice(), model, start if _has_learned(start) else None)
        return learner, Judge.for_study(study, model, seen).for_engines()
    if start.router:
        raise CflError(
            f"{logs.newest} does not name its engines, which a router needs. Import the rows into "
            "a new log, with --system."
        )

    starts_as_incumbent = chooses_engine and not _has_learned(start)

    def open_start() -> Policy:
        return new_choice().as_incumbent() if starts_as_incumbent else _open_start(logs, settings)

    setup = GradientSetup(
        study=study,
        options=settings.fill(OfflineOptions),
        training=training,
        workers=settings.fill(Workers),
        anchor_inputs=task.anchor_inputs,
        seen=seen,
        open_start=open_start,
        reward_model_for=partial(_reward_model_for_part, task),
        judges_samples=is_judged_by_samples(start, logs, settings.fill(OfflineOptions)),
        start_is_given=settings.policy is not None,
        cache=settings.cache,
    )
    model = task.given_model or _fit_reward_model(logs, settings)
    if starts_as_incumbent:
        start = open_start()
    return prepare_gradient_learner(setup, logs, start, model), Judge.for_study(study, model, seen)


def _ask_as_today(unchanged: Policy, task: _Task) -> None:
    """A server's further samples were only for learning, and would go on costing money."""
    if not unchanged.decoder.samples_lists:
        return
    running = task.study.logs.newest.manifest.policy
    if task.start.was_saved and task.settings.policy:
        running = open_policy(task.settings.policy, task.settings.device, {}).describe()
    decoder = decoder_description(running)
    is_same = decoder.get("family") == unchanged.decoder.family
    unchanged.decoder.configure({"candidates": decoder["decoding"]["candidates"] if is_same else 1})


def _has_learned(policy: Policy) -> bool:
    return bool(policy.trained_on or policy.engines)


def _fits_by_regression(task: _Task) -> bool:
    """Gradient steps can go on from a model whose own rows are gone, and need no exploration."""
    study, start = task.study, task.start
    if not study.logs.has_candidates or start.router or study.availability is None:
        return True
    if task.settings.changed_flags(*GRADIENT_OPTIONS) or not study.availability.explores:
        return False
    if not _has_learned(start) or task.settings.where:
        return True
    return share_of_training_rows(study.logs, start.trained_on) >= MIN_SHARE_TO_FIT_ANEW


def _fit_reward_model(logs: RatedLogs, settings: LearnSettings) -> RewardModel:
    return ranks.from_first(lambda: fit_reward_model(logs, settings.fill(FitOptions))[1].model)


def _reward_model_for_part(task: _Task, part: RatedLogs) -> RewardModel:
    """A stored model may have been fitted on the very rows that are to judge, so it is not used."""
    is_stored = isinstance(task.settings.dm, str | os.PathLike | RewardModel)
    if task.given_model and not is_stored:
        return task.given_model
    return _fit_reward_model(part, task.settings)


def _result(task: _Task, judgement: Judgement, decision: Decision, out: str) -> LearnResult:
    logs, policy, details = task.study.logs, decision.policy, decision.details
    assessment, best_engine = (
        judgement.whole,
        judgement.for_target_calling(policy.engines).best_engine,
    )
    if decision.why_unchanged:
        reason = f"{decision.why_unchanged}, so the saved model is the starting policy."
        assessment, best_engine = no_estimate(reason), None
    flags = (
        task.settings.changed_flags(*GRADIENT_OPTIONS)
        if logs.systems and policy.needs_lists
        else []
    )
    return LearnResult(
        **vars(details.summary),
        out=out,
        fit_chosen_by=flags[0] if flags else None,
        family=policy.family,
        rows=logs.rated,
        held_out_rows=judgement.whole.rows or details.validation_rows,
        improved=decision.is_accepted if details.is_checked else None,
        verdict=assessment.verdict,
        reason=assessment.reason,
        why_unchanged=decision.why_unchanged,
        dependence_p_value=decision.evidence.p_value,
        baseline=task.incumbent.name,
        difference=assessment.difference,
        ratings_needed=assessment.ratings_needed,
        best_engine=best_engine,
        engines=list(policy.engines),
        engines_left_out=sorted(set(logs.systems) - set(policy.engines or logs.systems)),
        assumed=task.study.assumed(details.compared_within),
        scale=logs.scale,
        stand_in=logs.implying_kind.name if logs.implying_kind else None,
        next_command=_next_command(task, decision, assessment.verdict),
    )


def _next_command(task: _Task, decision: Decision, verdict: str) -> str:
    logs, policy, out = task.study.logs, decision.policy, task.settings.out
    engines = policy.engines or logs.systems
    if verdict == BETTER:
        return translate_command(out, policy.needs_lists, engines)
    if decision.why_unchanged or policy.router:
        # A server gets its ratings by itself.
        is_served = logs.newest.manifest.written_by == "serve"
        return "" if is_served else add_ratings_command(str(logs.newest))
    baseline = str(logs.newest) if logs.newest.manifest.policy else None
    return review_command(out, baseline, policy.needs_lists, engines=engines)


def _warn_about(result: LearnResult) -> None:
    if result.start and result.start.warning:
        warn(result.start.warning)
    if result.degeneracy:
        warn(f"{result.estimator}: {result.degeneracy}")
    if result.why_unchanged:
        warn(f"{result.estimator}: {result.reason}")
