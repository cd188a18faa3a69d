"""What the commands that write and describe logs print."""

from __future__ import annotations

from collections.abc import Mapping


def holdings_text(mode: str, rows: int, rated: int) -> str:
    return f"It is a {mode} log of {rows:,} rows, {rated:,} of them rated."


def counts_text(counts: Mapping[str, int]) -> str:
    parts = [f"{count:,} {name}" for name, count in counts.items() if count]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
