"""Single outputs that deserve a look: the worst rated, the most corrected, and the changed."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from rapidfuzz.distance import Prefix

from cfl.evaluation.weighting.targets import PolicyTarget, Target
from cfl.feedback.corrections import Corrections, edit_distance
from cfl.feedback.rated_logs import ROW, RatedLogs
from cfl.logging.schema import FAILED, Rows
from cfl.logging.store import Log, only_rated
from cfl.texts import canonical

SHOWN, SHORTLIST = 10, 2000
CORRECTIONS_READ, SOURCES_TRIED = 50_000, 200
MAX_CHARACTERS, CONTEXT = 1000, 200


@dataclass(frozen=True)
class ExampleOutput:
    """A source and its output, for a reader to look at."""

    source: str
    output: str
    other: str = ""
    """A correction, or the new model's output."""
    count: int = 1
    value: float = 0.0
    """The mean of so many ratings."""

    def shortened(self) -> "ExampleOutput":
        """Long texts start shortly before they first differ."""
        start = max(Prefix.similarity(self.output, self.other) - CONTEXT, 0)
        if max(len(self.output), len(self.other)) <= MAX_CHARACTERS:
            start = 0
        output, other = (
            _cut("…" * bool(start) + text[start:]) for text in (self.output, self.other)
        )
        return replace(self, source=_cut(self.source), output=output, other=other)


def _cut(text: str) -> str:
    return text[:MAX_CHARACTERS] + "…" if len(text) > MAX_CHARACTERS else text


@dataclass(frozen=True)
class Changes:
    """How many of some sources get another output from a new model."""

    tried: int
    changed: int
    examples: list[ExampleOutput]
    shares: dict[str, float]
    """For a router: of those sources, by the engine that it calls."""


@dataclass(frozen=True)
class WorstRated:
    examples: list[ExampleOutput]
    ties: int
    """The rows that have the lowest of all ratings."""


def worst_rated(logs: RatedLogs) -> WorstRated:
    """Return the outputs with the lowest mean rating, then the most rated, then the latest."""
    # A first pass finds the sources in bounded memory, and a second adds up all their ratings.
    shortlist = pa.array(_worst_first(logs, None)["x"].tolist(), pa.string())
    examples = [
        ExampleOutput(row.x, row.y, count=int(row.ratings), value=row.rating).shortened()
        for row in _worst_first(logs, shortlist).head(SHOWN).itertuples()
    ]
    rewards = pa.concat_tables(logs.tables(["reward"]))["reward"]
    return WorstRated(examples, pc.sum(pc.equal(rewards, pc.min(rewards))).as_py())


def _worst_first(logs: RatedLogs, sources: pa.Array | None) -> pd.DataFrame:
    """The ratings of each output of these sources or, for None, of a shortlist of all."""
    totals, sums = None, {"total": "sum", "ratings": "sum", ROW: "max"}
    for table in map(only_rated, logs.tables(["x", "y", "reward", FAILED])):
        # Where an engine failed, the rating is not of the text.
        table = table.filter(table[FAILED].is_null())
        if sources is not None:
            table = table.filter(pc.is_in(table["x"], sources))
        rows = table.to_pandas().rename(columns={"reward": "total"}).assign(ratings=1)
        totals = pd.concat([totals, rows]).groupby(["x", "y"], as_index=False, sort=False).agg(sums)
        totals["rating"] = totals["total"] / totals["ratings"]
        totals = totals.sort_values(["rating", "ratings", ROW], ascending=[True, False, False])
        if sources is None:
            totals = totals.head(SHORTLIST)
    assert totals is not None
    return totals


def most_corrected(logs: RatedLogs) -> list[ExampleOutput]:
    """Return the outputs that were corrected most often and, among equals, the most heavily."""
    corrections: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for screened in logs.screened_feedback:
        if not isinstance(screened.kind, Corrections):
            continue
        for block in screened.all_batches(CORRECTIONS_READ):
            for item, feedback in zip(block.rows.inputs, block.feedback_items, strict=True):
                if feedback.pair and feedback.pair.rejected != feedback.pair.chosen:
                    corrections[item.text, feedback.pair.rejected][feedback.pair.chosen] += 1
    cases = [
        ExampleOutput(source, output, other=counts.most_common(1)[0][0], count=counts.total())
        for (source, output), counts in corrections.items()
    ]
    cases.sort(key=lambda case: (-case.count, -edit_distance(case.output, case.other)))
    return [case.shortened() for case in cases[:SHOWN]]


@torch.no_grad()
def changed_outputs(
    target: PolicyTarget, baseline: Target | None, logs: RatedLogs, seed: int
) -> Changes:
    """Compare a model's outputs with a baseline's, or else the logged ones, on a sample."""
    log = logs.newest_rated
    rows = _sample_of_sources(log, random.Random(seed))
    after = target.best_outputs(log, rows)
    before = baseline.best_outputs(log, rows) if baseline else None
    if not before:
        engines = [output.system or "" for output in rows.outputs]
        before = engines if target.policy.router else rows.texts
    changed = [
        ExampleOutput(item.text, old, new)
        for item, old, new in zip(rows.inputs, before, after, strict=True)
        if canonical(old) != canonical(new)
    ]
    called = Counter(after if target.policy.router else ())
    shares = {engine: count / len(after) for engine, count in called.items()}
    return Changes(len(rows), len(changed), [case.shortened() for case in changed[:SHOWN]], shares)


def _sample_of_sources(log: Log, draw: random.Random) -> Rows:
    """Rated rows, no two of which have the same source."""
    share = 2 * SOURCES_TRIED / log.rated
    blocks: list[Rows] = []
    for shard in log.manifest.shards:
        table = only_rated(log.read_shard(shard))
        if len(table):
            is_sampled = [draw.random() < share for _ in range(len(table))]
            blocks += log.blocks_of(shard, table.filter(is_sampled))
    rows = Rows.first_rows(blocks, log.rated)
    distinct = list({item.text: row for row, item in enumerate(rows.inputs)}.values())
    return rows.take(draw.sample(distinct, min(len(distinct), SOURCES_TRIED)))
