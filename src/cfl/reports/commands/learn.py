"""The result of `cfl learn`."""

from dataclasses import dataclass

from cfl.learners.outcome import LearnOutcome
from cfl.reports.advice import what_next
from cfl.reports.feedback_text import edits_text, tallies_text
from cfl.reports.layout import paragraph, table
from cfl.reports.learning_text import FAMILIES, anchor_counts, unchanged_text
from cfl.reports.result import Result
from cfl.reports.verdict_text import best_engine_text
from cfl.texts import in_words

CHOICES = {"engines": "a choice among the engines", "router": "a router"}


@dataclass(frozen=True, kw_only=True)
class LearnResult(LearnOutcome, Result):
    def sections(self) -> list[str]:
        p_value, drift = self.dependence_p_value or 0, self.drift
        chance = f"p = {p_value:.2g}" if p_value >= 1e-4 else "p < 0.0001"
        asked = f", as {self.fit_chosen_by} asks" if self.fit_chosen_by else ""
        objective = (
            f"gradient steps on {self.estimator}{asked}: step {self.step}, "
            f"KL strength {self.kl:.2g}"
        )
        rated = "rows with feedback" if self.stand_in else "rated rows"
        evidence = [
            (
                rated,
                f"{self.rows:,}, of which {self.held_out_rows:,} were held out to test it",
            ),
            (
                "ratings depend on the output",
                None if self.stand_in else f"{'yes' if p_value < 0.05 else 'not shown'} ({chance})",
            ),
            ("fit", "Bayesian regression" if self.fit == "regression" else objective),
            ("validation BLEU", None if self.valid_bleu is None else f"{self.valid_bleu:.2f}"),
            ("the anchor's outputs", self.anchor and anchor_counts(self.anchor)),
            ("drift from the logged log-probabilities", drift and f"{drift.per_token:.2g} a token"),
        ]
        caution = [paragraph(self.start.warning)] if self.start and self.start.warning else []
        facts = table(row for row in evidence if row[1])
        habits = [paragraph(*self.preferences)] if self.preferences else []
        told = [
            *tallies_text(self.feedback),
            *edits_text(self.edits, "held-out corrections", ("before", "after")),
        ]
        assumed = [paragraph(self.assumed)] if self.assumed else []
        opening = [_answer(self), *_left_out(self), *caution]
        return [*opening, *habits, *told, facts, *assumed, *what_next(self.next_command)]


def _answer(result: LearnResult) -> str:
    kind = CHOICES.get(result.estimator) or FAMILIES.get(result.family, "a model")
    model, scale, gain = f"{kind}, saved in {result.out}", result.scale, result.difference
    if result.why_unchanged:
        return paragraph(
            unchanged_text(result.why_unchanged, result.out), "More ratings may change that."
        )
    over_best = best_engine_text(result.best_engine, scale)
    if result.verdict == "better" and gain:
        amount = scale.gain(gain.value, gain.high - gain.low).lstrip("+")
        return paragraph(
            f"Learned a better model: {model}. It gains {amount} over {result.baseline} ({scale}).",
            result.reason,
            over_best,
        )
    told_by = "feedback favours" if result.stand_in or result.feedback[1:] else "ratings favour"
    over = " over the starting policy" if result.start else ""
    favoured = f"The {told_by} it{over}, but cannot" if result.improved else "The log cannot"
    return paragraph(
        f"Learned {model}. {favoured} prove that it is better than {result.baseline}: the verdict "
        f'is "{result.verdict}".',
        f"The estimate is {scale.gain(gain.value, gain.high - gain.low)} ({scale})."
        if gain
        else "",
        result.reason,
        over_best,
    )


def _left_out(result: LearnResult) -> list[str]:
    if not (left_out := result.engines_left_out):
        return []
    verb = "is" if len(left_out) == 1 else "are"
    return [
        paragraph(
            f"It needs only {in_words(result.engines)}: {in_words(left_out)} would add next to "
            f"nothing, and {verb} left out."
        )
    ]
