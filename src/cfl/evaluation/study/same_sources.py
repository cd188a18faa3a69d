"""A study in which several engines were rated on the very same sources, as in a shared task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cfl.evaluation.study.list_arrays import engine_codes
from cfl.feedback.rated_logs import RatedLogs
from cfl.logging.manifest import Shard
from cfl.logging.schema import SYSTEM, hash_columns
from cfl.logging.store import Log
from cfl.logging.views import LogView

FEWEST_SOURCES = 20
# Of the sources that recur, this share must have gone to several engines about equally often.
# By chance, half of those that come twice would go to one engine.
EVEN_SHARE = 0.9
# Live traffic's common sources reach every engine many times, and that was nobody's plan.
MOST_RATINGS = 5


@dataclass(frozen=True)
class SameSources:
    counts: pd.DataFrame
    """The number of rows of each source, by its hash, with a column for each engine."""

    @property
    def is_complete(self) -> bool:
        """Whether every source went to every engine."""
        return bool(self.counts.all(axis=None))

    def chances(self, table: pa.Table, engines: Sequence[str]) -> NDArray[np.float64]:
        """Return each engine's share of the rows that have each row's source, as [B, E]."""
        counts = self.counts.loc[hash_columns(table, ["x"])]
        wanted = counts.reindex(columns=engines, fill_value=0)
        return wanted.to_numpy() / counts.to_numpy().sum(1, keepdims=True)

    def as_randomised(self, logs: RatedLogs) -> RatedLogs:
        """Give the logs those shares as propensities, so that a source weighs alike for all."""
        views = []
        for log in logs:
            by_shard = {}
            for shard in log.manifest.shards:
                table = log.read_shard(shard, ["x", SYSTEM])
                shown = engine_codes(table[SYSTEM], logs.systems)
                propensities = self.chances(table, logs.systems)[np.arange(len(table)), shown]
                by_shard[shard.name] = pa.array(np.log(propensities))
            views.append(_WithPropensities(log, by_shard))
        return logs.with_logs(views)


def find_same_sources(logs: RatedLogs) -> SameSources | None:
    """Return the design if the logs have no propensities or lists, and their sources recur so."""
    if any(log.is_stochastic or log.has_candidates for log in logs):
        return None
    counts = pd.concat(map(_sources_and_engines, logs.tables(["x", SYSTEM]))).value_counts()
    by_source = counts.groupby(level="source").agg(["size", "min", "max", "sum"])
    recurring = by_source[by_source["sum"] > 1]
    is_even = (recurring["size"] > 1) & (recurring["max"] <= 2 * recurring["min"])
    if is_even.sum() < FEWEST_SOURCES or is_even.mean() < EVEN_SHARE:
        return None
    if recurring["max"].median() > MOST_RATINGS:
        return None
    return SameSources(counts.unstack(fill_value=0))


def _sources_and_engines(table: pa.Table) -> pd.DataFrame:
    return pd.DataFrame({"source": hash_columns(table, ["x"]), "engine": table[SYSTEM].to_pandas()})


class _WithPropensities(LogView):
    def __init__(self, log: Log, by_shard: Mapping[str, pa.Array]) -> None:
        super().__init__(log, by_shard)
        self.manifest = replace(log.manifest, mode="stochastic")

    @property
    def rated(self) -> int:
        return self._log.rated

    def _changes(self, table: pa.Table, shard: Shard) -> Mapping[str, Any]:
        return {"log_propensity": self._by_shard[shard.name]}
