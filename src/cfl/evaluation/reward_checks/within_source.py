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
    """Correlate the model's predictions with the ratings, less each source's difficulty.

    It gives None where the log has neither several rated outputs of a source nor a random choice.
    """
    blocks = list(_whole_sources(logs))
    if not blocks:
        return None
    rows = Rows.first_rows(blocks, sum(map(len, blocks)))
    sources = [item.text for item in rows.inputs]
    frame = pd.DataFrame({"x": sources, "y": map(canonical, rows.texts)})
    varied = np.flatnonzero(frame.groupby("x")["y"].transform("nunique") > 1)
    if len(varied) >= MIN_ROWS:
        return _among_rated_outputs(model, rows.take(varied), frame["x"].to_numpy()[varied])
    if logs.are_stochastic and logs.has_candidates and len(rows) >= MIN_ROWS:
        return _against_list_means(model, rows.take(range(min(len(rows), SAMPLED_LISTS))))
    return None


def _among_rated_outputs(
    model: RewardModel, rows: Rows, sources: np.ndarray
) -> WithinSource | None:
    both = pd.DataFrame({"predicted": model.predict_logged(rows), "rated": rows.rewards})
    deviations = both - both.groupby(sources).transform("mean")
    return _correlation(np.cov(deviations.T), rows, is_lower_bound=False)


def _against_list_means(model: RewardModel, rows: Rows) -> WithinSource | None:
    lists = Features(rows.inputs)
    predicted, is_shown = model.predict(lists)[:, FULL], lists.matches(rows.texts)
    mean, copies = lists.list_mean(predicted)[lists.starts], np.bincount(lists.row, is_shown)
    of_shown = np.bincount(lists.row, predicted * is_shown) / copies.clip(min=1)
    # With these weights, each candidate of a list is shown equally often.
    weights = copies / lists.sizes / np.exp(rows.log_propensities).clip(min=1e-9)
    covariance = np.cov(
        of_shown - mean, rows.rewards - mean, aweights=weights.clip(1e-9, MAX_WEIGHT)
    )
    return _correlation(covariance, rows, is_lower_bound=True)


def _whole_sources(logs: RatedLogs) -> Iterator[Rows]:
    for log in logs:
        for shard in log.manifest.shards:
            table = only_rated(log.read_shard(shard))
            wanted = table["bucket"].to_numpy() < BUCKETS * SAMPLED_ROWS / logs.rated
            yield from log.blocks_of(shard, table.filter(wanted))


def _correlation(covariance: np.ndarray, rows: Rows, is_lower_bound: bool) -> WithinSource | None:
    scale = np.sqrt(covariance.diagonal().prod())
    if scale < 1e-12:
        return None
    return WithinSource(len(rows), float(covariance[0, 1] / scale), is_lower_bound)
