"""What each engine costs a request: its price, its time and its failures."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cfl.evaluation.study.sampling import sample_tables
from cfl.evaluation.study.study import Study
from cfl.logging.schema import BROKEN_OFF, FAILED, PRICE, SECONDS, SYSTEM
from cfl.records import BY_ENGINE

NAMES_OF_PRICES = re.compile(r"(^|[^a-z])(cost|price)s?($|[^a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class EngineCost:
    """None where the log does not say."""

    price: float | None = None
    """The mean, were it to get every request."""
    seconds: float | None = None
    """The median."""
    failures: float | None = None
    """The share of its requests that it did not answer, or not to the end."""


def price_column(study: Study) -> str | None:
    """Give cfl's own column of prices, or else a kept column of numbers that is named like one."""
    logs = study.logs
    if all(PRICE in log.manifest.filled for log in logs):
        return PRICE
    for name in logs.newest.manifest.kept:
        if NAMES_OF_PRICES.search(name) and all(
            log.manifest.kept.get(name) == "number" for log in logs
        ):
            return name
    return None


def engine_costs(study: Study) -> dict[str, EngineCost]:
    """From a sample of all the requests, rated or not."""
    price = price_column(study) or PRICE
    if price == PRICE and not any({PRICE, SECONDS} & {*log.manifest.filled} for log in study.logs):
        return {}
    columns = [SYSTEM, "log_propensity", price, SECONDS, FAILED, BROKEN_OFF]
    frame = pd.concat(table.to_pandas() for table in sample_tables(study.logs, columns))
    # An engine may have had more of the long requests than its share.
    frame["weight"] = np.exp(-frame["log_propensity"].clip(lower=-30))
    costs = {}
    for name, rows in frame.groupby(SYSTEM):
        own = rows[rows[FAILED].isna() & rows[BROKEN_OFF].isna()]
        priced, timed = own.dropna(subset=price), own[SECONDS].dropna()
        has_failed = rows[FAILED].notna() | (rows[BROKEN_OFF] == BY_ENGINE)
        costs[str(name)] = EngineCost(
            price=float(np.average(priced[price], weights=priced["weight"]))
            if len(priced)
            else None,
            seconds=float(timed.median()) if len(timed) else None,
            failures=float(has_failed.mean()) if rows[SECONDS].notna().any() else None,
        )
    return costs
