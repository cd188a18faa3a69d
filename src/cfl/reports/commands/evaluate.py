"""The result of `cfl evaluate`."""

from dataclasses import dataclass, field
from typing import Any

from cfl.estimators.intervals import Interval
from cfl.evaluation.edits import Edits
from cfl.evaluation.judge import EngineGain
from cfl.evaluation.ranking import EngineRank
from cfl.evaluation.verdict import Assessment
from cfl.logging.scale import Scale
from cfl.reports.advice import (
    what_next,
)
from cfl.reports.feedback_text import edits_text
from cfl.reports.layout import paragraph, plain, table
from cfl.reports.result import Result
from cfl.reports.verdict_text import best_engine_text, gain_cells
from cfl.texts import in_words

METHODS = {
    "ips": "weighted ratings",
    "ips-r": "weighted ratings, normalised",
    "dr": "ratings and reward model",
    "cdr": "ratings and reward model, tuned",
    "dm": "reward model alone",
    "shrunk": "best single guess",
    "mean": "mean rating",
}


@dataclass(frozen=True)
class EvaluateResult(Assessment, Result):
    target: str = ""
    unrated: int = 0
    confidence: float = 0.95
    groups: dict[str, Assessment] = field(default_factory=dict)
    baseline: str = ""
    """What the target is compared with."""
    trained_on: int = 0
    """Rated rows that were left out, because they trained the target or the baseline."""
    sequential: bool = False
    scale: Scale = field(default_factory=Scale)
    """That of the ratings as they were given. All figures here are on the scale of 0 to 1."""
    next_command: str = ""
    systems: list[EngineRank] = field(default_factory=list)
    """With `--systems`, best first. The other fields then judge the first against its rival."""
    edits: Edits | None = None
    """Of a policy and its baseline, on corrections that trained neither."""
    assumed: str = ""
    """What was read from the log about how it was collected."""
    best_engine: EngineGain | None = None
    has_baseline: bool = False
    """Whether the engines are compared with one that the user named, and not with the leader."""

    def sections(self) -> list[str]:
        if self.systems:
            return _ranking_text(self)
        scale, gain, target = self.scale, self.difference, self.target
        precision, estimate = gain.high - gain.low if gain else 0.01, None
        if gain is not None:
            amount = scale.gain(abs(gain.value), precision).lstrip("+")
            estimate = (
                f"The estimate puts {target} {amount} {'ahead of' if gain.value >= 0 else 'behind'} "
                f"{self.baseline} ({scale})."
            )
        parts = (
            (self.reason, estimate) if self.verdict == "cannot tell" else (estimate, self.reason)
        )
        answer = paragraph(
            f"Verdict: {self.verdict}.", *parts, best_engine_text(self.best_engine, scale)
        )
        edits = edits_text(self.edits, "corrections", (f"for {self.baseline}", "for the policy"))
        if not self.rows:
            return [answer, *edits, *what_next(self.next_command)]
        interval = f"{100 * self.confidence:g}% interval"
        first = self.baseline if self.recommended == "mean" else "as logged"
        rows = [[first, *_rating(self.logging_value, scale, precision), "", ""]]
        if self.baseline_interval:
            rows.append([self.baseline, *_rating(self.baseline_interval, scale, precision), "", ""])
        for name, value in self.estimates.items():
            label = target if name == "mean" else f"target, {METHODS[name]} ({name})"
            change = gain_cells(self.differences.get(name), scale, precision)
            rows.append([label, *_rating(value, scale, precision), *change])
        if self.bounds:
            ends = sorted((scale.rating(end, precision) for end in self.bounds), key=float)
            rows.append(["target, whatever the unseen ratings", "", " to ".join(ends), "", ""])
        sections: list[str] = [
            answer,
            *edits,
            _rests_on(self),
            table(rows, ("", scale.name, interval, "gain", interval)),
        ]
        if self.groups:
            groups = [
                [name, one.rows, *gain_cells(one.difference, scale, precision), one.verdict]
                for name, one in self.groups.items()
            ]
            sections.append(table(groups, ("group", "rows", "gain", "interval", "verdict")))
        return [*sections, *_closing(self)]

    def records(self) -> list[dict[str, Any]]:
        fields = plain(self)
        if self.systems:
            return fields["systems"]
        if self.groups:
            return [{"group": name, **group} for name, group in fields["groups"].items()]
        estimates = {"logging": fields["logging_value"], **fields["estimates"]}
        gains = {name: {"gain": gain} for name, gain in fields["differences"].items()}
        return [{"estimate": k, **value, **gains.get(k, {})} for k, value in estimates.items()]


