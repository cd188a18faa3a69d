"""Running a policy over inputs, as a serving system would, and writing down what it showed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pyarrow as pa

from cfl.feedback.simulated_users import SimulatedUsers
from cfl.logging.manifest import Shard
from cfl.logging.schema import Rows
from cfl.logging.shards import finished_shard, shard_name, write_shard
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
    """Return the rows that a policy would log for B inputs, rated by `reward` if there is one.

    With a seed the policy samples, and without one it shows its best outputs.
    """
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
    """Writes a simulated log. Each shard has its own seed, so any worker writes the same rows."""

    policy: Policy
    stochastic: bool
    rater: Rater | None
    seed: int
    users: SimulatedUsers | None = None
    """Without them, the rater rates every row and gives nothing else."""
    kept: Mapping[str, str] = field(default_factory=dict)
    """Columns that have one value in every row."""

    def __call__(self, lines: ShardInput) -> tuple[int, pa.Table]:
        table = self._table(lines)
        for name, value in self.kept.items():
            table = table.append_column(name, pa.array([value] * len(table), pa.string()))
        return lines.index, table

    def _table(self, lines: ShardInput) -> pa.Table:
        feedback = None
        if self.rater is not None:
            first_line = lines.inputs[0].line or 0
            feedback = SimulatedFeedback(self.rater, lines.references, first_line)
        seed = derive_seed(self.seed, lines.index) if self.stochastic else None
        rows = record(self.policy, lines.inputs, lines.ids, feedback, seed)
        if self.users is None or self.rater is None:
            return rows.to_table()
        alternatives = self._alternatives(rows, derive_seed(self.seed, lines.index, 1))
        return self.users.respond(rows, alternatives, lines.references, self.rater)

    def _alternatives(self, rows: Rows, seed: int) -> list[list[str]]:
        """Return what each output can be compared with: its list, or else a second sample."""
        if all(item.candidates for item in rows.inputs):
            return [[candidate.text for candidate in item.candidates] for item in rows.inputs]
        drawn = self.policy.sample(rows.inputs, self.policy.generator(seed))
        return [[output.text] for output in drawn]

    def shard_inputs(
        self, blocks: Iterable[Sequence[tuple[Input, Reference]]], head: Sequence[Input], size: int
    ) -> Iterator[ShardInput]:
        """Yield the input of a shard for each block of `size` (input, reference) pairs.

        `head` has the first inputs again, with any lists that were already decoded for them.
        """
        rater = self.rater.signature if self.rater else None
        recipe = [self.policy.fingerprint(), self.stochastic, rater, self.seed, size]
        if self.users:
            recipe.append(asdict(self.users))
        recipe += self.kept.items()
        for index, pairs in enumerate(blocks):
            lines = [
                (item.text, reference, [(c.text, c.score, c.features) for c in item.candidates])
                for item, reference in pairs
            ]
            decoded = head[index * size : (index + 1) * size]
            inputs = list(decoded) + [item for item, _ in pairs[len(decoded) :]]
            references = [reference for _, reference in pairs]
            yield ShardInput(index, inputs, references, digest([recipe, lines])[:12])

    def write_shards(
        self,
        folder: Folder,
        shard_inputs: Iterable[ShardInput],
        count: int | None,
        workers: Workers,
    ) -> list[Shard]:
        """Write the shards that no earlier run has left, and delete any that no longer belong."""
        done: dict[int, Shard] = {}

        def missing() -> Iterator[ShardInput]:
            for lines in tracked(shard_inputs, "logging", count, "shard"):
                if shard := finished_shard(folder, shard_name(lines.index), lines.ids[0]):
                    done[lines.index] = shard
                else:
                    yield lines

        for index, table in workers.map(self, missing()):
            done[index] = write_shard(folder, shard_name(index), table)
        names = {shard.name for shard in done.values()}
        for name in folder.names():
            if name.startswith("part-") and name not in names:
                folder.remove(name)
        return [done[index] for index in sorted(done)]
