"""`cfl train`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cfl.estimators.table import ESTIMATORS
from cfl.features.space import Features
from cfl.learners.batches import Cutting, Dataset
from cfl.learners.mert import mert
from cfl.learners.offline import OfflineLearner
from cfl.learners.recipes import GIBBS, Overrides, make_plan
from cfl.learners.selection import HeldOutJudge
from cfl.logging.record import record
from cfl.logging.store import BLOCK_ROWS
from cfl.pipelines.corpus import Corpus
from cfl.pipelines.fitting import Training, start_training
from cfl.pipelines.opening import (
    CALIBRATION_INPUTS,
    as_gibbs,
    check_lists_are_used,
    open_policy,
    reuse_logged_lists,
)
from cfl.pipelines.settings import TrainSettings
from cfl.policies.gibbs import GibbsPolicy
from cfl.rewards.corpus import CorpusMetric
from cfl.rewards.simulated import SentenceMetric, SimulatedFeedback
from cfl.support.errors import CflError
from cfl.support.progress import chunks
from cfl.support.records import Input

Trace = tuple[int, Sequence[dict[str, Any]]]
"""The step that was kept, and the metrics of every step."""


@dataclass(frozen=True)
class TrainResult:
    out: str
    family: str
    objective: str
    rows: int
    step: int
    valid_bleu: float | None


def train(settings: TrainSettings) -> TrainResult:
    """Train a policy on references, and save it."""
    if settings.reference is None:
        raise CflError("Training needs --reference FILE. To learn from feedback, use cfl learn.")
    corpus = Corpus(settings.source, settings.reference, settings.nbest)
    job = {"command": "train", **settings.as_json(), "sha256": corpus.fingerprint()}
    objective = settings.objective or "expected-reward"
    with start_training(settings.out, job, settings) as training:
        inputs, references = corpus.read()
        start = open_policy(settings.policy, settings)
        check_lists_are_used(start, settings.nbest)
        policy, listed = as_gibbs(
            start, reuse_logged_lists(settings.policy, inputs), settings.alpha
        )
        policy.start_learning(listed[:CALIBRATION_INPUTS])
        judge = training.validation_judge(policy, settings.tokenize)
        if objective == "mert":
            step, metrics = _minimum_error_rate(policy, listed, references, settings)
        else:
            step, metrics = _expected_reward(policy, listed, references, settings, training)
        valid_bleu = judge()["score"] if judge else None
        result = TrainResult(
            str(training.folder), policy.family, objective, len(inputs), step, valid_bleu
        )
        training.finish(policy, metrics, {"result": asdict(result)})
    return result


def _expected_reward(
    policy: GibbsPolicy,
    inputs: Sequence[Input],
    references: Sequence[str],
    settings: TrainSettings,
    training: Training,
) -> Trace:
    """The direct method, given every candidate's true reward in place of a prediction."""
    feedback = SimulatedFeedback(SentenceMetric(settings.metric, settings.tokenize), references)

    def true_rewards(lists: Features) -> NDArray[np.float64]:
        owners = [lists.inputs[row] for row in lists.row]
        return feedback(owners, [c.text for c in lists.candidates])[:, None].repeat(2, axis=1)

    data = Dataset(policy, true_rewards, Cutting(), settings.seed)
    blocks = chunks(inputs, BLOCK_ROWS)
    data.add(record(policy, block, [""] * len(block), False, 0, feedback) for block in blocks)
    user = Overrides(
        steps=settings.steps,
        epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        batch_size=settings.batch_size,
        seed=settings.seed,
    )
    direct = ESTIMATORS["dm"]
    learner = OfflineLearner(data, make_plan(GIBBS, direct, data, user), training.checkpoints)
    judge = training.validation_judge(policy, settings.tokenize)
    outcome = learner.select(judge or HeldOutJudge(policy, data.held_out, direct))
    learner.refit(outcome)
    return outcome.history.best_step, outcome.metrics


@torch.no_grad()
def _minimum_error_rate(
    policy: GibbsPolicy, inputs: Sequence[Input], references: Sequence[str], settings: TrainSettings
) -> Trace:
    lists = Features(inputs)
    batch = policy.prepare(lists)
    statistics = CorpusMetric("bleu", settings.tokenize).statistics(
        [candidate.text for candidate in lists.candidates], [references[row] for row in lists.row]
    )
    base, dense = policy.logits(batch).cpu().numpy(), batch.dense.double().numpy()
    weights, scores = mert(base, dense, lists.padded(statistics), settings.seed)
    policy.dense_weights += torch.tensor(weights, dtype=torch.float32, device=policy.device)
    return len(scores) - 1, [{"step": i, "training_bleu": bleu} for i, bleu in enumerate(scores)]
