"""A direct term over candidates that the network samples anew at every step."""

from dataclasses import replace

from cfl.features.space import Features
from cfl.learners.loop import restore, snapshot
from cfl.learners.offline.batches import Unit, make_batch
from cfl.learners.offline.plan import OfflineOptions
from cfl.logging.schema import Rows
from cfl.policies.policy import Policy
from cfl.records import Candidate
from cfl.rewards.base import RewardModel
from cfl.runtime.seeds import derive_seed

FRESH_SAMPLES = 4


class FreshCandidates:
    def __init__(self, policy: Policy, reward_model: RewardModel, options: OfflineOptions) -> None:
        self.policy, self.reward_model, self.seed = policy, reward_model, options.seed
        self.samples = options.direct_candidates or FRESH_SAMPLES
        self._start = snapshot(policy.trainable.parameters())

    def __call__(self, unit: Unit, step: int) -> Unit:
        generator = self.policy.generator(derive_seed(self.seed, step))
        refreshed: list[Rows] = []
        for batch in unit:
            assert batch.rows is not None
            rows = batch.rows
            repeated = [item for item in rows.inputs for _ in range(self.samples)]
            drawn = iter(self.policy.sample(repeated, generator))
            inputs = []
            for item, logged in zip(rows.inputs, rows.outputs, strict=True):
                outputs = {logged.text: logged}
                for sample in (next(drawn) for _ in range(self.samples)):
                    outputs.setdefault(sample.text, sample)
                listed = [Candidate(o.text, token_ids=o.token_ids) for o in outputs.values()]
                inputs.append(replace(item, candidates=listed))
            refreshed.append(replace(rows, inputs=inputs))
        # The KL term's anchor is the starting network, which has not scored these lists yet.
        parameters = self.policy.trainable.parameters()
        now = snapshot(parameters)
        restore(parameters, self._start)
        batches = []
        for rows in refreshed:
            lists = Features(rows.inputs)
            batches.append(
                make_batch(
                    self.policy.trainable,
                    rows,
                    lists,
                    self.reward_model.predict(lists, listed=False),
                )
            )
        restore(parameters, now)
        return batches
