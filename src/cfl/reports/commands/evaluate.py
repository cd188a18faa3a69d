"""The result of `cfl evaluate`."""

from dataclasses import dataclass
from typing import Any

from cfl.estimators.intervals import Interval
from cfl.evaluation.modes import Evaluation
from cfl.reports.advice import next_step_sections
from cfl.reports.engines import ranking_sections
from cfl.reports.result import VERDICT_EXIT_STATUS, Result, json_values
from cfl.reports.sections import paragraph, table
from cfl.reports.wording import best_engine_text, edits_paragraph, gain_cells, rating_cells

METHODS = {
    "ips": "weighted ratings",
    "ips-r": "weighted ratings, normalised",
    "dr": "ratings and reward model",
    "cdr": "ratings and reward model, tuned",
    "dm": "reward model alone",
    "shrunk": "best single guess",
}


@dataclass(frozen=True)
class EvaluateResult(Evaluation, Result):
    next_command: str = ""

    def sections(self) -> list[str]:
        sections = ranking_sections(self) if self.systems else self._verdict_sections()
        if self.systems or self.rows:
            if self.assumed:
                sections.append(paragraph(self.assumed))
            sections += [paragraph("Note:", note) for note in self.notes]
        return sections + next_step_sections(self.next_command)

    def exit_status(self, by_verdict: bool) -> int:
        return VERDICT_EXIT_STATUS[self.verdict] if by_verdict else 0

    def records(self) -> list[dict[str, Any]]:
        values = json_values(self)
        if self.systems:
            return values["systems"]
        if self.groups:
            return [{"group": name, **group} for name, group in values["groups"].items()]
        records = []
        for name, estimate in {"logging": values["logging_value"], **values["estimates"]}.items():
            records.append({"estimate": name, **estimate})
            if name in self.differences:
                records[-1]["gain"] = values["differences"][name]
        return records

    @property
    def _interval_header(self) -> str:
        return f"{100 * self.confidence:g}% interval"

    def _verdict_sections(self) -> list[str]:
        precision = self.difference.high - self.difference.low if self.difference else 0.01
        sections = [self._verdict_paragraph(precision)]
        if self.edits:
            baseline = f"for {self.baseline}"
            sections.append(edits_paragraph(self.edits, "corrections", baseline, "for the policy"))
        if not self.rows:
            return sections
        sections += [self._rows_paragraph(), self._estimates_table(precision)]
        if self.groups:
            rows = [
                [
                    name,
                    group.rows,
                    *gain_cells(group.difference, self.scale, precision),
                    group.verdict,
                ]
                for name, group in self.groups.items()
            ]
            sections.append(table(rows, ("group", "rows", "gain", "interval", "verdict")))
        return sections

    def _verdict_paragraph(self, precision: float) -> str:
        sentences = [self.reason]
        if self.difference:
            amount = self.scale.gain(abs(self.difference.value), precision).lstrip("+")
            direction = "ahead of" if self.difference.value >= 0 else "behind"
            estimate = (
                f"The estimate puts {self.target} {amount} {direction} {self.baseline} "
                f"({self.scale})."
            )
            # An estimate that proves nothing must not be the first thing read.
            sentences.insert(1 if self.verdict == "cannot tell" else 0, estimate)
        best_engine = best_engine_text(self.best_engine, self.scale)
        return paragraph(f"Verdict: {self.verdict}.", *sentences, best_engine)

    def _rows_paragraph(self) -> str:
        sentences = [f"This rests on {self.rows:,} rated rows."]
        if self.baseline_rows:
            sentences = [
                f"This rests on {self.rows + self.baseline_rows:,} rated rows: {self.rows:,} of "
                f"{self.target}, and {self.baseline_rows:,} of {self.baseline}."
            ]
        if self.recommended == "shrunk":
            sentences.append(
                f"Weighted toward the target's outputs, they are worth {self.ess:,.0f} (the "
                f"effective sample size). The mean weight is {self.mean_weight:.3g}, and the "
                f"largest {self.max_weight:.3g}."
            )
        if self.unrated:
            sentences.append(f"Another {self.unrated:,} are unrated.")
        if self.trained_on:
            sentences.append(f"{self.trained_on:,} that trained either side are left out.")
        return paragraph(*sentences)

    def _estimates_table(self, precision: float) -> str:
        def row(label: str, value: Interval, gain: Interval | None = None) -> list[str]:
            ratings = rating_cells(value, self.scale, precision)
            return [label, *ratings, *gain_cells(gain, self.scale, precision)]

        logged = self.baseline if self.recommended == "mean" else "as logged"
        rows = [row(logged, self.logging_value)]
        if self.baseline_interval:
            rows.append(row(self.baseline, self.baseline_interval))
        for name, value in self.estimates.items():
            label = self.target if name == "mean" else f"target, {METHODS[name]} ({name})"
            rows.append(row(label, value, self.differences.get(name)))
        if self.bounds:
            ends = sorted((self.scale.rating(end, precision) for end in self.bounds), key=float)
            rows.append(["target, whatever the unseen ratings", "", " to ".join(ends), "", ""])
        interval = self._interval_header
        return table(rows, ("", self.scale.name, interval, "gain", interval))
