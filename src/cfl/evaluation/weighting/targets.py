"""The three ways to name a target policy: a model, a column, or a file of outputs."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NoReturn, cast

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from cfl.errors import CflError, without_secrets
from cfl.evaluation.weighting.other_arm import went_to_other_decoder
from cfl.evaluation.weighting.terms import Terms, certain_choice, terms_of_choice, terms_of_table
from cfl.features.space import Features
from cfl.feedback.logged_lists import only_reranks, usable_rows
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.manifest import Shard
from cfl.logging.schema import Rows
from cfl.logging.store import Log, only_rated
from cfl.policies.policy import Policy
from cfl.policies.protocols import PolicyLike
from cfl.policies.trained_on import TrainedOn
from cfl.records import Candidate, Input, Location
from cfl.rewards.base import RewardModel
from cfl.runtime.seeds import derive_seed
from cfl.storage.formats import is_engines_file, is_log
from cfl.storage.in_memory import InMemoryTexts
from cfl.storage.text_files import iter_lines, line_key

# A probability may exceed 1 by this much.
ROUNDING = 1e-6
# The column in which a target's lines travel with their rows.
LINES = "cfl_target_line"


@dataclass(frozen=True)
class ShardTask:
    """One shard to evaluate, with any lines of a file that belong to its rows."""

    log: Log
    shard: Shard
    number: int
    first_row: int
    """Both count through all the logs."""
    lines: Sequence[str] | None = None


class Target(ABC):
    """What would have been shown in place of the logged outputs."""

    samples: bool = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def trained_on(self) -> TrainedOn:
        return TrainedOn()

    @property
    def engines(self) -> Sequence[str]:
        """The engines that it calls."""
        return ()

    @property
    def has_outputs(self) -> bool:
        """Whether it gives texts that a reward model could rate."""
        return not self.columns()

    def columns(self) -> list[str] | None:
        """Name what it reads of each shard without a reward model. None stands for all of it."""
        return None

    def shares_threads(self, logs: Iterable[Log]) -> bool:
        """Tell whether several threads may ask it about these logs at once."""
        return True

    def covers(self, table: pa.Table) -> NDArray[np.bool_]:
        """Return which rows it can weigh, [B]. A rated row that it cannot is an error."""
        return np.ones(len(table), dtype=bool)

    def best_outputs(self, log: Log, rows: Rows) -> list[str] | None:
        """Return what it would show for some of a log's rows, if it has one answer for each."""
        return None

    def tasks(self, logs: RatedLogs) -> Iterator[ShardTask]:
        for number, (log, shard, first_row) in enumerate(logs.shards()):
            yield ShardTask(log.only(shard), shard, number, first_row)

    @abstractmethod
    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        """Yield the terms of a table of the shard's rows, block by block and in order."""


class OnPolicy(Target):
    """Whatever was shown, so that every weight is 1."""

    name = "the logs' own policy"

    def columns(self) -> list[str]:
        return ["reward", "bucket"]

    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        yield terms_of_table(table, np.zeros(len(table)))


