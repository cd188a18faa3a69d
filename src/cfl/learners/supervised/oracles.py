"""What references are worth: a network by likelihood, and a reranker by its true rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from cfl.errors import CflError
from cfl.estimators.table import ESTIMATORS
from cfl.evaluation.held_out import held_out_lines
from cfl.features.space import Features
from cfl.feedback.simulated_log import record
from cfl.learners.offline.batches import Preparer, reranker_batching
from cfl.learners.offline.dataset import Dataset, own_rows
from cfl.learners.offline.learner import OfflineLearner
from cfl.learners.offline.safeguards import Safeguards, make_plan
from cfl.learners.offline.selection import HeldOutValidator
from cfl.learners.recipes import TrainingOptions, recipe_for
from cfl.learners.supervised.likelihood import LikelihoodLearner
from cfl.learners.supervised.mert import mert
from cfl.learners.target_tokens import encode_pairs
from cfl.learners.training import Training
from cfl.logging.store import BLOCK_ROWS
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.policies.variants import gibbs_of
from cfl.records import Input, Reference
from cfl.rewards.base import GivenReward
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.protocol import Reward
from cfl.runtime.progress import chunks

MAX_HELD_OUT = 1000


@dataclass(frozen=True)
class Trace:
    step: int
    """The one that was kept."""
    metrics: Sequence[dict[str, Any]]
    skipped: dict[str, int] = field(default_factory=dict)


def maximise_likelihood(
    policy: NeuralDecoder,
    inputs: Sequence[Input],
    references: Sequence[str],
    user: TrainingOptions,
    training: Training,
) -> Trace:
    pairs, skipped = encode_pairs(policy, inputs, references)
    validator = training.bleu_validator(Policy(policy))
    held = held_out_lines(inputs, 0 if validator else min(MAX_HELD_OUT, len(inputs) // 10))
    taught, held_out = (
        [pair for pair, is_held in zip(pairs, held, strict=True) if pair and is_held == side]
        for side in (False, True)
    )
    if not taught:
        raise CflError(
            "Every pair is empty, too long or outside the vocabulary. "
            "Check the files, or raise --max-length."
        )
    learner = LikelihoodLearner(policy, user.tokens_a_pass(policy))
    recipe = recipe_for("supervised", policy, user)
    if held_out:
        validator = learner.validator(held_out)
    schedule = recipe.schedule(len(taught), user)
    history = learner.run(taught, recipe, schedule, validator, training.checkpoints)
    return Trace(history.best_step, history.metrics, skipped)


def maximise_expected_reward(
    policy: Policy,
    inputs: Sequence[Input],
    truth: Reward,
    user: TrainingOptions,
    training: Training,
) -> Trace:
    """The direct method, given every candidate's true reward in place of a prediction."""
    prepare = Preparer(policy, GivenReward(truth).predict, reranker_batching(user))
    blocks = (record(policy, some, [""] * len(some), truth) for some in chunks(inputs, BLOCK_ROWS))
    data, direct = Dataset(policy, map(prepare, own_rows(blocks))), ESTIMATORS["dm"]
    plan = make_plan(direct, data, user, Safeguards())
    learner = OfflineLearner(data, plan, training.checkpoints)
    outcome = learner.select(
        training.bleu_validator(policy) or HeldOutValidator(policy.trainable, data.held_out, direct)
    )
    learner.refit(outcome)
    return Trace(outcome.history.best_step, outcome.metrics)


@torch.no_grad()
def minimise_error_rate(
    policy: Policy,
    inputs: Sequence[Input],
    references: Sequence[Reference],
    metric: CorpusMetric,
    seed: int,
) -> Trace:
    lists = Features(inputs)
    ranker = gibbs_of(policy)
    encoded = ranker.encode(lists)
    statistics = metric.statistics(
        [candidate.text for candidate in lists.candidates], [references[row] for row in lists.row]
    )
    base, dense = ranker.encoded_logits(encoded)[0].cpu().numpy(), encoded["dense"].double().numpy()
    weights, scores = mert(base, dense, statistics, lists.row, seed)
    ranker.dense_weights += torch.tensor(weights, dtype=torch.float32, device=policy.device)
    metrics = [{"step": step, "training_bleu": bleu} for step, bleu in enumerate(scores)]
    return Trace(len(scores) - 1, metrics)
