"""What references are worth: a network by likelihood, and a reranker by its true rewards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import torch

from cfl.errors import CflError
from cfl.estimators.formula import ESTIMATORS
from cfl.evaluation.splits.held_out import held_out_lines
from cfl.features.space import Features
from cfl.feedback.simulated_log import record
from cfl.learners.offline.batches import Preparer, reranker_batching
from cfl.learners.offline.dataset import Dataset, rank_rows
from cfl.learners.offline.descent import Descent
from cfl.learners.offline.plan import OfflineOptions, make_plan
from cfl.learners.offline.selection import HeldOutValidator
from cfl.learners.recipes import TrainingOptions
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
from cfl.rewards.references import reference_texts
from cfl.runtime.progress import chunks

MAX_HELD_OUT = 1000


@dataclass(frozen=True)
class SupervisedFit:
    """How a policy was fitted to references."""

    objective: str
    step: int
    """The step that was selected."""
    metrics: Sequence[dict[str, Any]]
    skipped: Counter[str] = field(default_factory=Counter)
    """The pairs that a network cannot learn, by their cause."""


def maximise_likelihood(
    decoder: NeuralDecoder,
    inputs: Sequence[Input],
    references: Sequence[Reference],
    options: TrainingOptions,
    training: Training,
) -> SupervisedFit:
    """Train a network on each reference of each input.

    Without a validation set, the likelihood of some held-out pairs selects the step.
    """
    sources, targets = [], []
    for item, reference in zip(inputs, references, strict=True):
        for text in reference_texts(reference):
            sources.append(item)
            targets.append(text)
    pairs, skipped = encode_pairs(decoder, sources, targets)
    validator = training.bleu_validator(Policy(decoder))
    held_out = held_out_lines(sources, 0 if validator else min(MAX_HELD_OUT, len(sources) // 10))
    training_pairs = [pair for pair in compress(pairs, ~held_out) if pair]
    held_out_pairs = [pair for pair in compress(pairs, held_out) if pair]
    if not training_pairs:
        raise CflError(
            "Every pair is empty, too long or outside the vocabulary. "
            "Check the files, or raise --max-length."
        )
    learner = LikelihoodLearner(decoder, options)
    if held_out_pairs:
        validator = learner.validator(held_out_pairs)
    history = learner.run(training_pairs, validator, training.checkpoints)
    return SupervisedFit("likelihood", history.best_step, history.metrics, skipped)


def maximise_expected_reward(
    policy: Policy,
    inputs: Sequence[Input],
    true_reward: Reward,
    options: TrainingOptions,
    training: Training,
) -> SupervisedFit:
    """Train a reranker by the direct method, with true rewards in place of predicted ones."""
    prepare = Preparer(policy, GivenReward(true_reward).predict, reranker_batching(options))
    blocks = (
        record(policy, block, [""] * len(block), true_reward)
        for block in chunks(inputs, BLOCK_ROWS)
    )
    data = Dataset(policy, map(prepare, rank_rows(blocks)))
    by_bleu, offline = training.bleu_validator(policy), OfflineOptions(**vars(options))
    plan = make_plan(ESTIMATORS["dm"], data, offline, has_references=by_bleu is not None)
    validator = by_bleu or HeldOutValidator(data, ESTIMATORS["dm"])
    descent = Descent(data, plan, training.checkpoints)
    selection = descent.select(validator)
    if plan.refits and selection.step:
        descent.refit(selection)
    return SupervisedFit("expected-reward", selection.step, descent.metrics)


@torch.no_grad()
def minimise_error_rate(
    policy: Policy,
    inputs: Sequence[Input],
    references: Sequence[Reference],
    bleu: CorpusMetric,
    seed: int,
) -> SupervisedFit:
    """Fit a reranker's dense weights to corpus BLEU, by MERT (Och 2003)."""
    lists, ranker = Features(inputs), gibbs_of(policy)
    encoded = ranker.encode(lists)
    texts = [candidate.text for candidate in lists.candidates]
    statistics = bleu.statistics(texts, [references[row] for row in lists.row])
    logits, _ = ranker.encoded_logits(encoded)
    features = encoded["dense"].double().numpy()
    weights, scores = mert(logits.cpu().numpy(), features, statistics, lists.row, seed)
    ranker.dense_weights += torch.tensor(weights, dtype=torch.float32, device=policy.device)
    metrics = [{"step": step, "training_bleu": score} for step, score in enumerate(scores)]
    return SupervisedFit("mert", len(scores) - 1, metrics)