@dataclass(frozen=True)
class ColumnTarget(Target):
    """A kept column holds the target's probability of each logged output."""

    column: str
    is_logarithm: bool

    @property
    def name(self) -> str:
        return f"the column {self.column}"

    def columns(self) -> list[str]:
        return ["reward", "log_propensity", "bucket", self.column]

    def covers(self, table: pa.Table) -> NDArray[np.bool_]:
        return self._are_valid(table[self.column].to_numpy())

    def tasks(self, logs: RatedLogs) -> Iterator[ShardTask]:
        for log in logs:
            if log.kind_of(self.column) != "number":
                raise CflError(
                    f"The column {self.column!r} of {log} holds text, not probabilities."
                )
        return super().tasks(logs)

    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        values = table[self.column].to_numpy()
        if not self._are_valid(values).all():
            self._refuse(task)
        with np.errstate(divide="ignore"):
            log_target = values if self.is_logarithm else np.log(values)
        yield terms_of_table(table, log_target - table["log_propensity"].to_numpy())

    def _are_valid(self, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        return values <= ROUNDING if self.is_logarithm else (values >= 0) & (values <= 1 + ROUNDING)

    def _refuse(self, task: ShardTask) -> NoReturn:
        rated = only_rated(task.log.read_shard(task.shard, ["id", "reward", self.column]))
        values = rated[self.column].to_numpy()
        row = int(self._are_valid(values).argmin())
        kind = "log-probability" if self.is_logarithm else "probability"
        hint = " For logarithms, use --target-log-propensity." if values[row] < 0 else ""
        raise CflError(
            f"{task.log}, id {rated['id'][row]}: {self.column} is {values[row]:g}, which is no "
            f"{kind}.{hint}"
        )


class OutputsTarget(Target):
    """A file with a line for each row of the logs or, given its sources, for each source."""

    def __init__(self, outputs: Location, sources: Location | None, rows: int) -> None:
        self.path = outputs
        lines = sum(1 for _ in iter_lines(outputs))
        self._by_source: dict[str, str] | None = None
        if sources is None and lines != rows:
            raise CflError(
                f"{outputs} has {lines:,} lines, and the log {rows:,} rows. Give a line for each "
                "row, rated or not, or name their sources with --target-sources FILE."
            )
        if sources is not None:
            texts = list(iter_lines(sources))
            if lines != len(texts):
                raise CflError(f"{outputs} has {lines:,} lines, and {sources} {len(texts):,}.")
            self._by_source = {}
            for source, output in zip(texts, iter_lines(outputs), strict=True):
                if self._by_source.setdefault(line_key(source), output) != output:
                    raise CflError(f"{outputs} has two different outputs for {source[:60]!r}.")

    @property
    def name(self) -> str:
        return without_secrets(f"the outputs in {self.path}")

    def covers(self, table: pa.Table) -> NDArray[np.bool_]:
        if self._by_source is None:
            return super().covers(table)
        sources = map(line_key, table["x"].to_pylist())
        return np.array([source in self._by_source for source in sources], dtype=bool)

    def tasks(self, logs: RatedLogs) -> Iterator[ShardTask]:
        tasks = super().tasks(logs)
        if self._by_source is not None:
            return tasks
        lines = iter_lines(self.path)
        return (replace(task, lines=list(islice(lines, task.shard.rows))) for task in tasks)

    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        for rows in task.log.blocks_of(task.shard, table):
            # A line cannot hold a line break.
            outputs = [
                Candidate(shown if line_key(shown) == line_key(line) else line)
                for line, shown in zip(map(self._line_of, rows.inputs), rows.texts, strict=True)
            ]
            yield terms_of_choice(rows, certain_choice(outputs), model)

    def _line_of(self, item: Input) -> str:
        if self._by_source is None:
            return str(item.context[LINES])
        output = self._by_source.get(line_key(item.text))
        if output is None:
            raise CflError(f"{self.path} has no output for the logged source {item.text[:60]!r}.")
        return output


@dataclass(frozen=True)
class PolicyTarget(Target):
    """A policy that samples, or else ships its best output."""

    policy: Policy
    samples: bool = False
    seed: int = 0

    @property
    def name(self) -> str:
        return "the model's samples" if self.samples else "the model"

    @property
    def trained_on(self) -> TrainedOn:
        return self.policy.trained_on

    @property
    def engines(self) -> Sequence[str]:
        return self.policy.engines

    @property
    def has_outputs(self) -> bool:
        return self.policy.router is None

    def shares_threads(self, logs: Iterable[Log]) -> bool:
        return only_reranks(self.policy, logs)

    def best_outputs(self, log: Log, rows: Rows) -> list[str]:
        lists = self.policy.candidates(next(usable_rows(self.policy, log, [rows])).inputs)
        return [candidates[0].text for candidates in lists]

    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        is_other, start = torch.tensor(went_to_other_decoder(self.policy, task.log, table)), 0
        for rows in usable_rows(self.policy, task.log, task.log.blocks_of(task.shard, table)):
            terms, end = self._terms(rows, model), start + len(rows)
            log_weight = terms.log_weight.masked_fill(is_other[start:end], -torch.inf)
            yield replace(terms, log_weight=log_weight)
            start = end

    @torch.no_grad()
    def _terms(self, rows: Rows, model: RewardModel | None) -> Terms:
        if not self.samples:
            features = Features(rows.inputs)
            best = [listed[0] for listed in self.policy.ranked(features)]
            return terms_of_choice(rows, certain_choice(best), model, features=features)
        policy = self.policy
        choice = policy.distribution(rows.inputs, derive_seed(self.seed, *rows.buckets))
        log_target = None if choice.is_complete else policy.log_prob(rows.inputs, rows.outputs)
        return terms_of_choice(rows, choice, model, log_target)


def samples_by_default(name: PolicyLike, policy: Policy) -> bool:
    """Tell whether the policy that was opened from `name` is judged by its samples.

    A log's policy acts as it did there, a reranker ships its best output, and a network samples.
    """
    if is_log(name):
        return Log(cast(Location, name)).is_stochastic
    return policy.token_sampler is not None


def is_outputs_file(system: object) -> bool:
    """Tell whether what the user named is a file, or a list, of ready outputs."""
    is_file = isinstance(system, str | os.PathLike) and Path(system).is_file()
    return (is_file and not is_engines_file(system)) or isinstance(system, InMemoryTexts)
