"""The result of `cfl learn`."""

from dataclasses import dataclass

from cfl.learners.outcome import MEMORY, LearnOutcome
from cfl.reports import wording
from cfl.reports.advice import next_step_sections
from cfl.reports.memory import memory_answer, memory_sections
from cfl.reports.result import VERDICT_EXIT_STATUS, Result
from cfl.reports.sections import paragraph, table
from cfl.texts import in_words

CHOICES = {"engines": "a choice among the engines", "router": "a router"}


@dataclass(frozen=True, kw_only=True)
class LearnResult(LearnOutcome, Result):
    def sections(self) -> list[str]:
        sections = [self._answer()]
        if self.why_memory_alone:
            sections.append(
                paragraph(f"{self.why_memory_alone}, so the model behind it is unchanged.")
            )
        if self.memory:
            sections += memory_sections(self.memory, self.out, self.family == MEMORY)
        if self.engines_left_out:
            verb = "is" if len(self.engines_left_out) == 1 else "are"
            needed, left_out = in_words(self.engines), in_words(self.engines_left_out)
            sections.append(
                paragraph(
                    f"It needs only {needed}: {left_out} would add next to nothing, and {verb} "
                    "left out."
                )
            )
        if self.start and self.start.warning:
            sections.append(paragraph(self.start.warning))
        if self.preferences:
            sections.append(paragraph(*self.preferences))
        sections += wording.feedback_sections(self.feedback)
        if self.edits:
            sections.append(
                wording.edits_paragraph(self.edits, "held-out corrections", "before", "after")
            )
        if self.fit != MEMORY:
            sections.append(table(self._facts().items()))
        if self.assumed:
            sections.append(paragraph(self.assumed))
        return sections + next_step_sections(self.next_command)

    def exit_status(self, by_verdict: bool) -> int:
        verdict = "worse" if self.why_unchanged else self.verdict
        return VERDICT_EXIT_STATUS[verdict] if by_verdict else 0

    def _answer(self) -> str:
        if self.why_unchanged:
            unchanged = wording.unchanged_text(self.why_unchanged, self.out)
            return paragraph(unchanged, "More ratings may change that.")
        if self.family == MEMORY:
            return memory_answer(self)
        kind = CHOICES.get(self.estimator) or wording.FAMILIES.get(self.family, "a model")
        model, scale, gain = f"{kind}, saved in {self.out}", self.scale, None
        if self.difference:
            gain = scale.gain(self.difference.value, self.difference.high - self.difference.low)
        if self.verdict == "better" and gain:
            answer = (
                f"Learned a better model: {model}. It gains {gain.lstrip('+')} over "
                f"{self.baseline} ({scale})."
            )
        else:
            answer = (
                f"Learned {model}. {self._who_cannot()} prove that it is better than "
                f'{self.baseline}: the verdict is "{self.verdict}".'
            )
            if gain:
                answer += f" The estimate is {gain} ({scale})."
        return paragraph(answer, self.reason, wording.best_engine_text(self.best_engine, scale))

    def _who_cannot(self) -> str:
        if not self.improved:
            return "The log cannot"
        has_other_feedback = self.stand_in or len(self.feedback) > 1
        evidence = "feedback favours" if has_other_feedback else "ratings favour"
        over_start = " over the starting policy" if self.start else ""
        return f"The {evidence} it{over_start}, but cannot"

    def _facts(self) -> dict[str, str]:
        rows = "rows with feedback" if self.stand_in else "rated rows"
        facts = {rows: f"{self.rows:,}, of which {self.held_out_rows:,} were held out to test it"}
        if not self.stand_in:
            p_value = self.dependence_p_value or 0
            answer = "yes" if p_value < 0.05 else "not shown"
            chance = f"p = {p_value:.2g}" if p_value >= 1e-4 else "p < 0.0001"
            facts["ratings depend on the output"] = f"{answer} ({chance})"
        if self.fit == "regression":
            facts["fit"] = "Bayesian regression"
        else:
            asked = f", as {self.fit_chosen_by} asks" if self.fit_chosen_by else ""
            facts["fit"] = (
                f"gradient steps on {self.estimator}{asked}: step {self.step}, "
                f"KL strength {self.kl:.2g}"
            )
        if self.valid_bleu is not None:
            facts["validation BLEU"] = f"{self.valid_bleu:.2f}"
        if self.anchor:
            facts["the anchor's outputs"] = wording.anchor_text(self.anchor)
        if self.drift:
            facts["drift from the logged log-probabilities"] = f"{self.drift.per_token:.2g} a token"
        return facts
