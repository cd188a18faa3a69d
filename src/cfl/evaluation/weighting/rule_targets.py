"""Targets that choose among a request's logged candidates, or its engines, by a plain rule."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from cfl.evaluation.study.alternatives import Alternatives, showed_usual_output
from cfl.evaluation.study.list_arrays import LoggedLists, Values, chances_of_engines, engine_codes
from cfl.evaluation.weighting.targets import ShardTask, Target
from cfl.evaluation.weighting.terms import Terms, terms_of_choice, terms_of_table
from cfl.logging.schema import CHANCES, SYSTEM, Rows
from cfl.logging.store import Log
from cfl.policies.policy import Distribution
from cfl.rewards.base import RewardModel

LATEST_ROWS = 20


@dataclass(frozen=True)
class Rule(Target):
    alternatives: Alternatives

    @abstractmethod
    def chances_of_entries(self, lists: LoggedLists) -> Values: ...

    def chances_without_lists(self, table: pa.Table) -> Values:
        raise NotImplementedError

    @property
    def has_outputs(self) -> bool:
        return self.alternatives.has_texts

    def columns(self) -> list[str]:
        lists = [*self.alternatives.text_columns, *self.alternatives.columns]
        return ["reward", "log_propensity", "bucket", SYSTEM, *lists]

    def best_outputs(self, log: Log, rows: Rows) -> list[str] | None:
        return None if len(self.engines) > 1 else self.alternatives.best_outputs(self, rows)

    def terms(self, task: ShardTask, table: pa.Table, model: RewardModel | None) -> Iterator[Terms]:
        if model is not None:
            yield from self._with_predictions(task, table, model)
            return
        chances = self.alternatives.chances_of_shown(self, table)
        with np.errstate(divide="ignore"):
            log_weight = np.log(chances) - table["log_propensity"].to_numpy()
        yield terms_of_table(table, log_weight)

    def _with_predictions(
        self, task: ShardTask, table: pa.Table, model: RewardModel
    ) -> Iterator[Terms]:
        """The model rates only the entries that the rule might show."""
        all_chances = iter(self.chances_of_entries(LoggedLists(table)).tolist())
        for rows in task.log.blocks_of(task.shard, table):
            outputs, positive = [], []
            for item in rows.inputs:
                chances = list(islice(all_chances, len(item.candidates)))
                outputs.append(list(compress(item.candidates, chances)))
                positive += [chance for chance in chances if chance]
            log_probs = torch.tensor(positive, dtype=torch.float64).log()
            yield terms_of_choice(rows, Distribution(outputs, log_probs), model)


class FirstCandidate(Rule):
    name = "the first candidate"

    def chances_of_entries(self, lists: LoggedLists) -> Values:
        return lists.is_first.astype(float)


class UsualChoice(Rule):
    """What the logging policy shows when it does not explore, going by the propensities."""

    name = "the usual choice"

    def chances_of_entries(self, lists: LoggedLists) -> Values:
        is_usual = lists.is_usual
        return np.where(lists.sum(is_usual)[lists.row] > 0, is_usual, lists.probabilities)

    def chances_without_lists(self, table: pa.Table) -> Values:
        return showed_usual_output(table).astype(float)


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

    def chances_of_entries(self, lists: LoggedLists) -> Values:
        codes = engine_codes(lists.engines, list(self.shares))
        # An engine that listed several outputs would show its first.
        row_and_engine = lists.row * (len(self.shares) + 1) + codes + 1
        first = np.unique(row_and_engine, return_index=True)[1]
        shares = np.zeros(len(codes))
        shares[first] = self._share_by_code[codes[first]]
        return shares / np.maximum(lists.sum(shares), 1e-12)[lists.row]

    def chances_without_lists(self, table: pa.Table) -> Values:
        return self._share_by_code[engine_codes(table[SYSTEM], list(self.shares))]

    @property
    def _share_by_code(self) -> Values:
        # Any other engine has the code -1.
        return np.array([*self.shares.values(), 0.0])


@dataclass(frozen=True)
class EngineBesideRival(EngineMix):
    """One engine, with each time counting as far as it and its rival both had traffic.

    Otherwise the few heavy rows of an engine at its floor would drown all that came before. The
    factor is the same for both, and is fixed before the draw (Hadad et al. 2021). It is a mean over
    the latest rows, so that it favours no kind of request.
    """

    rival: str

    def columns(self) -> list[str]:
        return [*super().columns(), CHANCES]

    def chances_without_lists(self, table: pa.Table) -> Values:
        variances = (1 / chances_of_engines(table, [*self.engines, self.rival])).sum(1)
        latest = pd.Series(variances).rolling(LATEST_ROWS, min_periods=1).mean().to_numpy()
        return super().chances_without_lists(table) / latest
