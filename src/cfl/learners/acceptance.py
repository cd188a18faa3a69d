"""The one rule for whether what was learned takes the place of what there was."""

from dataclasses import dataclass

from cfl.evaluation.verdict import BETTER, CANNOT_TELL, WORSE

RATED_WORSE = "Ratings that it had not seen say that what was learned is worse"
RUNS_ON = "What was learned runs on to the length limit (try a lower --learning-rate)"


@dataclass(frozen=True)
class FitEvidence:
    """What is known of a fitted model."""

    has_signal: bool
    """Whether the feedback was shown to depend on the output."""
    p_value: float
    """Of that test."""
    gain: float | None
    """On feedback that it has not learned from. None where there is no such feedback."""
    rival: str
    """What that gain is over."""
    verdict: str = CANNOT_TELL
    flaw: str | None = None


def why_to_keep(found: FitEvidence) -> str | None:
    """None accepts the model. Only a verdict of "better" claims that it is proved."""
    if found.flaw:
        return found.flaw
    if found.verdict == WORSE:
        return RATED_WORSE
    if found.verdict == BETTER:
        return None
    if not found.has_signal:
        return (
            "Nothing shows that the ratings depend on the output, and not only on the source "
            f"(p = {found.p_value:.2g})"
        )
    if found.gain is not None and found.gain <= 0:
        return f"Nothing that was learned beat {found.rival} on feedback that it had not seen"
    return None
