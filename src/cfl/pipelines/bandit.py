"""`cfl bandit`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import cast

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.evaluation.dependence import ERROR_RATE
from cfl.evaluation.held_out import held_out_lines
from cfl.learners.acceptance import FitEvidence, why_to_keep
from cfl.learners.anchor import Anchor, anchor_sources, fingerprint_of
from cfl.learners.loop import History
from cfl.learners.online.bandit import BanditLearner, FeedbackValidator, held_out_p_value
from cfl.learners.online.budget import RatingBudget, StoredRatings
from cfl.learners.recipes import TrainingOptions, recipe_for
from cfl.learners.starting import (
    default_family,
    learning_network,
    learning_reranker,
    with_known_lists,
)
from cfl.learners.training import RunOptions, start_training
from cfl.logging.corpus import Corpus
from cfl.policies.loading import check_lists_are_used, open_policy
from cfl.policies.policy import Policy
from cfl.records import Input
from cfl.reports.commands.bandit import BanditResult
from cfl.rewards.protocol import Reward
from cfl.rewards.simulated import SimulatedFeedback, Simulation
from cfl.settings.learning import BanditSettings
from cfl.storage.formats import UNKNOWN_CONTENT
from cfl.storage.jobs import finished_result

MAX_HELD_OUT = 500
# Fewer sources than this cannot tell two iterates apart.
MIN_HELD_OUT = 10


@checks_arguments
def bandit(settings: BanditSettings) -> BanditResult:
    """Learn online: show a sample, ask for its rating, and update."""
    if (settings.reference is None) == (settings.feedback is None):
        raise CflError(
            "Give --reference FILE to simulate ratings or, from Python, a feedback function."
        )
    rater, run_options = settings.pick(Simulation).rater(), settings.pick(RunOptions)
    corpus = Corpus(settings.source, settings.reference, settings.nbest)
    start = open_policy(settings.policy, settings.device, settings.decoding)
    check_lists_are_used(start, settings.nbest)
    fingerprints = corpus.fingerprint(), start.fingerprint(), run_options.fingerprint()
    anchored = anchor_sources(settings.anchor, start)
    rated_by = None if rater else UNKNOWN_CONTENT
    job = settings.job("bandit", *fingerprints, rated_by, *fingerprint_of(anchored))
    if done := finished_result(settings.out, job, BanditResult):
        return done
    with start_training(run_options, job) as training:
        inputs, references = corpus.read()
        # Simulated ratings cost nothing and repeat exactly, so only real ones are stored.
        journal = None if rater else StoredRatings(training.claim.work / "ratings")
        feedback = SimulatedFeedback(rater, references) if rater else settings.feedback
        meter = RatingBudget(cast(Reward, feedback), settings.budget, journal)
        policy, listed = _learning_policy(start, inputs, settings)
        validator = by_bleu = training.bleu_validator(policy)
        held = held_out_lines(listed, 0 if by_bleu else _held_out_size(len(listed), settings))
        if held.any():
            validator = FeedbackValidator(policy, list(compress(listed, held)), meter)
        learner = BanditLearner(
            policy,
            settings.objective,
            settings.control,
            meter,
            settings.pick(TrainingOptions),
            settings.samples,
            settings.published,
        )
        if meter.remaining < learner.ratings_a_row + 2 * held.sum() or held.all():
            raise CflError("Nothing is left to learn from. Raise --budget, or lower --held-out.")
        anchor = Anchor(policy, anchored, settings.seed) if anchored else None
        taught = list(compress(listed, ~held))
        history = learner.run(taught, validator, training.checkpoints, anchor)
        found = _findings(learner, history, bool(held.any()), bool(by_bleu), settings)
        if why := why_to_keep(found):
            learner.signal.go_back()
            history.best_step, history.best_score = 0, history.metrics[0].get("score", 0.0)
        totals = meter.totals()
        result = BanditResult(
            str(training.folder),
            policy.family,
            settings.objective,
            settings.control,
            meter.paid,
            round(totals["held_out_ratings"]),
            totals["cumulative_reward"],
            totals["cumulative_reward"] / totals["ratings"],
            history.steps,
            history.best_step,
            history.best_score if validator and not by_bleu else None,
            history.best_score if by_bleu else None,
            anchor.outcome() if anchor else None,
            why,
            found.p_value,
        )
        if journal:
            journal.keep_in(training.folder)
        training.finish(policy, history.metrics, result)
    if why:
        warn(f"{why}, so the saved model is the starting policy.")
    return result


def _findings(
    learner: BanditLearner,
    history: History,
    holds_out: bool,
    has_references: bool,
    settings: BanditSettings,
) -> FitEvidence:
    """Either the ratings that taught or those that were held out may show a signal."""
    p_values = [learner.signal.p_value, *([held_out_p_value(history)] if holds_out else [])]
    p_value = min(len(p_values) * min(p_values), 1.0)
    is_waived = settings.published or settings.held_out == 0 or has_references
    gain = None
    if holds_out or has_references:
        gain = history.best_score - history.metrics[0]["score"]
    return FitEvidence(is_waived or p_value < ERROR_RATE, p_value, gain, "the starting policy")


def _learning_policy(
    start: Policy, inputs: Sequence[Input], settings: BanditSettings
) -> tuple[Policy, Sequence[Input]]:
    user = settings.pick(TrainingOptions)
    if not (inputs := [item for item in inputs if item.text.strip()]):
        raise CflError(f"{settings.source} holds only empty lines.")
    if (family := settings.family or default_family(start)) == "gibbs":
        known = with_known_lists(settings.policy, start, inputs)
        return learning_reranker(start, known, user, settings.alpha)
    policy, network = learning_network(start, family, user)
    if network.decoding.temperature == 1 and settings.temperature is None:
        usual = recipe_for("online", network, user).temperature
        network.decoding = replace(network.decoding, temperature=usual)
    return policy, inputs


def _held_out_size(sources: int, settings: BanditSettings) -> int:
    if settings.held_out is not None:
        return settings.held_out
    size = min(MAX_HELD_OUT, sources // 10, (settings.budget or 20 * MAX_HELD_OUT) // 20)
    return size if size >= MIN_HELD_OUT else 0
