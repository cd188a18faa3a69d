"""One kind of feedback in some logs: what of it is plausible, and how much each rater counts."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cfl.feedback.base import FeedbackItem, FeedbackKind, ImplausibleFeedback, Texts
from cfl.logging.schema import EDITOR, Rows
from cfl.logging.store import Log

USUAL_ROWS = 5000
# A rater's share is limited to this or, among a few raters, to twice an equal share.
MAX_SHARE = 0.25
# But anybody may give this many.
FREE_ROWS = 25
# A rater is distrusted when this many of their values, and most of them, are implausible. So are
# the unnamed raters together.
STRIKES = 5
DISTRUSTED = "from raters who mostly gave junk"


@dataclass(frozen=True)
class FeedbackCounts:
    """Of one kind of feedback, in rows."""

    kind: str
    used: int
    left_out: dict[str, int] = field(default_factory=dict)
    """By cause."""
    limited_raters: int = 0
    """Those who gave so much that each of their rows counts for less."""

    def without(self, causes: Mapping[str, int]) -> "FeedbackCounts":
        left_out = dict(Counter(self.left_out) + Counter(causes))
        return replace(self, used=max(self.used - sum(causes.values()), 0), left_out=left_out)


@dataclass(frozen=True)
class FeedbackBatch:
    """B lessons, each with its row and its weight."""

    rows: Rows
    feedback_items: Sequence[FeedbackItem]
    weights: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.feedback_items)

    def take(self, chosen: Sequence[int] | NDArray[np.int64]) -> "FeedbackBatch":
        feedback_items = [self.feedback_items[k] for k in chosen]
        return FeedbackBatch(
            self.rows.take(chosen), feedback_items, self.weights[np.asarray(chosen, np.int64)]
        )


class ScreenedFeedback:
    def __init__(self, kind: FeedbackKind, logs: Sequence[Log]) -> None:
        self.kind, self.logs = kind, logs
        kind.study(self._usual(), ((texts, value) for texts, value, _ in self._all_values()))
        accepted, rejected, causes = Counter[Any](), Counter[Any](), Counter[str]()
        for texts, value, editor in self._all_values():
            try:
                kind.feedback_items(texts, value)
                accepted[editor] += 1
            except ImplausibleFeedback as cause:
                rejected[editor] += 1
                causes[str(cause)] += 1
        self._weights = {
            editor: 0.0
            for editor, count in rejected.items()
            if count >= max(STRIKES, accepted[editor] + 1)
        }
        causes[DISTRUSTED] = sum(accepted.pop(editor, 0) for editor in self._weights)
        self._weights |= (limited := _limits(accepted))
        self.counts = FeedbackCounts(kind.name, accepted.total(), dict(+causes), len(limited))

    def on(self, logs: Sequence[Log]) -> "ScreenedFeedback":
        """The same screen and weights, for views of its logs."""
        other = copy.copy(self)
        other.logs = logs
        return other

    def _usual(self) -> list[Texts]:
        share, random = USUAL_ROWS / sum(log.rows for log in self.logs), np.random.default_rng(0)
        tables = (table for log in self.logs for table in log.tables(["x", "y"]))
        sampled = (table.filter(random.random(len(table)) < share) for table in tables)
        return [(row["x"], row["y"]) for table in sampled for row in table.to_pylist()]

    @property
    def columns(self) -> list[str]:
        return ["x", "y", self.kind.column, EDITOR]

    def _values(self, table: pa.Table) -> Iterator[tuple[Texts, Any, str | None]]:
        cells = zip(*(table[name].to_pylist() for name in self.columns), strict=True)
        return (((x, y), value, editor) for x, y, value, editor in cells)

    def _all_values(self) -> Iterator[tuple[Texts, Any, str | None]]:
        for table in (table for log in self.logs for table in log.tables(self.columns)):
            yield from self._values(table.filter(table[self.kind.column].is_valid()))

    def feedback_items_in(self, table: pa.Table) -> Iterator[tuple[Sequence[FeedbackItem], float]]:
        """Of each row, with their weight. The table has at least the survey's `columns`."""
        for texts, value, editor in self._values(table):
            weight = self._weights.get(editor, 1.0)
            try:
                yield (
                    self.kind.feedback_items(texts, value) if weight and value is not None else (),
                    weight,
                )
            except ImplausibleFeedback:
                yield (), weight

    def all_blocks(self, limit: float = np.inf, seed: int = 0) -> Iterator[FeedbackBatch]:
        return (block for log in self.logs for block in self.blocks(log, limit, seed))

    def blocks(self, log: Log, limit: float = np.inf, seed: int = 0) -> Iterator[FeedbackBatch]:
        """With a `limit`, a random sample that has about so many rows in all the logs."""
        random = np.random.default_rng(seed)
        for shard in log.manifest.shards if self.kind.column in log.manifest.filled else ():
            table = log.read_shard(shard)
            table = table.filter(table[self.kind.column].is_valid())
            table = table.filter(random.random(len(table)) < limit / max(self.counts.used, 1))
            found = self.feedback_items_in(table)
            for rows in log.blocks_of(shard, table):
                own = zip(range(len(rows)), found, strict=False)
                if flat := [(row, one, weight) for row, (some, weight) in own for one in some]:
                    places, feedback_items, weights = zip(*flat, strict=True)
                    yield FeedbackBatch(rows.take(places), feedback_items, np.array(weights))


def _limits(counts: Counter[Any]) -> dict[Any, float]:
    """The weight of each row of those raters who gave more than their share."""
    # A row without a rater is a rater of its own.
    raters = len(counts.keys() - {None}) + counts[None]
    if (share := max(MAX_SHARE, 2 / max(raters, 1))) >= 1:
        return {}
    total = counts.total()
    allowed = {
        editor: max(FREE_ROWS, (total - count) * share / (1 - share)) / count
        for editor, count in counts.items()
        if editor is not None
    }
    return {editor: weight for editor, weight in allowed.items() if weight < 1}
