"""The result of `cfl bandit`."""

from dataclasses import dataclass, replace

from cfl.learners.anchor import AnchorResult
from cfl.reports.result import Result
from cfl.reports.sections import paragraph
from cfl.reports.wording import FAMILIES, anchor_text, unchanged_text


@dataclass(frozen=True)
class BanditResult(Result):
    out: str
    family: str
    objective: str
    control: str
    ratings: int
    """All that were asked for; a pair is two."""
    held_out_ratings: int
    """Those of them that went to choosing the iterate."""
    cumulative_reward: float
    mean_reward: float
    steps: int
    step: int
    held_out_gain: float | None
    valid_bleu: float | None
    anchor: AnchorResult | None = None
    why_unchanged: str | None = None
    """Why the saved model is the starting policy, if it is."""
    dependence_p_value: float | None = None

    def sections(self) -> list[str]:
        kind = FAMILIES.get(self.family, "a model")
        answer = f"Learned {kind} from {self.ratings:,} ratings, saved in {self.out}."
        if self.why_unchanged:
            answer = unchanged_text(self.why_unchanged, self.out)
        sections = [paragraph(answer), *Result.sections(replace(self, why_unchanged=None))]
        if self.anchor:
            sections.append(f"The anchor's outputs: {anchor_text(self.anchor)}.")
        return sections
