"""From a log of engines to a policy that chooses among them, or routes to one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from cfl.errors import CflError, warn
from cfl.evaluation.dependence import dependence_p_value
from cfl.evaluation.held_out import is_held_out
from cfl.features.choice_space import ChoiceSpace
from cfl.features.engines import ENGINE_PREFIX
from cfl.features.space import Features
from cfl.learners.engines.contexts import contexts_of
from cfl.learners.engines.contrasts import Contrasts, balancing_weights
from cfl.learners.engines.graded import GradedSums
from cfl.learners.engines.regression import Effects, Prior, Vector, fit_effects, surprises
from cfl.logging.feedback.survey import Tally
from cfl.logging.lists import adapted
from cfl.logging.rated_logs import RatedLogs
from cfl.logging.schema import Rows
from cfl.logging.usage import Usage
from cfl.policies.backends.engines import EngineNames
from cfl.policies.gibbs import DENSE_SCALE, SCORE_SPREAD, GibbsPolicy
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.storage.folds import FOLDS

MAX_ROWS = 100_000
SURVEYED_ROWS, SCALING_ROWS = 2000, 128
# Words count only where ratings that they were not fitted on bear them out this clearly.
WORDS_P_VALUE = 0.02
MAX_TRUST_IN_WORDS = 4.0


class EngineLearner:
    """`policy` starts as the log's favourite engine or, without one, as the engines' consensus."""

    def __init__(self, logs: RatedLogs, device: torch.device, seed: int) -> None:
        self.logs, self.usage, self.seed = logs, Usage.of(logs), seed
        routes = not logs.has_candidates
        if len(logs.systems) < 2:
            raise CflError(f"Every row is from {logs.systems[0]}, so there is no engine to choose.")
        if routes and any(log.has_candidates for log in logs):
            raise CflError("Only some of these logs hold every engine's output. Give one kind.")
        self.policy = GibbsPolicy(EngineNames(logs.systems) if routes else None, device=device)
        sample = Rows.head_of(self._rows(SURVEYED_ROWS), 2 * SURVEYED_ROWS)
        contexts = contexts_of(logs, sample, balancing_weights(sample, self.usage))
        spread_out = sample.inputs[:: -(-len(sample) // SCALING_ROWS)]
        scaling = Features(spread_out)
        self.space = ChoiceSpace.fit(
            scaling, engines=logs.systems, contexts=contexts, reads_outputs=not routes
        )
        self._sample = self.space.dense(scaling)
        self.policy.use(self.space)
        self.prior = Prior.of(self.space)
        self.restart()

    def restart(self) -> None:
        favoured = [name == f"{ENGINE_PREFIX}{self.usage.favourite}" for name in self.space.names]
        effects = self.prior.effects
        self.adopt(replace(effects, dense=1.0 * np.array(favoured)) if any(favoured) else effects)

    def gather(self, model: RewardModel | None) -> None:
        if self.logs.rated > MAX_ROWS:
            warn(f"The choice is fitted on about {MAX_ROWS:,} of {self.logs.rated:,} rated rows.")
        self.rows = Contrasts.of(self._rows(MAX_ROWS), self.space, self.usage, model)
        surveys = self.logs.surveys if self.logs.has_candidates else []
        self._graded = GradedSums.of(surveys, self.space, self.seed)
        self.held_out = is_held_out(self.rows.buckets)
        training = self.rows.take(~self.held_out)
        self._trust = self._trust_in_words(training) if len(training.rewards) > FOLDS else 0.0

    def fit(self, with_held_out: bool) -> Effects:
        rows = self.rows if with_held_out else self.rows.take(~self.held_out)
        self.adopt(effects := self._effects(rows, self._trust))
        return effects

    def dependence(self) -> float:
        """The p-value of the evidence that ratings follow what the other folds' ratings favour."""
        predicted = self._out_of_fold(self.rows, self._trust).sum(0)
        return _p_value(self.rows, predicted, surprises(self.rows))

    @torch.no_grad()
    def adopt(self, effects: Effects) -> None:
        """The weights' size sets only how much the policy explores when it samples."""
        spread = (self._sample @ effects.dense).std()
        scale = SCORE_SPREAD / max(spread, 0.01)
        self.policy.dense_weights.copy_(torch.tensor(effects.dense * scale / DENSE_SCALE))
        self.policy.sparse_weights.copy_(torch.tensor(effects.words * scale))

    @property
    def tallies(self) -> list[Tally]:
        """A router has no list to grade, so it takes only what stands in for ratings."""
        return [
            survey.tally
            if self.logs.has_candidates or survey.kind is self.logs.stand_in
            else survey.tally.without({"that a router cannot use": survey.tally.used})
            for survey in self.logs.surveys
        ]

    def _effects(self, rows: Contrasts, trust: float) -> Effects:
        graded = self._graded.of_folds(np.unique(rows.buckets % FOLDS))
        return fit_effects(rows, graded, self.prior, trust)

    def _rows(self, limit: int) -> Iterator[Rows]:
        blocks = self.logs.sample(limit / self.logs.rated, self.seed)
        for rows in adapted(self.policy, self.logs.newest, blocks):
            yield replace(rows, inputs=self.policy.with_lists(rows.inputs))

    def _out_of_fold(self, rows: Contrasts, trust: float) -> Vector:
        """[2, B]: the dense features' part of each prediction, and the words'."""
        predicted, folds = np.zeros((2, len(rows.rewards))), rows.buckets % FOLDS
        for fold in np.unique(folds):
            effects, own = (
                self._effects(rows.take(folds != fold), trust),
                rows.take(folds == fold),
            )
            predicted[:, folds == fold] = own.dense @ effects.dense, own.words @ effects.words
        return predicted

    def _trust_in_words(self, rows: Contrasts) -> float:
        dense, words = self._out_of_fold(rows, 1.0)
        left = surprises(rows) - dense
        if _p_value(rows, words, left) >= WORDS_P_VALUE:
            return 0.0
        return float(np.clip(words @ left / (words @ words), 0, MAX_TRUST_IN_WORDS))


def _p_value(rows: Contrasts, predicted: Vector, targets: Vector) -> float:
    z = (
        np.column_stack([predicted, np.ones(len(targets)), targets])
        * np.sqrt(rows.weights)[:, None]
    )
    own = ranks.share(len(z))
    return dependence_p_value([(torch.tensor(z[own]), torch.tensor(rows.buckets[own]))], 3)