def _closing(result: EvaluateResult) -> list[str]:
    assumed = [paragraph(result.assumed)] if result.assumed else []
    notes = (paragraph("Note:", note) for note in result.notes)
    return [*assumed, *notes, *what_next(result.next_command)]


def _ranking_text(result: EvaluateResult) -> list[str]:
    scale, leader = result.scale, result.systems[0]
    precision = leader.value.high - leader.value.low
    reference = result.baseline if result.has_baseline else leader.system
    rows = [
        [
            one.system,
            f"{one.share:.0%}",
            *_rating(one.value, scale, precision),
            *gain_cells(one.difference, scale, precision),
            one.verdict * (one.system != reference),
        ]
        for one in result.systems
    ]
    interval = f"{100 * result.confidence:g}% interval"
    return [
        _against_baseline(result) if result.has_baseline else _about_leader(result),
        table(rows, ("engine", "shown", scale.name, interval, "gap", "interval", "verdict")),
        paragraph(
            f"This rests on {result.rows:,} rated rows. Each gap is from {reference}, on the "
            "requests that both could have had, and its interval allows for the number of engines."
        ),
        *_closing(result),
    ]


def _about_leader(result: EvaluateResult) -> str:
    leader, *others = result.systems
    beaten = [one.system for one in others if one.verdict == "worse"]
    if len(beaten) == len(others):
        return paragraph(
            f"{leader.system} is the best engine: it beats each of the others ({result.scale})."
        )
    ruled_out = f"{in_words(beaten)} {'is' if len(beaten) == 1 else 'are'} ruled out."
    return paragraph(
        f"{leader.system} leads, but cannot be told from {result.baseline} ({result.scale}).",
        result.reason,
        ruled_out if beaten else None,
    )


def _against_baseline(result: EvaluateResult) -> str:
    others = [one for one in result.systems if one.system != result.baseline]
    better = [one.system for one in others if one.verdict == "better"]
    if better:
        verb = "beats" if len(better) == 1 else "beat"
        return paragraph(f"{in_words(better)} {verb} {result.baseline} ({result.scale}).")
    return paragraph(
        f"No engine is shown to beat {result.baseline} ({result.scale}). The best of the others "
        f"is {result.target}.",
        result.reason,
    )


def _rests_on(result: EvaluateResult) -> str:
    weighted = (
        f"Weighted toward the target's outputs, they are worth {result.ess:,.0f} (the effective "
        f"sample size). The mean weight is {result.mean_weight:.3g}, and the largest "
        f"{result.max_weight:.3g}."
    )
    return paragraph(
        f"This rests on {result.rows:,} rated rows.",
        weighted if result.recommended == "shrunk" else None,
        f"Another {result.unrated:,} are unrated." if result.unrated else None,
        f"{result.trained_on:,} that trained either side are left out."
        if result.trained_on
        else None,
    )


def _rating(interval: Interval, scale: Scale, precision: float) -> list[str]:
    ends = [interval.low, interval.high][:: 1 if scale.best > scale.worst else -1]
    value, low, high = (scale.rating(one, precision) for one in (interval.value, *ends))
    return [value, f"{low} to {high}"]
