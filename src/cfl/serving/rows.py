"""What was shown, as a row of the log."""

import math
import secrets
import time
from array import array
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from cfl.logging.schema import SYSTEM, VERSION
from cfl.serving.choosing import Shown


def new_id() -> str:
    """It starts with the time, so that the journal's index grows at its end and not all over."""
    return f"{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def row_of(shown: Shown, has_lists: bool) -> dict[str, Any]:
    candidates, output = shown.request.candidates, shown.output
    entries = [
        {
            "text": c.text,
            "score": float(c.score),
            "features": [
                {"name": str(k), "value": float(v)}
                for k, v in c.features.items()
                if math.isfinite(v)
            ],
            "token_ids": _ids(c.token_ids),
            "system": c.system,
            "probability": chance,
        }
        for c, chance in zip_longest(candidates, shown.chances or ())
    ]
    return {
        "x": shown.request.text,
        "y": output.text,
        "log_propensity": output.log_prob,
        "token_ids": _ids(output.token_ids),
        "candidates": entries if has_lists else None,
        SYSTEM: output.system,
        VERSION: shown.version,
    }


def _ids(token_ids: Sequence[int] | None) -> list[int] | None:
    """An id that no shard could hold must fail now, before it is acknowledged."""
    return None if token_ids is None else array("i", token_ids).tolist()
