"""The outcome of each run, and their summary over seeds."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from statistics import fmean, stdev
from typing import Any

from cfl.reports.escaping import csv_bytes

RESULTS_VERSION = 1


@dataclass(frozen=True)
class RunOutcome:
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
class ChangedOutput:
    source: str
    before: str
    after: str
    reference: str


@dataclass(frozen=True)
class ExperimentReport:
    """All that an experiment found, before it is averaged over seeds."""

    title: str
    split: str
    sentences: int
    signature: str
    outcomes: Sequence[RunOutcome]
    calibrations: Mapping[str, Sequence[tuple[float, float]]]
    compared: str
    """The learner whose outputs the examples show."""
    examples: Sequence[ChangedOutput]


@dataclass(frozen=True)
class LearnerRow:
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

    @property
    def feedback(self) -> str:
        """What it learned from: a log of some mode, online ratings, or references."""
        by_kind = {"logging": "", "offline": self.mode, "online": "online", "oracle": "references"}
        return by_kind[self.kind]


def by_learner(outcomes: Sequence[RunOutcome]) -> list[list[RunOutcome]]:
    """Group the outcomes that differ only in their seed."""
    groups: dict[tuple[Any, ...], list[RunOutcome]] = {}
    for run in outcomes:
        groups.setdefault((run.policy, run.kind, run.learner, run.mode, run.budget), []).append(run)
    return list(groups.values())


def summarise(outcomes: Sequence[RunOutcome]) -> list[LearnerRow]:
    """Average each learner's outcomes over its seeds, and compare it with the best oracle."""
    rows = [_mean_over_seeds(seeds) for seeds in by_learner(outcomes)]

    def oracle_share(row: LearnerRow) -> float | None:
        peers = [peer for peer in rows if (peer.policy, peer.family) == (row.policy, row.family)]
        best = max((peer.gain or 0 for peer in peers if peer.kind == "oracle"), default=0)
        return row.gain / best if best > 0 and row.gain is not None else None

    return [replace(row, oracle_share=oracle_share(row)) for row in rows]


def _mean_over_seeds(seeds: Sequence[RunOutcome]) -> LearnerRow:
    def known(name: str) -> list[float]:
        return [getattr(run, name) for run in seeds if getattr(run, name) is not None]

    def mean(name: str) -> float | None:
        return fmean(known(name)) if known(name) else None

    first, ratings = seeds[0], mean("ratings")
    gain_low, gain_high = first.gain_interval or (None, None)
    return LearnerRow(
        policy=first.policy,
        kind=first.kind,
        learner=first.learner,
        family=first.family,
        mode=first.mode,
        seeds=len(seeds),
        bleu=fmean(known("bleu")),
        deviation=stdev(known("bleu")) if len(seeds) > 1 else None,
        gain=mean("gain"),
        p_value=max(known("p_value"), default=None),
        oracle_share=None,
        old_bleu=mean("old_bleu"),
        old_gain=mean("old_gain"),
        ratings=None if ratings is None else round(ratings),
        seconds=mean("seconds"),
        degenerate=len(known("degeneracy")),
        gain_low=gain_low,
        gain_high=gain_high,
    )


def readable_table(rows: Sequence[LearnerRow]) -> tuple[list[str], list[list[str]]]:
    """Return the headers and cells that people read, without the columns that say nothing."""
    cells = [_cells(row) for row in rows]
    headers = [header for header in cells[0] if any(row[header] for row in cells)]
    if len({row.policy for row in rows}) == 1 and "policy" in headers:
        headers.remove("policy")
    return headers, [[row[header] for header in headers] for row in cells]


def _cells(row: LearnerRow) -> dict[str, str]:
    def cell(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    interval = "" if row.gain_low is None else f"{row.gain_low:+z.2f} to {row.gain_high:+z.2f}"
    return {
        "policy": row.policy,
        "learner": row.learner,
        "feedback": row.feedback,
        "ratings": cell(row.ratings, ","),
        "seeds": "" if row.kind == "logging" else str(row.seeds),
        "BLEU": cell(row.bleu, ".2f"),
        "SD": cell(row.deviation, ".2f"),
        "gain": cell(row.gain, "+z.2f"),
        "95% interval": interval,
        "p": cell(row.p_value, ".4f"),
        "of oracle": cell(row.oracle_share, "z.0%"),
        "old domain": cell(row.old_gain, "+z.2f") or cell(row.old_bleu, ".2f"),
        "seconds": cell(row.seconds, ",.0f"),
        "degenerate": f"{row.degenerate} of {row.seeds}" if row.degenerate else "",
    }


def as_csv(rows: Sequence[LearnerRow]) -> bytes:
    return csv_bytes([[field.name for field in fields(LearnerRow)], *map(astuple, rows)])


def as_json(report: ExperimentReport, rows: Sequence[LearnerRow]) -> bytes:
    header = {"format": "cfl-results", "version": RESULTS_VERSION}
    stored = header | {"rows": [asdict(row) for row in rows]} | asdict(report)
    return (json.dumps(stored, indent=1, ensure_ascii=False) + "\n").encode()
