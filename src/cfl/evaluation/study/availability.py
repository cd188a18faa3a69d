"""Which engines a log could call when, and how it shares its traffic among them now."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from cfl.evaluation.study.clock import Clock
from cfl.evaluation.study.filters import During, InList, RatedForAll, RowFilter
from cfl.evaluation.study.list_arrays import FAVOURED, Mask, Values
from cfl.evaluation.study.same_sources import SameSources

Span = tuple[float, float]
ALWAYS: Span = (-math.inf, math.inf)
# An engine was away where it missed this many requests, at the rate of its nearest few. Chance
# makes such a gap once in 10,000 logs.
MISSED_REQUESTS, NEAREST_REQUESTS = 15, 10
# Shares are taken to have changed at this p-value, which allows for all the cuts that are tried.
CHANGE_P_VALUE, CUTS_TRIED, FEWEST_ROWS = 1e-5, 200, 40


class EngineAvailability:
    shares: dict[str, float]
    """Of all the requests, rated or not."""
    latest_shares: dict[str, float]
    latest_since: float
    """When the shares last changed, by the study's clock."""
    spans: dict[str, Span]
    """From each engine's first request to its last, where it joined late or left."""

    def __init__(
        self,
        clock: Clock,
        same_sources: SameSources | None,
        times: Values,
        shown: NDArray[np.int16],
        offered: dict[str, Mask],
    ) -> None:
        """Take each request's time, its engine's index, and whether it had each engine, all [B]."""
        engines = list(offered)
        self._clock, self._same_sources = clock, same_sources
        self._always_offered = {name for name in engines if offered[name].all()}
        self.shares = self.latest_shares = _shares(shown, engines)
        self.latest_since, self.spans = -math.inf, dict.fromkeys(engines, ALWAYS)

        order = np.argsort(times, kind="stable")[: np.isfinite(times).sum()]
        times, shown = times[order], shown[order]
        # In a shared task, or a file that is sorted by engine, the order of the rows says nothing.
        if same_sources or not len(order) or not (clock.has_times or _is_shuffled(shown)):
            return
        self.spans = {name: _span(times, offered[name][order]) for name in engines}
        start = _latest_change(times, shown)
        if start:
            self.latest_since = times[start]
        self.latest_shares = self._among_remaining(_shares(shown[start:], engines))

    def _among_remaining(self, shares: dict[str, float]) -> dict[str, float]:
        remaining = {name: 0.0 if self._has_left(name) else shares[name] for name in shares}
        total = sum(remaining.values())
        return {name: share / total for name, share in remaining.items()} if total else shares

    def _has_left(self, engine: str) -> bool:
        return self.spans[engine][1] < math.inf

    @property
    def explores(self) -> bool:
        return max(self.shares.values()) < 1

    @property
    def favourite(self) -> str | None:
        """The engine in production, where one is shown far more than any other."""
        shares = self.latest_shares
        first, second, *_ = sorted(shares, key=lambda name: -shares[name])
        return first if shares[first] > FAVOURED * shares[second] else None

    @property
    def gone(self) -> list[str]:
        """The engines that can no longer be called, unless that would be all of them."""
        gone = list(filter(self._has_left, self.spans))
        return gone if len(gone) < len(self.spans) else []

    @property
    def changes(self) -> list[float]:
        """The times at which a new period began."""
        return sorted(filter(math.isfinite, [self.latest_since, *self._changes_of(self.spans)]))

    def _changes_of(self, engines: Iterable[str]) -> list[float]:
        times = []
        for name in engines:
            since, until = self.spans.get(name, ALWAYS)
            times += [since, math.nextafter(until, math.inf)]
        return list(filter(math.isfinite, times))

    def while_running(self, engines: Sequence[str]) -> list[RowFilter]:
        """Select the rows from the time, or of the sources, that all these engines had."""
        if not engines:
            return []
        if self._same_sources:
            is_complete = self._same_sources.is_complete
            return [] if is_complete else [RatedForAll(self._same_sources, engines)]
        spans = [self.spans.get(name, ALWAYS) for name in engines]
        common = max(since for since, _ in spans), min(until for _, until in spans)
        return [] if common == ALWAYS else [During(self._clock, *common)]

    def where_listed(self, engines: Sequence[str]) -> list[RowFilter]:
        """Select the rows whose list has an output of each of these engines."""
        lacking = self.not_always_offered(engines)
        return [InList(lacking)] if lacking else []

    def not_always_offered(self, engines: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in engines if name not in self._always_offered)

    def since_last_change(self, engines: Sequence[str]) -> list[RowFilter]:
        """Select the rows since one of these engines last joined or left."""
        changes = self._changes_of(engines)
        return [During(self._clock, max(changes))] if changes else []

    def in_latest_period(self) -> list[RowFilter]:
        """Select the rows since the shares last changed."""
        return [] if self.latest_since == -math.inf else [During(self._clock, self.latest_since)]

    def describe_spans(self) -> list[str]:
        """Say when each engine ran, of those that joined late or left."""
        phrases = []
        for name, (since, until) in self.spans.items():
            start = f" from {self._clock.describe(since)}" if math.isfinite(since) else ""
            end = f" until {self._clock.describe(until)}" if math.isfinite(until) else ""
            if start or end:
                phrases.append(f"{name} ran{start}{end}")
        return phrases


