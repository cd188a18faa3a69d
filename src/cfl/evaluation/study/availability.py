"""Which engines a log could call when, and how it shares its traffic among them now."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import chdtri

from cfl.evaluation.study.clock import Clock
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import SYSTEM

Span = tuple[float, float]
ALWAYS: Span = (-math.inf, math.inf)
# An engine was away where it missed this many turns, at the rate of its nearest few. Chance makes
# such a gap once in 10,000 logs.
MISSED_TURNS, NEAREST_TURNS = 15, 10
# Shares are taken to have changed at this p-value, which allows for all the places that are tried.
CHANGE_P_VALUE, PLACES_TRIED, FEWEST_ROWS = 1e-5, 200, 40
# One engine is in production where it has this many times the share of any other.
FAVOURED = 2


@dataclass(frozen=True)
class EngineAvailability:
    shares: dict[str, float]
    """Of all the requests, rated or not."""
    latest_shares: dict[str, float]
    latest_since: float
    """When the shares last changed, by the study's clock."""
    spans: dict[str, Span]
    """From each engine's first request to its last, where it joined late or left."""
    in_every_list: frozenset[str]
    """The engines that no request lacked."""

    @classmethod
    def of(cls, logs: RatedLogs, clock: Clock, is_ordered: bool) -> "EngineAvailability":
        """Unless `is_ordered`, the rows' times say nothing, as in a shared task."""
        engines = logs.systems
        times, shown, offered = _read(logs, clock)
        shares = _shares(shown, engines)
        everywhere = frozenset(name for name, rows in offered.items() if rows.all())
        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        times, shown = times[order], shown[order]
        if not (is_ordered and len(order) and (clock.has_times or _is_shuffled(shown))):
            return cls(shares, shares, -math.inf, dict.fromkeys(engines, ALWAYS), everywhere)
        spans = {
            name: _span(times, offered[name][order] if offered else shown == code)
            for code, name in enumerate(engines)
        }
        start = _latest_change(times, shown)
        since = times[start] if start else -math.inf
        latest = _shares(shown[start:], engines)
        staying = {name: share * (spans[name][1] == math.inf) for name, share in latest.items()}
        if total := sum(staying.values()):
            latest = {name: share / total for name, share in staying.items()}
        return cls(shares, latest, since, spans, everywhere)

    @property
    def explores(self) -> bool:
        return max(self.shares.values()) < 1

    @property
    def favourite(self) -> str | None:
        """The engine in production, where one is shown far more than any other."""
        shares = self.latest_shares
        first, *others = sorted(shares, key=lambda name: -shares[name])
        second = max((shares[name] for name in others), default=0)
        return first if shares[first] > FAVOURED * second else None

    @property
    def gone(self) -> list[str]:
        """The engines that can no longer be called."""
        found = [name for name, (_, until) in self.spans.items() if until < math.inf]
        return found if len(found) < len(self.spans) else []

    def span_of(self, engines: Sequence[str]) -> Span:
        """While all of them could be called."""
        spans = [ALWAYS, *(self.spans.get(name, ALWAYS) for name in engines)]
        return max(since for since, _ in spans), min(until for _, until in spans)

    def last_change_among(self, engines: Sequence[str]) -> float:
        """When one of them last joined or left."""
        return max(self._changes_among(engines), default=-math.inf)

    @property
    def changes(self) -> list[float]:
        """The times at which a new period began."""
        times = [self.latest_since, *self._changes_among(list(self.spans))]
        return sorted(filter(math.isfinite, times))

    def _changes_among(self, engines: Sequence[str]) -> list[float]:
        spans = [self.spans.get(name, ALWAYS) for name in engines]
        ends = [end for since, until in spans for end in (since, math.nextafter(until, math.inf))]
        return list(filter(math.isfinite, ends))


