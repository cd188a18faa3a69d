"""Running a policy over inputs, as a serving system would, and writing down what it showed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pyarrow as pa

from cfl.feedback.simulated_users import SimulatedUsers
from cfl.logging.corpus import Corpus, CorpusBlock
from cfl.logging.manifest import Shard
from cfl.logging.schema import Rows
from cfl.logging.shards import finished_shard, shard_name, write_shard
from cfl.policies.policy import Decisions, Policy
from cfl.records import Input
from cfl.rewards.asking import ask
from cfl.rewards.protocol import Reward
from cfl.rewards.simulated import Rater, SimulatedFeedback
from cfl.runtime.progress import tracked
from cfl.runtime.seeds import derive_seed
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
    block: CorpusBlock
    decoded: Sequence[Input]
    """Its first inputs again, with lists that were already decoded for them."""
    key: str
    """A hash of all that decides the shard's rows. Their ids start with it."""
    finished: Shard | None = None
    """What an earlier run has left of it."""

    @property
    def ids(self) -> list[str]:
        return [f"{self.key}-{item.line}" for item in self.block.sources]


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

    def __call__(self, lines: ShardInput) -> pa.Table | Shard:
        if lines.finished:
            return lines.finished
        table = self._table(lines)
        for name, value in self.kept.items():
            table = table.append_column(name, pa.array([value] * len(table), pa.string()))
        return table

    def _table(self, lines: ShardInput) -> pa.Table:
        inputs = [*lines.decoded, *lines.block.inputs()[len(lines.decoded) :]]
        feedback, references = None, lines.block.references
        if self.rater is not None:
            feedback = SimulatedFeedback(self.rater, references, first_line=inputs[0].line or 0)
        seed = derive_seed(self.seed, lines.index) if self.stochastic else None
        rows = record(self.policy, inputs, lines.ids, feedback, seed)
        if self.users is None or self.rater is None:
            return rows.to_table()
        alternatives = self._alternatives(rows, derive_seed(self.seed, lines.index, 1))
        return self.users.respond(rows, alternatives, references, self.rater)

    def _alternatives(self, rows: Rows, seed: int) -> list[list[str]]:
        """Return what each output can be compared with: its list, or else a second sample."""
        if all(item.candidates for item in rows.inputs):
            return [[candidate.text for candidate in item.candidates] for item in rows.inputs]
        drawn = self.policy.sample(rows.inputs, self.policy.generator(seed))
        return [[output.text] for output in drawn]

    def shard_inputs(
        self, folder: Folder, corpus: Corpus, head: Sequence[Input], size: int
    ) -> Iterator[ShardInput]:
        """Yield the input of a shard for each `size` lines.

        `head` has the first inputs again, with any lists that were already decoded for them.
        """
        rater = self.rater.signature if self.rater else None
        recipe = [self.policy.fingerprint(), self.stochastic, rater, self.seed, size]
        if self.users:
            recipe.append(asdict(self.users))
        recipe += self.kept.items()
        for index, block in enumerate(corpus.blocks(size)):
            decoded = head[index * size : (index + 1) * size]
            lines = ShardInput(index, block, decoded, digest([recipe, block.fingerprint()])[:12])
            yield replace(lines, finished=finished_shard(folder, shard_name(index), lines.ids[0]))


def write_shards(
    folder: Folder, recorded: Iterable[pa.Table | Shard], count: int | None
) -> list[Shard]:
    """Write the shards that no earlier run has left, and delete any that no longer belong."""
    shards = []
    for index, rows in enumerate(tracked(recorded, "logging", count, "shard")):
        is_finished = isinstance(rows, Shard)
        shards.append(rows if is_finished else write_shard(folder, shard_name(index), rows))
    names = {shard.name for shard in shards}
    for name in folder.names():
        if name.startswith("part-") and name not in names:
            folder.remove(name)
    return shards