def _shares(shown: NDArray[np.int16], engines: Sequence[str]) -> dict[str, float]:
    counts = np.bincount(shown[shown >= 0], minlength=len(engines))
    return dict(zip(engines, (counts / max(counts.sum(), 1)).tolist(), strict=True))


def _is_shuffled(shown: NDArray[np.int16]) -> bool:
    return int(np.count_nonzero(np.diff(shown))) > 3 * len(np.unique(shown))


def _span(times: Values, is_present: Mask) -> Span:
    rows = np.flatnonzero(is_present)
    if len(rows) <= NEAREST_REQUESTS:
        return ALWAYS
    first_gap = (rows[NEAREST_REQUESTS] - rows[0]) / NEAREST_REQUESTS
    last_gap = (rows[-1] - rows[-1 - NEAREST_REQUESTS]) / NEAREST_REQUESTS
    since, until = float(times[rows[0]]), float(times[rows[-1]])
    # Rows with one time are in no known order.
    joined = np.searchsorted(times, since) > MISSED_REQUESTS * first_gap
    left = len(times) - np.searchsorted(times, until, "right") > MISSED_REQUESTS * last_gap
    return since if joined else -math.inf, until if left else math.inf


def _latest_change(times: Values, shown: NDArray[np.int16]) -> int:
    """The first row of the last stretch with steady shares, by binary segmentation."""
    start = 0
    while len(shown) - start >= 2 * FEWEST_ROWS:
        evenly = np.linspace(start + FEWEST_ROWS, len(shown) - FEWEST_ROWS, CUTS_TRIED)
        cuts = np.unique(np.searchsorted(times, times[evenly.astype(int)]))
        cuts = cuts[cuts >= start + FEWEST_ROWS]
        engines, codes = np.unique(shown[start:], return_inverse=True)
        if not len(cuts) or len(engines) < 2:
            break
        counts = [np.bincount(run, minlength=len(engines)) for run in np.split(codes, cuts - start)]
        *before_cuts, total = np.cumsum(counts, axis=0)
        statistics = [_g_statistic(np.array([before, total - before])) for before in before_cuts]
        if max(statistics) < chdtri(len(engines) - 1, CHANGE_P_VALUE):
            break
        start = int(cuts[np.argmax(statistics)])
    return start


def _g_statistic(counts: NDArray[np.int64]) -> float:
    """Twice the log-likelihood ratio for two rows of counts having different shares."""
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return 2 * float((counts * np.log(np.maximum(counts, 1) / expected)).sum())
