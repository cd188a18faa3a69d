"""Ratings as lessons for a network, word by word.

A counterfactual objective only reorders the few outputs of a list. These lessons reach any word.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cfl.evaluation.held_out import is_held_out
from cfl.features.tokens import TOKEN
from cfl.learners.offline.lessons.blame import Blame
from cfl.logging.feedback.base import Grades, Lesson
from cfl.logging.feedback.survey import Survey, Tally, Taught
from cfl.logging.rated_logs import RatedLogs
from cfl.logging.schema import Rows
from cfl.logging.store import Log, only_rated
from cfl.records import Marked, Span

FITTED_ROWS = 20_000


@dataclass(frozen=True)
class Doubted(Lesson):
    """Each word is a span, whose gravity is its chance of being wrong."""

    shown: Marked
    reward: float

    @property
    def rating(self) -> float:
        return self.reward

    def grades(self, texts: Sequence[str]) -> Grades:
        return np.full(len(texts), np.nan)

    @property
    def pair(self) -> None:
        return None

    @property
    def marked(self) -> Marked:
        return self.shown


class RatedWords:
    """Rows that have any of the `others` are left to those, which say more than a rating."""

    passes = 1

    def __init__(self, logs: RatedLogs, others: Sequence[Survey], seed: int) -> None:
        self.logs, self.tally = logs.logs, Tally("ratings", logs.rated)
        self._columns = [survey.kind.column for survey in others]
        sample = Rows.head_of(logs.sample(FITTED_ROWS / logs.rated, seed), FITTED_ROWS)
        self._blame = Blame(sample.take(np.flatnonzero(~is_held_out(sample.buckets))))

    def blocks(self, log: Log) -> Iterator[Taught]:
        for shard in log.manifest.shards:
            table = only_rated(log.read_shard(shard))
            for column in self._columns:
                table = table.filter(table[column].is_null())
            for rows in log.blocks_of(shard, table):
                lessons = map(_lesson, rows.texts, self._blame.doubts(rows), rows.rewards.tolist())
                yield Taught(rows, list(lessons), np.ones(len(rows)))


def _lesson(text: str, doubts: Grades, reward: float) -> Doubted:
    words = zip(TOKEN.finditer(text), doubts.tolist(), strict=True)
    return Doubted(Marked(text, [Span(*word.span(), doubt) for word, doubt in words]), reward)
