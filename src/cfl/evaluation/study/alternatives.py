"""What each request could have been shown: the entries of its list, or only some engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from cfl.evaluation.study.availability import EngineAvailability
from cfl.evaluation.study.filters import CouldBeDrawn, RowFilter
from cfl.evaluation.study.list_arrays import (
    LoggedLists,
    Mask,
    Values,
    chances_of_engines,
    engine_codes,
)
from cfl.features.lists import Lists
from cfl.logging.schema import CHANCES, SYSTEM, Rows
from cfl.texts import canonical

# An output with at least this propensity was the rule, and any other an exception.
USUAL_CHANCE = 0.65


class Chooser(Protocol):
    """A rule that chooses among a request's alternatives."""

    @property
    def engines(self) -> Sequence[str]: ...

    def chances_of_entries(self, lists: LoggedLists) -> Values:
        """Return its chance of showing each entry, [N]."""

    def chances_without_lists(self, table: pa.Table) -> Values:
        """Return its chance of showing what each row showed, [B]."""


@dataclass(frozen=True)
class UsualOutputs:
    """The outputs, in some rows, that were far likelier to be shown than any other."""

    share: float
    """Of the requests that had one. Where that must be estimated, it is rather too high."""
    engines: pa.Array | pa.ChunkedArray
    first_in_list: int = 0


class Alternatives(ABC):
    has_texts: bool
    """Whether the outputs that were not shown are known, so that a model can rate them."""
    columns: tuple[str, ...]
    """What `offered` and `usual_outputs` read, besides the engine and the propensity."""
    text_columns: tuple[str, ...]
    """What `chances_of_shown` reads as well."""

    @abstractmethod
    def offered(self, table: pa.Table, engines: Sequence[str]) -> Mask:
        """Return whether each row is known to have had each of E engines on offer, as [B, E]."""

    @abstractmethod
    def chances_of_shown(self, rule: Chooser, table: pa.Table) -> Values:
        """Return the rule's chance of showing what each row showed, [B]."""

    @abstractmethod
    def best_outputs(self, rule: Chooser, rows: Rows) -> list[str]:
        """Return the rule's likeliest choice for each row, as a text or an engine's name."""

    @abstractmethod
    def usual_outputs(self, table: pa.Table) -> UsualOutputs: ...

    @abstractmethod
    def as_today(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        """Select the rows on which a policy that calls these engines had what it has today."""

    @abstractmethod
    def with_all(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        """Select the requests that could have gone to each of these engines."""


class CandidateLists(Alternatives):
    """Each row lists the outputs among which the shown one was chosen."""

    has_texts = True
    columns = ("candidates",)
    text_columns = ("y",)

    def offered(self, table: pa.Table, engines: Sequence[str]) -> Mask:
        return LoggedLists(table).offer(engines)

    def chances_of_shown(self, rule: Chooser, table: pa.Table) -> Values:
        # Several entries may spell the text that was shown.
        lists, shown = LoggedLists(table), list(map(canonical, table["y"].to_pylist()))
        chances = rule.chances_of_entries(lists)
        possible = np.flatnonzero(chances)
        texts = lists.entries.field("text").take(possible).to_pylist()
        entries = zip(texts, lists.row[possible].tolist(), strict=True)
        chances[possible] *= [canonical(text) == shown[row] for text, row in entries]
        return lists.sum(chances)

    def best_outputs(self, rule: Chooser, rows: Rows) -> list[str]:
        chances = rule.chances_of_entries(LoggedLists(rows.to_table()))
        lists = Lists(rows.inputs)
        return [lists.candidates[entry].text for entry in lists.best_entries(chances)]

    def usual_outputs(self, table: pa.Table) -> UsualOutputs:
        lists = LoggedLists(table)
        is_usual = lists.is_usual
        share = is_usual.sum() / len(table)
        return UsualOutputs(share, lists.engines.filter(is_usual), lists.is_first[is_usual].sum())

    def as_today(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        return availability.since_last_change(engines)

    def with_all(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        return availability.where_listed(engines)


class ShownOnly(Alternatives):
    """Each row has only the output that was shown, and perhaps the name of its engine."""

    has_texts = False
    columns: tuple[str, ...] = ()
    text_columns = ()

    def offered(self, table: pa.Table, engines: Sequence[str]) -> Mask:
        return engine_codes(table[SYSTEM], engines)[:, None] == np.arange(len(engines))

    def chances_of_shown(self, rule: Chooser, table: pa.Table) -> Values:
        return rule.chances_without_lists(table)

    def best_outputs(self, rule: Chooser, rows: Rows) -> list[str]:
        return list(rule.engines) * len(rows)

    def usual_outputs(self, table: pa.Table) -> UsualOutputs:
        # A row that showed its usual output stands for the requests that explored instead, too.
        is_usual = showed_usual_output(table)
        weights = is_usual / np.exp(table["log_propensity"].to_numpy()).clip(min=0.5)
        share = weights.mean() + 3 * weights.std() / np.sqrt(len(table))
        return UsualOutputs(share, table[SYSTEM].filter(is_usual))

    def as_today(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        return availability.while_running(engines)

    def with_all(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        return availability.while_running(engines)


class DrawnEngines(ShownOnly):
    """cfl drew each row's engine, so it is known which others that row could have had."""

    columns = (CHANCES,)

    def offered(self, table: pa.Table, engines: Sequence[str]) -> Mask:
        return chances_of_engines(table, engines) > 0

    def as_today(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        return self.with_all(availability, engines)

    def with_all(self, availability: EngineAvailability, engines: Sequence[str]) -> list[RowFilter]:
        lacking = availability.not_always_offered(engines)
        return [CouldBeDrawn(lacking)] if lacking else []


def showed_usual_output(table: pa.Table) -> Mask:
    """Return whether each row's propensity is so high that the row cannot have explored, [B]."""
    return np.exp(table["log_propensity"].to_numpy()) >= USUAL_CHANCE
