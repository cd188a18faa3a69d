"""Targets that choose among a request's logged candidates, or its engines, by a plain rule."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray

from cfl.evaluation.study.availability import FAVOURED, engine_codes
from cfl.evaluation.targets import ShardTask, Target
from cfl.evaluation.terms import Terms, terms_of_choice
from cfl.features.lists import Lists
from cfl.logging.schema import SYSTEM, Rows
from cfl.logging.store import Log
from cfl.policies.policy import Distribution
from cfl.policies.trained_on import TrainedOn
from cfl.rewards.base import RewardModel
from cfl.texts import canonical

Values = NDArray[np.float64]
# An output with at least this propensity was the rule, and any other an exception.
USUAL_CHANCE = 0.65


@dataclass(frozen=True)
class LoggedLists:
    """B lists with N entries in all."""

    entries: pa.StructArray
    row: NDArray[np.intp]
    rows: int

    @classmethod
    def of(cls, table: pa.Table) -> "LoggedLists":
        lists = table["candidates"].combine_chunks()
        return cls(lists.flatten(), pc.list_parent_indices(lists).to_numpy(), len(table))

    @property
    def is_first(self) -> NDArray[np.bool_]:
        return np.diff(self.row, prepend=-1) > 0

    @property
    def probabilities(self) -> Values:
        return self.entries.field("probability").fill_null(0.0).to_numpy()

    def sum(self, values: NDArray[np.generic]) -> Values:
        """[N] to [B]."""
        return np.bincount(self.row, values, self.rows).astype(float, copy=False)

    @property
    def is_usual(self) -> NDArray[np.bool_]:
        """[N]: the entries that were far likelier to be shown than any other of their list."""
        chances = self.probabilities
        top = np.zeros(self.rows)
        np.maximum.at(top, self.row, chances)
        is_near_top = FAVOURED * chances >= top[self.row]
        return is_near_top & (self.sum(is_near_top) == 1)[self.row]


@dataclass(frozen=True)
class Rule(Target):
    has_lists: bool

    @abstractmethod
    def of_entries(self, lists: LoggedLists) -> Values:
        """[N]: its chance of showing each entry."""

    def of_shown(self, table: pa.Table) -> Values:
        """[B]: its chance of showing what each row showed, in a log without lists."""
        raise NotImplementedError

    @property
    def has_outputs(self) -> bool:
        return self.has_lists

    def columns(self) -> list[str]:
        return ["reward", "log_propensity", "bucket", SYSTEM, *["y", "candidates"] * self.has_lists]

    def best_of(self, log: Log, rows: Rows) -> list[str] | None:
        if len(self.engines) > 1:
            return None
        if not self.has_lists:
            return list(self.engines) * len(rows)
        chances, lists = self.of_entries(LoggedLists.of(rows.to_table())), Lists(rows.inputs)
        return [lists.candidates[entry].text for entry in lists.best_entries(chances)]

    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        if model is not None:
            yield from self._with_predictions(task, table, model)
            return
        chances = self._of_texts(table) if self.has_lists else self.of_shown(table)
        with np.errstate(divide="ignore"):
            log_weight = np.log(chances) - table["log_propensity"].to_numpy()
        yield Terms.of_arrays(table["reward"].to_numpy(), log_weight, table["bucket"].to_numpy())

    def _of_texts(self, table: pa.Table) -> Values:
        """Several entries may spell the text that was shown."""
        lists, shown = LoggedLists.of(table), list(map(canonical, table["y"].to_pylist()))
        chances = self.of_entries(lists)
        possible = np.flatnonzero(chances)
        texts = lists.entries.field("text").take(possible).to_pylist()
        pairs = zip(texts, lists.row[possible].tolist(), strict=True)
        chances[possible] *= [canonical(text) == shown[row] for text, row in pairs]
        return lists.sum(chances)

    def _with_predictions(
        self, task: ShardTask, table: pa.Table, model: RewardModel
    ) -> Iterator[Terms]:
        chances = iter(self.of_entries(LoggedLists.of(table)).tolist())
        for rows in task.log.blocks_of(task.shard, table):
            own = [list(islice(chances, len(item.candidates))) for item in rows.inputs]
            outputs = [
                list(compress(i.candidates, c)) for i, c in zip(rows.inputs, own, strict=True)
            ]
            possible = torch.tensor(
                [one for some in own for one in some if one], dtype=torch.float64
            )
            yield terms_of_choice(rows, Distribution(outputs, possible.log()), model)


@dataclass(frozen=True)
class FirstCandidate(Rule):
    decoder_trained_on: TrainedOn
    name = "the first candidate"

    @property
    def trained_on(self) -> TrainedOn:
        return self.decoder_trained_on

    def of_entries(self, lists: LoggedLists) -> Values:
        return lists.is_first.astype(float)


@dataclass(frozen=True)
class UsualChoice(Rule):
    """What the logging policy shows when it does not explore, going by the propensities."""

    name = "the usual choice"

    def of_entries(self, lists: LoggedLists) -> Values:
        is_usual = lists.is_usual
        return np.where(lists.sum(is_usual)[lists.row] > 0, is_usual, lists.probabilities)

    def of_shown(self, table: pa.Table) -> Values:
        return (np.exp(table["log_propensity"].to_numpy()) >= USUAL_CHANCE).astype(float)


@dataclass(frozen=True)
class EngineMix(Rule):
    """Each engine with its share, among those that a request has."""

    shares: Mapping[str, float]

    @property
    def name(self) -> str:
        return ", ".join(self.engines)

    @property
    def engines(self) -> Sequence[str]:
        return [name for name, share in self.shares.items() if share]

    def _shares_of(self, names: pa.ChunkedArray | pa.Array) -> Values:
        return np.array([*self.shares.values(), 0.0])[engine_codes(names, list(self.shares))]

    def of_entries(self, lists: LoggedLists) -> Values:
        names = lists.entries.field("system")
        # An engine that listed several outputs would show its first.
        keys = lists.row * (len(self.shares) + 1) + engine_codes(names, list(self.shares)) + 1
        shares, first = np.zeros(len(keys)), np.unique(keys, return_index=True)[1]
        shares[first] = self._shares_of(names)[first]
        return shares / np.maximum(lists.sum(shares), 1e-12)[lists.row]

    def of_shown(self, table: pa.Table) -> Values:
        return self._shares_of(table[SYSTEM])
