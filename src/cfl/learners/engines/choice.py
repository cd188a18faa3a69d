"""A policy that chooses among a log's engines, or routes to one, and is given its effects."""

import random
from collections.abc import Sequence

import numpy as np
import torch

from cfl.errors import CflError
from cfl.evaluation.adjustment import adjust_engines
from cfl.evaluation.incumbent import Incumbent
from cfl.evaluation.prequential_order import PrequentialOrder
from cfl.evaluation.seen_rows import SeenRows
from cfl.evaluation.study.study import Study
from cfl.features.choice_space import ChoiceSpace, typical_difference
from cfl.features.engines import ENGINE_PREFIX
from cfl.features.space import Features
from cfl.learners.engines.contexts import contexts_of
from cfl.learners.engines.pruning import leave_out_idle_engines
from cfl.learners.engines.regression import Effects, Prior
from cfl.learners.engines.shown import ShownReader, ShownRows
from cfl.policies.gibbs import DENSE_SCALE, SCORE_SPREAD, GibbsRanker, GibbsRouter
from cfl.policies.policy import Policy
from cfl.records import Input

SURVEYED_ROWS, SAMPLED_LISTS = 2000, 256


class EngineChoice:
    def __init__(
        self, study: Study, incumbent: Incumbent, seen: SeenRows, device: torch.device, seed: int
    ) -> None:
        logs, self.incumbent = study.logs, incumbent
        routes = not logs.has_candidates
        if study.availability is None:
            raise CflError(f"Every row is from {logs.systems[0]}, so there is no engine to choose.")
        if routes and any(log.has_candidates for log in logs):
            raise CflError("Only some of these logs hold every engine's output. Give one kind.")
        self.gone = study.availability.gone
        self.ranker: GibbsRanker
        if routes:
            self.ranker = router = GibbsRouter(logs.systems, device=device)
            self.policy = Policy(router=router)
        else:
            self.ranker = GibbsRanker(device=device)
            self.policy = Policy(ranker=self.ranker)
        self.read = ShownReader(
            study, self.policy, adjust_engines(study), PrequentialOrder.of(study, seen), seed
        )
        surveyed = ShownRows.joined(list(self.read(logs, SURVEYED_ROWS)))
        self.sample = Features(_some_lists(surveyed.rows.inputs, logs.systems, self.gone))
        self.space = ChoiceSpace.fit(
            self.sample,
            engines=logs.systems,
            contexts=contexts_of(study, surveyed),
            reads_outputs=not routes,
            typical_difference=None if routes else typical_difference(self.sample),
        )
        self._dense = self.space.dense(self.sample)
        self.ranker.use(self.space)

    def adopt(self, effects: Effects) -> None:
        """With only those engines that are worth calling under these effects."""
        expected = self._dense @ effects.dense
        if effects.words is not None:
            lengths = self.sample.list_mean(self.sample.outputs.lengths)
            expected = expected + self.space.sparse(self.sample, lengths) @ effects.words
        self._set_weights(effects)
        leave_out_idle_engines(self.ranker, self.sample, expected, self.gone, self.incumbent.engine)

    def restarted(self) -> Policy:
        """Choose as the incumbent does where a policy can, and else by the engines' agreement."""
        names, engine = self.space.names, self.incumbent.engine
        effects = Prior.of(self.space).effects
        if self.incumbent.is_first_candidate and "first" not in names:
            engine = self.sample.candidates[0].system
        if engine or self.incumbent.is_first_candidate:
            favoured = f"{ENGINE_PREFIX}{engine}" if engine else "first"
            effects = Effects(1.0 * (np.array(names) == favoured), effects.error)
        self._set_weights(effects)
        others = [name for name in self.space.engines if name != engine]
        self.ranker.leave_out(others if engine else self.gone)
        return self.policy

    @torch.no_grad()
    def _set_weights(self, effects: Effects) -> None:
        """Their size sets only how much the policy explores when it samples."""
        scale = SCORE_SPREAD / max((self._dense @ effects.dense).std(), 0.01)
        self.ranker.dense_weights.copy_(torch.tensor(effects.dense * scale / DENSE_SCALE))
        self.ranker.sparse_weights.zero_()
        if effects.words is not None:
            self.ranker.sparse_weights.copy_(torch.tensor(effects.words * scale))


def _some_lists(
    inputs: Sequence[Input], engines: Sequence[str], gone: Sequence[str]
) -> list[Input]:
    """A sample of the lists, from those that hold all of today's engines if any do."""
    present = set(engines) - set(gone)
    whole = [item for item in inputs if present <= {one.system for one in item.candidates}]
    usable = whole if len(whole) >= SAMPLED_LISTS // 8 else list(inputs)
    return random.Random(0).sample(usable, min(len(usable), SAMPLED_LISTS))
