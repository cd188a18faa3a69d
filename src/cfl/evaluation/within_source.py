"""How well a reward model tells one source's outputs apart, which is what a learner needs of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cfl.features.space import Features
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.schema import Rows
from cfl.logging.store import only_rated
from cfl.rewards.base import FULL, RewardModel
from cfl.storage.folds import BUCKETS
from cfl.texts import canonical

SAMPLED_ROWS, SAMPLED_LISTS, MIN_ROWS = 5000, 1000, 40
MAX_WEIGHT = 5.0


@dataclass(frozen=True)
class WithinSource:
    rows: int
    correlation: float
    is_lower_bound: bool
    """True where each source has one rating, whose difficulty can be only partly taken away."""


def accuracy_within_sources(model: RewardModel, logs: RatedLogs) -> WithinSource | None:
    """None where the log has neither several rated outputs of a source nor a random choice."""
    if not (blocks := list(_whole_sources(logs))):
        return None
    rows = Rows.head_of(blocks, sum(map(len, blocks)))
    frame = pd.DataFrame(
        {"x": [item.text for item in rows.inputs], "y": map(canonical, rows.texts)}
    )
    varied = np.flatnonzero(frame.groupby("x")["y"].transform("nunique") > 1)
    if len(varied) >= MIN_ROWS:
        rows, sources = rows.take(varied), frame["x"].to_numpy()[varied]
        both = pd.DataFrame({"predicted": model.of_logged(rows), "rated": rows.rewards})
        return _correlation(np.cov((both - both.groupby(sources).transform("mean")).T), rows, False)
    if not (logs.are_stochastic and logs.has_candidates) or len(rows) < MIN_ROWS:
        return None
    rows = rows.take(range(min(len(rows), SAMPLED_LISTS)))
    lists = Features(rows.inputs)
    predicted, shown = model.predict(lists)[:, FULL], lists.matches(rows.texts)
    usual, copies = lists.list_mean(predicted)[lists.starts], np.bincount(lists.row, shown)
    own = np.bincount(lists.row, predicted * shown) / copies.clip(min=1)
    # With these weights, each candidate of a list is shown equally often.
    weights = (copies / lists.sizes / np.exp(rows.log_propensities).clip(min=1e-9)).clip(
        1e-9, MAX_WEIGHT
    )
    return _correlation(np.cov(own - usual, rows.rewards - usual, aweights=weights), rows, True)


def _whole_sources(logs: RatedLogs) -> Iterator[Rows]:
    for log in logs:
        for shard in log.manifest.shards:
            table = only_rated(log.read_shard(shard))
            wanted = table["bucket"].to_numpy() < BUCKETS * SAMPLED_ROWS / logs.rated
            yield from log.blocks_of(shard, table.filter(wanted))


def _correlation(covariance: np.ndarray, rows: Rows, is_lower_bound: bool) -> WithinSource | None:
    if (scale := np.sqrt(covariance.diagonal().prod())) < 1e-12:
        return None
    return WithinSource(len(rows), float(covariance[0, 1] / scale), is_lower_bound)
