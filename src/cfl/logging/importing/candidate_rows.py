"""From a table with one row for each candidate to one with a row for each request."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cfl.errors import CflError, warn
from cfl.logging.nbest import MAX_CANDIDATES
from cfl.logging.schema import SCHEMA, SYSTEM, id_hashes
from cfl.runtime.progress import chunks
from cfl.storage.spool import Spool
from cfl.texts import canonical

CandidateRow = dict[str, Any]
"""A row by the names of a log's columns, with `CANDIDATE_COLUMNS`, its `file` and its `line`."""
CANDIDATE_COLUMNS = ("shown", "score", "features")
REQUESTS_AT_ONCE = 2048
CANDIDATES_AT_ONCE, CANDIDATES_IN_MEMORY = 16_384, 131_072
# Rounded probabilities can add up to a little more than 1.
MAX_TOTAL_PROBABILITY = 1.1


def gather_requests(
    candidates: Iterable[pa.Table],
    has_propensities: bool,
    describe_row: Callable[[CandidateRow], str],
) -> Iterator[pa.Table]:
    """Yield tables in which each id has one row: its shown candidate's, with the list of all.

    An id's rows may lie anywhere in the tables, which are read more than once. Requests come in the
    order of their first rows.
    """
    schema = pa.unify_schemas([table.schema for table in candidates], promote_options="default")
    fields = [field for field in schema if field.name not in CANDIDATE_COLUMNS]
    if "candidates" not in schema.names:
        fields.append(SCHEMA.field("candidates"))
    ignored_ratings = 0
    for groups in chunks(_groups_by_id(candidates), REQUESTS_AT_ONCE):
        requests = []
        for rows in groups:
            try:
                request = _as_request(rows, has_propensities)
            except ValueError as error:
                raise CflError(f"{describe_row(rows[0])}: this request {error}.") from None
            requests.append(request)
            ignored_ratings += sum(_is_rated(r) and r["reward"] != request["reward"] for r in rows)
        yield pa.Table.from_pylist(requests, pa.schema(fields))
    if ignored_ratings:
        warn(
            f"{ignored_ratings:,} ratings are of candidates that were not shown, and are left out."
        )


def _groups_by_id(candidates: Iterable[pa.Table]) -> Iterator[list[CandidateRow]]:
    for table in _whole_requests(candidates):
        order = np.argsort(table["request"].to_numpy(), kind="stable")
        parts = np.array_split(order, 1 + len(order) // CANDIDATES_AT_ONCE)
        rows = (row for part in parts for row in table.take(part).to_pylist())
        yield from (list(group) for _, group in groupby(rows, itemgetter("request")))


def _whole_requests(candidates: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sort the rows into tables that fit in memory, by the number of their `request`."""
    requests, _ = pd.factorize(np.concatenate([id_hashes(table) for table in candidates]))
    table_of_request = np.bincount(requests).cumsum() // CANDIDATES_IN_MEMORY
    pieces, places, start = Spool[pa.Table](0), defaultdict(list), 0
    for table in candidates:
        numbers = requests[start : start + len(table)]
        table = table.append_column("request", pa.array(numbers))
        targets = table_of_request[numbers]
        for target in np.unique(targets):
            places[target].append(len(pieces))
            pieces.append(table.take(np.flatnonzero(targets == target)))
        start += len(table)
    for target in sorted(places):
        yield pa.concat_tables([pieces[k] for k in places[target]], promote_options="default")


def _is_rated(row: CandidateRow) -> bool:
    return not math.isnan(row["reward"])


def _without_repeated_export(rows: list[CandidateRow]) -> list[CandidateRow]:
    """Overlapping exports repeat a whole request, of which the copy that is rated counts."""
    copies = [list(group) for _, group in groupby(rows, itemgetter("file"))]
    content = itemgetter("x", "y", "shown", SYSTEM)
    if len({tuple(content(row) for row in copy) for copy in copies}) > 1:
        return rows
    return max(copies, key=lambda copy: any(_is_rated(row) for row in copy))


def _as_request(rows: list[CandidateRow], has_propensities: bool) -> dict[str, Any]:
    if len(rows) > MAX_CANDIDATES:
        raise ValueError(f"has more than the limit of {MAX_CANDIDATES:,} candidates")
    rows = _without_repeated_export(rows)
    shown_rows = [row for row in rows if row["shown"]]
    if len(shown_rows) != 1:
        raise ValueError(f"has {len(shown_rows) or 'no'} shown rows, and needs exactly one")
    shown = shown_rows[0]
    # The shown row comes last, so that its spelling of the source is the one that is stored.
    sources = {canonical(row["x"]): row["x"] for row in [*rows, shown] if row["x"].strip()}
    if len(sources) > 1:
        raise ValueError("has several different sources. Check --id")

    rows = sorted(rows, key=lambda row: -row["score"])
    candidates, total = [], 0.0
    for row in rows:
        probability = None
        if has_propensities and not math.isnan(row["log_propensity"]):
            probability = math.exp(row["log_propensity"])
            total += probability
        candidates.append((row["y"], row["score"], row["features"], None, row[SYSTEM], probability))
    if total > MAX_TOTAL_PROBABILITY:
        raise ValueError(
            f"has probabilities that add up to {total:.3g}. Give each candidate's own chance of "
            "being shown"
        )
    # Every candidate with the shown text adds to the chance that this text had.
    shown_text = canonical(shown["y"])
    log_propensities = [row["log_propensity"] for row in rows if canonical(row["y"]) == shown_text]
    if np.isnan(log_propensities).any():
        raise ValueError("lacks the probability of a candidate with the text that was shown")
    return shown | {
        "x": next(iter(sources.values()), ""),
        "log_propensity": min(float(np.logaddexp.reduce(log_propensities)), 0.0),
        "candidates": candidates,
    }
