"""What a served log says so far that matters to the next draw."""

import time
from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cfl.learners.traffic.beliefs import Ratings
from cfl.logging.schema import CHANCES, SYSTEM, TIME
from cfl.logging.store import Log, only_rated
from cfl.serving.routing.stays import STAY_SECONDS, USER, Stay
from cfl.texts import field_text

# Older ratings no longer count, so that the traffic follows an engine that has changed.
LATEST_RATINGS = 20_000
OWN_COLUMNS = [SYSTEM, "reward", "x", TIME, "log_propensity", CHANCES]
LENGTH, UNIT = "cfl_length", "cfl_unit"


class RatingHistory:
    """Reads each shard once."""

    def __init__(self, engines: Sequence[str]) -> None:
        self._engines = pd.Index(engines)
        self._by_checksum: dict[str, pd.DataFrame] = {}

    def read(self, log: Log) -> tuple[Ratings | None, list[tuple[str, Stay]]]:
        """Give the engines' latest ratings, unless they are as before, and users' new stays."""
        frames, stays, count = dict[str, pd.DataFrame](), list[tuple[str, Stay]](), 0
        for shard in reversed(log.manifest.shards):
            if count >= LATEST_RATINGS:
                break
            frame = self._by_checksum.get(shard.sha256)
            if frame is None:
                table = log.read_shard(shard, [*OWN_COLUMNS, *log.manifest.kept])
                frame, stays = self._rated(table), _stays_in(table) + stays
            frames[shard.sha256] = frame
            count += len(frame)
        is_same = _with_ratings(frames) == _with_ratings(self._by_checksum)
        self._by_checksum = frames
        if is_same:
            return None, stays
        rated = pd.concat(reversed(frames.values())).tail(LATEST_RATINGS)
        names = [name for name in log.manifest.kept if name != USER and name in rated]
        ratings = Ratings(
            engines=self._engines.get_indexer(rated[SYSTEM]),
            rewards=rated["reward"].to_numpy(),
            lengths=rated[LENGTH].to_numpy(float),
            units=pd.factorize(rated[UNIT])[0],
            fields={name: rated[name].map(field_text, "ignore").tolist() for name in names},
        )
        return ratings, stays

    def _rated(self, table: pa.Table) -> pd.DataFrame:
        table = only_rated(table)
        units = table["x"]
        if USER in table.column_names:
            units = pc.coalesce(table[USER].cast(pa.string()), units)
        frame = table.drop_columns(["x", TIME, CHANCES]).to_pandas()
        frame[LENGTH] = pc.utf8_length(table["x"]).to_numpy()
        frame[UNIT] = pd.util.hash_array(units.to_numpy())
        return frame[frame[SYSTEM].isin(self._engines)]


def _with_ratings(frames: dict[str, pd.DataFrame]) -> list[str]:
    return [checksum for checksum, frame in frames.items() if len(frame)]


def _stays_in(table: pa.Table) -> list[tuple[str, Stay]]:
    """Other servers of the log, or this one before a restart, have given these users engines."""
    if USER not in table.column_names:
        return []
    frame = table.select([USER, SYSTEM, "log_propensity"]).to_pandas()
    frame["since"] = table[TIME].cast(pa.int64()).to_numpy() / 1e6
    frame = frame[frame["since"] > time.time() - STAY_SECONDS].dropna()
    firsts = frame.drop_duplicates([USER, SYSTEM, "log_propensity"])
    listed = table[CHANCES].take(firsts.index.to_numpy()).to_pylist()
    return [
        (field_text(user), Stay(engine, {one["name"]: one["value"] for one in chances}, since))
        for (user, engine, _, since), chances in zip(firsts.to_numpy(), listed, strict=True)
        if chances
    ]
