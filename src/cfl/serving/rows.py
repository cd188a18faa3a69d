"""What was shown, as a row of the log."""

import math
import secrets
import time
from array import array
from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from cfl.logging.journal.entries import as_body
from cfl.logging.journal.summaries import summary_of
from cfl.logging.schema import SYSTEM, TIME, TURNS, VERSION, call_values
from cfl.policies.proposals import without_proposal
from cfl.serving.choosing import Shown

if TYPE_CHECKING:
    from cfl.logging.journal.journal import Transaction


def new_id() -> str:
    """Make a row's id. It starts with the time, so that the journal's index grows at its end."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def as_row(id: str, microseconds: int, shown: Shown, has_lists: bool) -> dict[str, Any]:
    """Give a response's values by the log's columns, all but the kept ones."""
    candidates = [
        {
            "text": candidate.text,
            "score": float(candidate.score),
            "features": [
                {"name": str(name), "value": float(value)}
                for name, value in candidate.features.items()
                if math.isfinite(value)
            ],
            "token_ids": _as_int32(candidate.token_ids),
            "system": candidate.system,
            "probability": chance,
        }
        for candidate, chance in zip_longest(shown.request.candidates, shown.chances or ())
    ]
    return {
        "id": id,
        TIME: microseconds,
        "x": shown.request.text,
        "y": shown.output.text,
        "log_propensity": shown.output.log_prob,
        "token_ids": _as_int32(shown.output.token_ids),
        "candidates": (candidates or None) if has_lists else None,
        SYSTEM: shown.output.system,
        VERSION: shown.version,
        TURNS: [turn._asdict() for turn in shown.request.turns] or None,
        **{name: v for name, v in call_values(shown.output.call).items() if v is not None},
    }


def add_rows(
    transaction: "Transaction", rows: Sequence[dict[str, Any]], responses: Sequence[Shown]
) -> None:
    """Add the rows to the journal with their kept fields, and a summary of each for feedback."""
    columns = transaction.state.parsed_columns()
    for row, shown in zip(rows, responses, strict=True):
        systems = [candidate.system for candidate in without_proposal(shown.request).candidates]
        row |= columns.admit(shown.request.context, shown.engines or systems)
    if columns != transaction.state.parsed_columns():
        transaction.set_columns(columns)
        transaction.add("columns", [as_body(vars(columns))])
    transaction.add("row", [as_body(row) for row in rows])
    number = transaction.state.last
    transaction.add_summaries((row["id"], number, summary_of(row["y"])) for row in rows)


def _as_int32(token_ids: Sequence[int] | None) -> list[int] | None:
    """An id that no shard could hold must fail now, before it is acknowledged."""
    return None if token_ids is None else array("i", token_ids).tolist()
