"""`cfl bandit`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.evaluation.splits.held_out import held_out_lines
from cfl.learners.acceptance import why_to_keep
from cfl.learners.anchor import Anchor, anchor_fingerprint, anchor_sources
from cfl.learners.loop import History
from cfl.learners.online.bandit import BanditLearner, BanditOptions, RatingValidator
from cfl.learners.online.budget import RatingBudget, StoredRatings
from cfl.learners.recipes import TrainingOptions, recipe_for
from cfl.learners.starting import (
    default_family,
    learning_network,
    learning_reranker,
    with_known_lists,
)
from cfl.learners.training import RunOptions, Training, start_training
from cfl.logging.corpus import Corpus
from cfl.policies.calls import counts_calls
from cfl.policies.loading import open_only_policy
from cfl.policies.policy import Policy
from cfl.records import Input
from cfl.reports.commands.bandit import BanditResult
from cfl.rewards.simulated import SimulatedFeedback, Simulation
from cfl.settings.learning import BanditSettings
from cfl.storage.formats import UNKNOWN_CONTENT
from cfl.storage.jobs import finished_result

MAX_HELD_OUT = 500
# Fewer sources than this cannot tell two iterates apart.
MIN_HELD_OUT = 10


@checks_arguments
@counts_calls
def bandit(settings: BanditSettings) -> BanditResult:
    """Learn online: show a sample, ask for its rating, and update."""
    if (settings.reference is None) == (settings.feedback is None):
        raise CflError(
            "Give --reference FILE to simulate ratings or, from Python, a feedback function."
        )
    rater, run_options = settings.fill(Simulation).rater(), settings.fill(RunOptions)
    corpus = Corpus(settings.source, settings.reference, settings.nbest)
    start = open_only_policy(settings.policy, settings.device, settings.decoding, settings.nbest)
    anchor_inputs = anchor_sources(settings.anchor, start)
    job = settings.job(
        "bandit",
        corpus.fingerprint(),
        start.fingerprint(),
        run_options.fingerprint(),
        None if rater else UNKNOWN_CONTENT,
        *anchor_fingerprint(anchor_inputs),
    )
    if finished := finished_result(settings.out, job, BanditResult):
        return finished

    with start_training(run_options, job) as training:
        inputs, references = corpus.read()
        if rater:
            # Simulated ratings cost nothing and repeat exactly, so they are not stored.
            budget = RatingBudget(SimulatedFeedback(rater, references), settings.budget, None)
        else:
            assert settings.feedback is not None
            stored = StoredRatings(training.output.work / "ratings")
            budget = RatingBudget(settings.feedback, settings.budget, stored)
        policy, inputs = _learning_policy(start, inputs, settings)
        learner, training_inputs = _learner(policy, inputs, budget, training, settings)
        anchor = Anchor(policy, anchor_inputs, settings.seed) if anchor_inputs else None
        history = learner.run(training_inputs, training.checkpoints, anchor)
        evidence = learner.evidence(history)
        why_unchanged = why_to_keep(evidence)
        if why_unchanged:
            learner.go_back()
        result = _result(learner, history, anchor, why_unchanged, evidence.p_value, training)
        if budget.stored:
            budget.stored.export(training.folder)
        training.finish(policy, history.metrics, result)
    if why_unchanged:
        warn(f"{why_unchanged}, so the saved model is the starting policy.")
    return result


def _learning_policy(
    start: Policy, inputs: Sequence[Input], settings: BanditSettings
) -> tuple[Policy, list[Input]]:
    """Give the policy that learns, and the inputs that are not empty, with any lists it needs."""
    options = settings.fill(TrainingOptions)
    inputs = [item for item in inputs if item.text.strip()]
    if not inputs:
        raise CflError(f"{settings.source} holds only empty lines.")
    family = settings.family or default_family(start)
    if family == "gibbs":
        inputs = with_known_lists(settings.policy, start, inputs)
        policy, inputs = learning_reranker(start, inputs, options, settings.alpha)
    else:
        policy, decoder = learning_network(start, family, options)
        if decoder.decoding.temperature == 1 and settings.temperature is None:
            temperature = recipe_for("online", decoder, options).temperature
            decoder.decoding = replace(decoder.decoding, temperature=temperature)
    return policy, list(inputs)


def _learner(
    policy: Policy,
    inputs: Sequence[Input],
    budget: RatingBudget,
    training: Training,
    settings: BanditSettings,
) -> tuple[BanditLearner, list[Input]]:
    """Give the learner, and the inputs that it learns from: those not held out to validate it."""
    validator = training.bleu_validator(policy)
    held_out = held_out_lines(inputs, 0 if validator else _held_out_size(len(inputs), settings))
    if held_out.any():
        validator = RatingValidator(policy, list(compress(inputs, held_out)), budget)
    learner = BanditLearner(policy, budget, validator, settings.fill(BanditOptions))
    if learner.affordable_rows() < 1 or held_out.all():
        raise CflError("Nothing is left to learn from. Raise --budget, or lower --held-out.")
    return learner, list(compress(inputs, ~held_out))


def _held_out_size(sources: int, settings: BanditSettings) -> int:
    if settings.held_out is not None:
        return settings.held_out
    size = min(MAX_HELD_OUT, sources // 10)
    if settings.budget:
        size = min(size, settings.budget // 20)
    return size if size >= MIN_HELD_OUT else 0


def _result(
    learner: BanditLearner,
    history: History,
    anchor: Anchor | None,
    why_unchanged: str | None,
    p_value: float,
    training: Training,
) -> BanditResult:
    totals = learner.budget.totals()
    step = 0 if why_unchanged else history.best_step
    score = history.metrics[step].get("score")
    return BanditResult(
        out=str(training.folder),
        family=learner.policy.family,
        objective=learner.options.objective,
        control=learner.options.control,
        ratings=learner.budget.paid,
        held_out_ratings=round(totals["held_out_ratings"]),
        cumulative_reward=totals["cumulative_reward"],
        mean_reward=totals["cumulative_reward"] / totals["ratings"],
        steps=history.steps,
        step=step,
        held_out_gain=score if learner.paid_validator else None,
        valid_bleu=None if learner.paid_validator else score,
        anchor=anchor.result() if anchor else None,
        why_unchanged=why_unchanged,
        dependence_p_value=p_value,
    )