def engine_codes(names: pa.ChunkedArray | pa.Array, engines: Sequence[str]) -> NDArray[np.intp]:
    """Each name's place among the engines, or -1."""
    places = pc.index_in(names, pa.array(engines, pa.string())).fill_null(-1)
    return places.to_numpy(zero_copy_only=False).astype(np.intp)


def offered_in(table: pa.Table, engines: Sequence[str]) -> NDArray[np.bool_]:
    """[B, E]: whether each row's list has an output of each engine."""
    lists = table["candidates"].combine_chunks()
    codes = engine_codes(lists.flatten().field("system"), engines)
    offered = np.zeros((len(table), len(engines) + 1), dtype=bool)
    offered[pc.list_parent_indices(lists).to_numpy(), codes] = True
    return offered[:, :-1]


def _read(
    logs: RatedLogs, clock: Clock
) -> tuple[NDArray[np.float64], NDArray[np.int16], dict[str, NDArray[np.bool_]]]:
    """Each row's time and engine and, where there are lists, which rows had each engine."""
    engines, has_lists = logs.systems, logs.has_candidates
    times, shown, offered = [], [], []
    for table in logs.tables([SYSTEM, clock.column, *["candidates"] * has_lists]):
        times.append(clock(table))
        shown.append(engine_codes(table[SYSTEM], engines).astype(np.int16))
        if has_lists:
            offered.append(offered_in(table, engines))
    by_engine = dict(zip(engines, np.concatenate(offered).T, strict=True)) if has_lists else {}
    return np.concatenate(times), np.concatenate(shown), by_engine


def _shares(shown: NDArray[np.int16], engines: Sequence[str]) -> dict[str, float]:
    counts = np.bincount(shown[shown >= 0], minlength=len(engines))
    return dict(zip(engines, (counts / max(counts.sum(), 1)).tolist(), strict=True))


def _is_shuffled(shown: NDArray[np.int16]) -> bool:
    """A file that is sorted by engine is not in the order of time."""
    return int(np.count_nonzero(np.diff(shown))) > 3 * len(np.unique(shown))


def _span(times: NDArray[np.float64], is_present: NDArray[np.bool_]) -> Span:
    rows = np.flatnonzero(is_present)
    if len(rows) <= NEAREST_TURNS:
        return ALWAYS
    first_gap = (rows[NEAREST_TURNS] - rows[0]) / NEAREST_TURNS
    last_gap = (rows[-1] - rows[-1 - NEAREST_TURNS]) / NEAREST_TURNS
    since, until = float(times[rows[0]]), float(times[rows[-1]])
    # Rows with one time are in no known order.
    joined = np.searchsorted(times, since) > MISSED_TURNS * first_gap
    left = len(times) - np.searchsorted(times, until, "right") > MISSED_TURNS * last_gap
    return since if joined else -math.inf, until if left else math.inf


def _latest_change(times: NDArray[np.float64], shown: NDArray[np.int16]) -> int:
    """The first row of the last stretch with steady shares, by binary segmentation."""
    start = 0
    while len(shown) - start >= 2 * FEWEST_ROWS:
        spread = np.linspace(start + FEWEST_ROWS, len(shown) - FEWEST_ROWS, PLACES_TRIED)
        places = np.unique(np.searchsorted(times, times[spread.astype(int)]))
        places = places[places >= start + FEWEST_ROWS]
        present, codes = np.unique(shown[start:], return_inverse=True)
        if not len(places) or len(present) < 2:
            break
        pieces = np.split(codes, places - start)
        counts = np.cumsum([np.bincount(one, minlength=len(present)) for one in pieces], axis=0)
        statistics = [_g_statistic(np.array([one, counts[-1] - one])) for one in counts[:-1]]
        if max(statistics) < chdtri(len(present) - 1, CHANGE_P_VALUE):
            break
        start = int(places[np.argmax(statistics)])
    return start


def _g_statistic(counts: NDArray[np.int64]) -> float:
    """Twice the log-likelihood ratio for two rows of counts having different shares."""
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return 2 * float((counts * np.log(np.maximum(counts, 1) / expected)).sum())
