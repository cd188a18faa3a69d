"""A policy that chooses among a log's engines or routes to one, with weights set from effects."""

import random
from collections.abc import Sequence

import numpy as np
import torch

from cfl.errors import CflError
from cfl.evaluation.splits.prequential_order import PrequentialOrder
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.adjustment import adjust_engines
from cfl.evaluation.study.study import Study
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.features.choice_space import ChoiceSpace, typical_difference
from cfl.features.engines import ENGINE_PREFIX
from cfl.features.space import Features
from cfl.learners.engines.contexts import choose_contexts
from cfl.learners.engines.pruning import leave_out_idle_engines
from cfl.learners.engines.regression import Effects, prior_for
from cfl.learners.engines.shown import ShownReader
from cfl.learners.engines.tasks import task_for
from cfl.policies.gibbs import DENSE_SCALE, SCORE_SPREAD
from cfl.policies.policy import Policy
from cfl.records import Input
from cfl.ridge import Vector

# These rows decide which kept columns count, and these lists the scales and the engines to call.
SAMPLED_ROWS, SAMPLED_LISTS = 2000, 256


class EngineChoice:
    """The policy with its features, and the reader of the rows that it learns from."""

    def __init__(
        self, study: Study, incumbent: Incumbent, seen: SeenRows, device: torch.device, seed: int
    ) -> None:
        logs = study.logs
        if study.availability is None:
            raise CflError(f"Every row is from {logs.systems[0]}, so there is no engine to choose.")
        self.incumbent = incumbent
        self._gone = sorted({*logs.systems} - {*study.present_engines})
        self.task = task_for(logs, device)
        self.policy, self.ranker = self.task.policy, self.task.ranker
        order = PrequentialOrder.for_study(study, seen)
        self.reader = ShownReader(study, self.policy, adjust_engines(study), order, seed)
        shown = list(self.reader.read(logs, SAMPLED_ROWS))
        inputs = [item for block in shown for item in block.rows.inputs]
        self._sample = Features(_sample_lists(inputs, {*logs.systems} - {*self._gone}))
        reads_outputs = self.task.reads_outputs
        self.space = ChoiceSpace.fit(
            self._sample,
            engines=logs.systems,
            contexts=choose_contexts(study, shown),
            reads_outputs=reads_outputs,
            typical_difference=typical_difference(self._sample) if reads_outputs else None,
        )
        self._dense = self.space.dense(self._sample)
        self.ranker.use(self.space)

    def adopt(self, effects: Effects) -> None:
        """Make the policy choose by these effects, among the engines that are worth calling."""
        sample, expected = self._sample, self._dense @ effects.dense
        if effects.words is not None:
            expected = expected + self.space.sparse_within_lists(sample) @ effects.words
        self._set_weights(effects.dense, effects.words)
        leave_out_idle_engines(self.ranker, sample, expected, self._gone, self.incumbent.engine)

    def as_incumbent(self) -> Policy:
        """Make the policy choose as the incumbent does if it can, and otherwise by the prior."""
        names, engine = np.array(self.space.names), self.incumbent.engine
        if self.incumbent.is_first_candidate and "first" not in names:
            engine = self._sample.candidates[0].system
        effects, left_out = prior_for(self.space).mean, self._gone
        if engine:
            effects = (names == ENGINE_PREFIX + engine).astype(float)
            left_out = [name for name in self.space.engines if name != engine]
        elif self.incumbent.is_first_candidate:
            effects = (names == "first").astype(float)
        self._set_weights(effects, None)
        self.ranker.leave_out(left_out)
        return self.policy

    @torch.no_grad()
    def _set_weights(self, dense: Vector, words: Vector | None) -> None:
        # The scale sets only how much the policy explores when it samples.
        scale = SCORE_SPREAD / max((self._dense @ dense).std(), 0.01)
        self.ranker.dense_weights.copy_(torch.tensor(dense * scale / DENSE_SCALE))
        self.ranker.sparse_weights.zero_()
        if words is not None:
            self.ranker.sparse_weights.copy_(torch.tensor(words * scale))


def _sample_lists(inputs: Sequence[Input], engines: set[str]) -> list[Input]:
    """Sample the lists that have all these engines, or all lists if too few do."""
    complete = [item for item in inputs if engines <= {c.system for c in item.candidates}]
    usable = complete if len(complete) >= SAMPLED_LISTS // 8 else list(inputs)
    return random.Random(0).sample(usable, min(len(usable), SAMPLED_LISTS))
