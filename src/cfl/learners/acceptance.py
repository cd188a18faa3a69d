"""The one rule for whether what was learned takes the place of what there was."""

from dataclasses import dataclass

from cfl.evaluation.verdicts.assessment import BETTER, CANNOT_TELL, WORSE

RATED_WORSE = "Ratings that it had not seen say that what was learned is worse"
RUNAWAY_OUTPUTS = "What was learned runs on to the length limit (try a lower --learning-rate)"


@dataclass(frozen=True)
class FitEvidence:
    """What is known of a fitted model."""

    has_signal: bool
    """Whether the feedback was shown to depend on the output."""
    p_value: float
    """The p-value of that test."""
    gain: float | None
    """The gain on feedback that it has not learned from, or None if there is none."""
    rival: str
    """What that gain is over."""
    verdict: str = CANNOT_TELL
    flaw: str | None = None
    """A reason to refuse the model, whatever its gain."""


def why_to_keep(evidence: FitEvidence) -> str | None:
    """Give the reason to stay with what there was, or None to accept the model.

    Only a verdict of "better" claims that an accepted model's gain is proved.
    """
    if evidence.flaw:
        return evidence.flaw
    if evidence.verdict == WORSE:
        return RATED_WORSE
    if evidence.verdict == BETTER:
        return None
    if not evidence.has_signal:
        return (
            "Nothing shows that the ratings depend on the output, and not only on the source "
            f"(p = {evidence.p_value:.2g})"
        )
    if evidence.gain is not None and evidence.gain <= 0:
        return f"Nothing that was learned beat {evidence.rival} on feedback that it had not seen"
    return None
