"""Running a policy over inputs, as a serving system would, and writing down what it showed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pyarrow as pa

from cfl.feedback.simulated_users import SimulatedUsers
from cfl.logging.schema import Rows
from cfl.logging.store import Shard, finished_shard, shard_name, write_shard
from cfl.policies.policy import Decisions, Policy
from cfl.records import Input, Reference
from cfl.rewards.asking import ask
from cfl.rewards.protocol import Reward
from cfl.rewards.simulated import Rater, SimulatedFeedback
from cfl.runtime.progress import tracked
from cfl.runtime.seeds import derive_seed
from cfl.runtime.workers import Workers
from cfl.storage.folder import Folder
from cfl.storage.formats import digest


def record(
    policy: Policy,
    inputs: Sequence[Input],
    ids: Sequence[str],
    reward: Reward | None,
    seed: int | None = None,
) -> Rows:
    """With a seed the policy samples, and without one it shows its best outputs."""
    decisions = policy.decide(inputs, None if seed is None else policy.generator(seed))
    inputs = _with_probabilities(decisions)
    texts = [output.text for output in decisions.outputs]
    rewards = np.full(len(inputs), np.nan) if reward is None else ask(reward, inputs, texts)
    return Rows(ids, inputs, decisions.outputs, rewards)


def _with_probabilities(decisions: Decisions) -> Sequence[Input]:
    """Choosing among engines needs the chance that each of them had."""
    has_engines = any(c.system for item in decisions.inputs for c in item.candidates)
    if decisions.chances is None or not has_engines:
        return decisions.inputs
    inputs = []
    for item, chances in zip(decisions.inputs, decisions.chances, strict=True):
        pairs = zip(item.candidates, chances, strict=True)
        inputs.append(replace(item, candidates=[replace(c, probability=p) for c, p in pairs]))
    return inputs


@dataclass(frozen=True)
class ShardInput:
    """The lines that make one shard."""

    index: int
    inputs: Sequence[Input]
    references: Sequence[Reference]
    key: str
    """A hash of all that decides the shard's rows. Their ids start with it."""

    @property
    def ids(self) -> list[str]:
        return [f"{self.key}-{item.line}" for item in self.inputs]


@dataclass(frozen=True)
class Recorder:
    """Seeds come from the shard, so its rows do not depend on who writes it, or when."""

    policy: Policy
    stochastic: bool
    rater: Rater | None
    seed: int
    users: SimulatedUsers | None = None
    """Without one, a rater rates every row and gives nothing else."""
    kept: Mapping[str, str] = field(default_factory=dict)
    """Columns that have one value in every row."""

    def __call__(self, portion: ShardInput) -> tuple[int, pa.Table]:
        table = self._table(portion)
        for name, value in self.kept.items():
            table = table.append_column(name, pa.array([value] * len(table), pa.string()))
        return portion.index, table

    def _table(self, portion: ShardInput) -> pa.Table:
        feedback, first_line = None, portion.inputs[0].line or 0
        if self.rater is not None:
            feedback = SimulatedFeedback(self.rater, portion.references, first_line)
        seed = derive_seed(self.seed, portion.index) if self.stochastic else None
        rows = record(self.policy, portion.inputs, portion.ids, feedback, seed)
        if self.users is None or self.rater is None:
            return rows.to_table()
        rivals = self._rivals(rows, derive_seed(self.seed, portion.index, 1))
        return self.users.respond(rows, rivals, portion.references, self.rater)

    def _rivals(self, rows: Rows, seed: int) -> list[list[str]]:
        """What each output can be compared with: its list, or else a second sample."""
        if all(item.candidates for item in rows.inputs):
            return [[candidate.text for candidate in item.candidates] for item in rows.inputs]
        drawn = self.policy.sample(rows.inputs, self.policy.generator(seed))
        return [[output.text] for output in drawn]

    def portions(
        self, blocks: Iterable[Sequence[tuple[Input, Reference]]], head: Sequence[Input], size: int
    ) -> Iterator[ShardInput]:
        """From blocks of `size` lines. `head` holds the first inputs, with any decoded lists."""
        rater = self.rater and self.rater.signature
        recipe = [self.policy.fingerprint(), self.stochastic, rater, self.seed, size]
        recipe += [asdict(self.users)] if self.users else []
        recipe += self.kept.items()
        for index, pairs in enumerate(blocks):
            lines = [
                (item.text, reference, [(c.text, c.score, c.features) for c in item.candidates])
                for item, reference in pairs
            ]
            decoded = head[index * size : (index + 1) * size]
            inputs = [*decoded, *(item for item, _ in pairs[len(decoded) :])]
            references = [reference for _, reference in pairs]
            yield ShardInput(index, inputs, references, digest([recipe, lines])[:12])

    def write_shards(
        self, folder: Folder, portions: Iterable[ShardInput], count: int | None, workers: Workers
    ) -> list[Shard]:
        """Write the shards that no earlier run has left, and delete any that no longer belong."""
        done: dict[int, Shard] = {}

        def missing() -> Iterator[ShardInput]:
            for portion in tracked(portions, "logging", count, "shard"):
                if shard := finished_shard(folder, shard_name(portion.index), portion.ids[0]):
                    done[portion.index] = shard
                else:
                    yield portion

        for index, table in workers.map(self, missing()):
            done[index] = write_shard(folder, shard_name(index), table)
        names = {shard.name for shard in done.values()}
        for name in folder.names():
            if name.startswith("part-") and name not in names:
                folder.remove(name)
        return [done[index] for index in sorted(done)]
