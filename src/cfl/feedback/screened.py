"""One kind of feedback in some logs: what of it is plausible, and how much each rater counts."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.feedback.base import FeedbackItem, FeedbackKind, ImplausibleFeedback, Texts
from cfl.logging.schema import EDITOR, Rows
from cfl.logging.store import Log

SAMPLE_ROWS = 5000
# One rater's plausible but bad edits could otherwise decide a model. Among a few raters the limit
# is twice an equal share instead, or three honest translators would lose much of their weight.
MAX_SHARE = 0.25
# In a small log, some honest rater nearly always has more than that share.
FREE_ROWS = 25
# The screen passes about an eighth of unrelated text, so a rater who mostly gives junk loses all.
# With fewer rejections than this, honest raters would be caught too.
MIN_REJECTIONS = 5
DISTRUSTED = "from raters who mostly gave junk"

Editor = str | None
"""Who gave a row's feedback, if the log says."""


@dataclass(frozen=True)
class FeedbackCounts:
    """How many rows of one kind of feedback were used, and how many were left out."""

    kind: str
    used: int
    left_out: dict[str, int] = field(default_factory=dict)
    """By cause."""
    limited_raters: int = 0
    """Those who gave so much that each of their rows counts for less."""

    def without(self, causes: Mapping[str, int]) -> "FeedbackCounts":
        """Return the counts after leaving out further rows, which are given by cause."""
        left_out = dict(Counter(self.left_out) + Counter(causes))
        return replace(self, used=max(self.used - sum(causes.values()), 0), left_out=left_out)


@dataclass(frozen=True)
class FeedbackBatch:
    """B items of feedback, each with its row and its weight."""

    rows: Rows
    feedback_items: Sequence[FeedbackItem]
    weights: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.feedback_items)

    def take(self, places: Sequence[int] | NDArray[np.int64]) -> "FeedbackBatch":
        items = [self.feedback_items[place] for place in places]
        weights = self.weights[np.asarray(places, np.int64)]
        return FeedbackBatch(self.rows.take(places), items, weights)


class ScreenedFeedback:
    """The plausible feedback of one kind in some logs, with a weight for each rater."""

    def __init__(self, kind: FeedbackKind, logs: Sequence[Log]) -> None:
        self.kind = kind
        self.logs = logs
        kind.calibrate(self._sample(), ((texts, value) for texts, value, _ in self._all_values()))
        accepted: Counter[Editor] = Counter()
        rejected: Counter[Editor] = Counter()
        causes: Counter[str] = Counter()
        for texts, value, editor in self._all_values():
            try:
                kind.feedback_items(texts, value)
                accepted[editor] += 1
            except ImplausibleFeedback as cause:
                rejected[editor] += 1
                causes[str(cause)] += 1

        # Rows without a rater count as one rater here, so that a wrong column teaches nothing.
        self._weights: dict[Editor, float] = {}
        for editor, count in rejected.items():
            if count >= MIN_REJECTIONS and count > accepted[editor]:
                self._weights[editor] = 0.0
                if accepted[editor]:
                    causes[DISTRUSTED] += accepted.pop(editor)
        limited = _limited_weights(accepted)
        self._weights |= limited
        self.counts = FeedbackCounts(kind.name, accepted.total(), dict(causes), len(limited))

    def for_views(self, logs: Sequence[Log]) -> "ScreenedFeedback":
        """Return a copy that reads views of its logs, with the same screen and weights."""
        other = copy.copy(self)
        other.logs = logs
        return other

    @property
    def columns(self) -> list[str]:
        return ["x", "y", self.kind.column, EDITOR]

    def _sample(self) -> list[Texts]:
        share = SAMPLE_ROWS / sum(log.rows for log in self.logs)
        random = np.random.default_rng(0)
        sample = []
        for log in self.logs:
            for table in log.tables(["x", "y"]):
                rows = table.filter(random.random(len(table)) < share).to_pylist()
                sample += [(row["x"], row["y"]) for row in rows]
        return sample

    def _values(self, table: pa.Table) -> Iterator[tuple[Texts, Any, Editor]]:
        columns = [table[name].to_pylist() for name in self.columns]
        for source, shown, value, editor in zip(*columns, strict=True):
            yield (source, shown), value, editor

    def _all_values(self) -> Iterator[tuple[Texts, Any, Editor]]:
        for log in self.logs:
            for table in log.tables(self.columns):
                yield from self._values(table.filter(table[self.kind.column].is_valid()))

    def feedback_items_in(self, table: pa.Table) -> Iterator[tuple[Sequence[FeedbackItem], float]]:
        """Yield the items of each row, if any, and their weight. The table has `self.columns`."""
        for texts, value, editor in self._values(table):
            weight = self._weights.get(editor, 1.0)
            items: Sequence[FeedbackItem] = ()
            if weight and value is not None:
                with suppress(ImplausibleFeedback):
                    items = self.kind.feedback_items(texts, value)
            yield items, weight

    def all_batches(self, limit: float = np.inf, seed: int = 0) -> Iterator[FeedbackBatch]:
        """Yield the `blocks` of each log in turn."""
        for log in self.logs:
            yield from self.batches(log, limit, seed)

    def batches(self, log: Log, limit: float = np.inf, seed: int = 0) -> Iterator[FeedbackBatch]:
        """Yield a log's feedback in batches. A `limit` samples about so many rows of all logs."""
        if self.kind.column not in log.manifest.filled:
            return
        random = np.random.default_rng(seed)
        for shard in log.manifest.shards:
            table = log.read_shard(shard)
            table = table.filter(table[self.kind.column].is_valid())
            table = table.filter(random.random(len(table)) < limit / max(self.counts.used, 1))
            items_by_row = self.feedback_items_in(table)
            for rows in log.blocks_of(shard, table):
                places, items, weights = [], [], []
                for place, (row_items, weight) in enumerate(islice(items_by_row, len(rows))):
                    for item in row_items:
                        places.append(place)
                        items.append(item)
                        weights.append(weight)
                if items:
                    yield FeedbackBatch(rows.take(places), items, np.array(weights))


def _limited_weights(counts: Counter[Editor]) -> dict[Editor, float]:
    """Return the weight of each row for those raters who gave more than their share."""
    # A row without a rater is a rater of its own.
    rater_count = len(counts.keys() - {None}) + counts[None]
    share = max(MAX_SHARE, 2 / max(rater_count, 1))
    if share >= 1:
        return {}
    total = counts.total()
    weights: dict[Editor, float] = {}
    for editor, count in counts.items():
        allowed = max(FREE_ROWS, (total - count) * share / (1 - share))
        if editor is not None and allowed < count:
            weights[editor] = allowed / count
    return weights
