"""Single outputs that deserve a look: the worst rated, the most corrected, and the changed."""

import random
from collections import Counter
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from cfl.evaluation.targets import PolicyTarget, Target
from cfl.feedback.corrections import Corrections, edit_distance
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import Rows
from cfl.logging.store import only_rated
from cfl.policies.policy import Policy
from cfl.texts import canonical

SHOWN, SHORTLIST = 10, 2000
CORRECTIONS_READ, SOURCES_TRIED = 50_000, 200
MAX_CHARACTERS = 1000


@dataclass(frozen=True)
class Case:
    source: str
    output: str
    other: str = ""
    """A correction, or the new model's output."""
    count: int = 1
    value: float = 0.0

    def shortened(self) -> "Case":
        source, output, other = (
            text[:MAX_CHARACTERS] + "…" * (len(text) > MAX_CHARACTERS)
            for text in (self.source, self.output, self.other)
        )
        return Case(source, output, other, self.count, self.value)


@dataclass(frozen=True)
class Changes:
    tried: int
    changed: int
    examples: list[Case]


def worst_rated(logs: RatedLogs) -> list[Case]:
    """By mean rating, and then by how many agree. A first pass keeps the memory bounded."""

    def totals(sources: pa.Array | None) -> pd.DataFrame:
        parts: list[pd.DataFrame] = []
        for table in (only_rated(t) for log in logs for t in log.tables(["x", "y", "reward"])):
            table = table if sources is None else table.filter(pc.is_in(table["x"], sources))
            own = table.to_pandas().groupby(["x", "y"])["reward"].agg(["sum", "count"])
            both = pd.concat([*parts, own]).groupby(level=["x", "y"]).sum()
            both["mean"] = both["sum"] / both["count"]
            both = both.sort_values(["mean", "count"], ascending=[True, False], kind="stable")
            parts = [both.head(SHORTLIST) if sources is None else both]
        return parts[0].reset_index()

    worst = totals(pa.array(totals(None)["x"].tolist(), pa.string())).head(SHOWN)
    rows = zip(worst["x"], worst["y"], worst["count"], worst["mean"], strict=True)
    return [Case(x, y, count=int(count), value=mean).shortened() for x, y, count, mean in rows]


def most_corrected(logs: RatedLogs) -> list[Case]:
    """By how often, and then by how much. Implausible corrections are left out."""
    edits: dict[tuple[str, str], Counter[str]] = {}
    for screened in (one for one in logs.screened_feedback if isinstance(one.kind, Corrections)):
        for block in screened.all_blocks(CORRECTIONS_READ):
            for item, feedback_item in zip(block.rows.inputs, block.feedback_items, strict=True):
                if pair := feedback_item.pair:
                    edits.setdefault((item.text, pair.rejected), Counter())[pair.chosen] += 1
    cases = [Case(*key, max(own, key=own.__getitem__), own.total()) for key, own in edits.items()]
    cases.sort(key=lambda case: (-case.count, -edit_distance(case.output, case.other)))
    return [case.shortened() for case in cases[:SHOWN]]


@torch.no_grad()
def changes_by(policy: Policy, baseline: Target | None, logs: RatedLogs, seed: int) -> Changes:
    """On a sample of the newest log, against a baseline or else against what was shown."""
    log, draw = logs.newest_rated, random.Random(seed)
    share = 2 * SOURCES_TRIED / log.rated
    blocks = [
        rows
        for shard in log.manifest.shards
        if len(table := only_rated(log.read_shard(shard)))
        for rows in log.blocks_of(shard, table.filter([draw.random() < share for _ in table[0]]))
    ]
    rows = Rows.head_of(blocks, log.rated)
    distinct = list({item.text: row for row, item in enumerate(rows.inputs)}.values())
    rows = rows.take(draw.sample(distinct, min(len(distinct), SOURCES_TRIED)))

    after, before = (
        PolicyTarget(policy).best_of(log, rows),
        baseline and baseline.best_of(log, rows),
    )
    shown = [one.system or "" for one in rows.outputs] if policy.router else rows.texts
    triples = zip(rows.inputs, before or shown, after, strict=True)
    changed = [Case(i.text, a, b) for i, a, b in triples if canonical(a) != canonical(b)]
    return Changes(len(rows), len(changed), [case.shortened() for case in changed[:SHOWN]])
