"""Noticing that one log repeats another, whose ratings would then count twice."""

from collections.abc import Sequence

import pandas as pd

from cfl.errors import CflError
from cfl.logging.store import Log

COLUMNS = ["id", "x", "y", "reward"]
COMPARED_ROWS, FEWEST_ROWS = 5000, 20
# Two people's thumbs on the same outputs agree often, but not this often.
SAME_SHARE = 0.98


def check_distinct(log: Log, others: Sequence[Log], compares_rows: bool = True) -> None:
    """Refuse a log that shares a shard with any of the others.

    With `compares_rows`, also refuse a copy that has changed since: it has other shards, but starts
    with the same rated rows.
    """
    checksums = {shard.sha256 for shard in log.manifest.shards}
    for other in others:
        shares_shard = any(shard.sha256 in checksums for shard in other.manifest.shards)
        if shares_shard or (compares_rows and _start_alike(log, other)):
            raise CflError(f"{log} repeats rows of {other}. Give each log once.")


def _start_alike(log: Log, other: Log) -> bool:
    both = _first_rated_rows(log).merge(_first_rated_rows(other), on="id")
    if len(both) < FEWEST_ROWS:
        return False
    same = [both[f"{name}_x"] == both[f"{name}_y"] for name in COLUMNS[1:]]
    return pd.concat(same, axis=1).all(axis=1).mean() >= SAME_SHARE


def _first_rated_rows(log: Log) -> pd.DataFrame:
    return next(log.tables(COLUMNS)).slice(0, COMPARED_ROWS).drop_null().to_pandas()
