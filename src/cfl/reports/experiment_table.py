"""The outcome of each run, and their summary over seeds."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from statistics import fmean, stdev
from typing import Any

from cfl.reports.escaping import csv_bytes

RESULTS_VERSION = 1


@dataclass(frozen=True)
class Outcome:
    """One learner with one seed."""

    policy: str
    kind: str
    """logging, offline, online or oracle."""
    learner: str
    bleu: float
    family: str = ""
    mode: str = ""
    seed: int | None = None
    gain: float | None = None
    p_value: float | None = None
    old_bleu: float | None = None
    old_gain: float | None = None
    budget: int | None = None
    ratings: int | None = None
    seconds: float | None = None
    step: int | None = None
    degeneracy: str | None = None
    weights: Sequence[Mapping[str, float]] = ()
    """How the importance weights stood at each step of an offline run."""
    model: str | None = None
    gain_interval: tuple[float, float] | None = None
    """Of the learner's mean over all its seeds."""


@dataclass(frozen=True)
class Example:
    source: str
    before: str
    after: str
    reference: str


@dataclass(frozen=True)
class Report:
    title: str
    split: str
    sentences: int
    signature: str
    outcomes: Sequence[Outcome]
    calibrations: Mapping[str, Sequence[tuple[float, float]]]
    compared: str
    """The learner whose outputs the examples show."""
    examples: Sequence[Example]


@dataclass(frozen=True)
class Row:
    """One learner, averaged over its seeds."""

    policy: str
    kind: str
    learner: str
    family: str
    mode: str
    seeds: int
    bleu: float
    deviation: float | None
    gain: float | None
    p_value: float | None
    """The largest of the seeds'."""
    oracle_share: float | None
    """Of the best gain that an oracle of the same policy and family has."""
    old_bleu: float | None
    old_gain: float | None
    ratings: int | None
    seconds: float | None
    degenerate: int
    """In how many seeds."""
    gain_low: float | None = None
    gain_high: float | None = None
    """A 95% interval, over both the test sentences and the seeds."""


def by_learner(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    groups: dict[tuple[Any, ...], list[Outcome]] = {}
    for one in outcomes:
        groups.setdefault((one.policy, one.kind, one.learner, one.mode, one.budget), []).append(one)
    return list(groups.values())


def summarise(outcomes: Sequence[Outcome]) -> list[Row]:
    rows = [_row(group) for group in by_learner(outcomes)]

    def share(row: Row) -> float | None:
        oracles = (
            r for r in rows if (r.kind, r.policy, r.family) == ("oracle", row.policy, row.family)
        )
        best = max((oracle.gain or 0 for oracle in oracles), default=0)
        return row.gain / best if best > 0 and row.gain is not None else None

    return [replace(row, oracle_share=share(row)) for row in rows]


def _row(seeds: Sequence[Outcome]) -> Row:
    def known(name: str) -> list[float]:
        return [value for one in seeds if (value := getattr(one, name)) is not None]

    def mean(name: str) -> float | None:
        return fmean(known(name)) if known(name) else None

    first, ratings = seeds[0], mean("ratings")
    return Row(
        first.policy,
        first.kind,
        first.learner,
        first.family,
        first.mode,
        len(seeds),
        fmean(known("bleu")),
        stdev(known("bleu")) if len(seeds) > 1 else None,
        mean("gain"),
        max(known("p_value"), default=None),
        None,
        mean("old_bleu"),
        mean("old_gain"),
        None if ratings is None else round(ratings),
        mean("seconds"),
        len(known("degeneracy")),
        *(first.gain_interval or (None, None)),
    )


def shown(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """The table as people read it: its headers and cells, without the columns that say nothing."""

    def cells(name: str, form: str = "") -> list[str]:
        return ["" if (v := getattr(row, name)) is None else format(v, form) for row in rows]

    columns = {
        "policy": cells("policy") if len({row.policy for row in rows}) > 1 else [],
        "learner": cells("learner"),
        "feedback": [feedback_of(row) for row in rows],
        "ratings": cells("ratings", ","),
        "seeds": ["" if row.kind == "logging" else str(row.seeds) for row in rows],
        "BLEU": cells("bleu", ".2f"),
        "SD": cells("deviation", ".2f"),
        "gain": cells("gain", "+z.2f"),
        "95% interval": [
            low and f"{low} to {high}"
            for low, high in zip(
                cells("gain_low", "+z.2f"), cells("gain_high", "+z.2f"), strict=True
            )
        ],
        "p": cells("p_value", ".4f"),
        "of oracle": cells("oracle_share", "z.0%"),
        "old domain": [
            change or start
            for change, start in zip(
                cells("old_gain", "+z.2f"), cells("old_bleu", ".2f"), strict=True
            )
        ],
        "seconds": cells("seconds", ",.0f"),
        "degenerate": [f"{row.degenerate} of {row.seeds}" * bool(row.degenerate) for row in rows],
    }
    columns = {header: column for header, column in columns.items() if any(column)}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def feedback_of(row: Row) -> str:
    return {"logging": "", "offline": row.mode, "online": "online", "oracle": "references"}[
        row.kind
    ]


def as_csv(rows: Sequence[Row]) -> bytes:
    return csv_bytes([[item.name for item in fields(Row)], *map(astuple, rows)])


def as_json(report: Report, rows: Sequence[Row]) -> bytes:
    header = {"format": "cfl-results", "version": RESULTS_VERSION}
    stored = header | {"rows": [asdict(row) for row in rows]} | asdict(report)
    return (json.dumps(stored, indent=1, ensure_ascii=False) + "\n").encode()
