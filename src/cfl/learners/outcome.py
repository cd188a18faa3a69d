"""What `learn` reports."""

from dataclasses import dataclass, field
from typing import Any

from cfl.checks import parse
from cfl.estimators.intervals import Interval
from cfl.evaluation.edits import Edits
from cfl.evaluation.verdict import Assessment, no_estimate
from cfl.learners.anchor import Anchored
from cfl.learners.offline.drift import Drift
from cfl.learners.offline.likeness import Likeness
from cfl.logging.feedback.survey import Tally
from cfl.logging.rated_logs import RatedLogs
from cfl.logging.scale import Scale
from cfl.results import Result
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY

RATED_WORSE = "The held-out ratings say that what was learned is worse"
RUNS_ON = "What was learned runs on to the length limit (try a lower --learning-rate)"


@dataclass(frozen=True)
class LearnResult(Result):
    out: str
    family: str
    estimator: str
    rows: int
    held_out_rows: int
    step: int
    """The step that was kept; 0 means the starting policy."""
    kl: float
    held_out_gain: float | None
    """In the selection objective, which on a deterministic log is only a heuristic."""
    valid_bleu: float | None
    improved: bool | None
    """Whether the ratings depend on the output, and some step beat the start on held-out data.
    None where nothing was there to judge by."""
    degeneracy: str | None
    drift: Drift | None
    verdict: str
    """On the held-out rows, before any refit."""
    reason: str
    why_unchanged: str | None = None
    """Why the saved model is the starting policy, if it is."""
    dependence_p_value: float | None = None
    """How likely so much evidence would be if the ratings did not depend on the output."""
    difference: Interval | None = None
    """From the starting policy, as the verdict has it."""
    ratings_needed: int | None = None
    start: Likeness | None = None
    """How the starting policy compares with the logged outputs, where another wrote the log."""
    scale: Scale = field(default_factory=Scale)
    next_command: str = ""
    preferences: list[str] = field(default_factory=list)
    """What a choice among engines goes by, in words."""
    feedback: list[Tally] = field(default_factory=list)
    """How much of each kind was used, the ratings first."""
    stand_in: str | None = None
    """The kind of feedback that served as ratings, where there were next to none."""
    edits: Edits | None = None
    """On held-out corrections, before any refit."""
    anchor: Anchored | None = None


def no_dependence(logs: RatedLogs, p_value: float) -> str:
    subject = "feedback depends" if logs.stand_in else "ratings depend"
    return (
        f"Nothing in the log shows that the {subject} on the output, and not only on the source "
        f"(p = {p_value:.2g})"
    )


def concluded(
    logs: RatedLogs, judged: Assessment | None, why_unchanged: str | None
) -> dict[str, Any]:
    """The fields of a `LearnResult` that hold its verdict."""
    if why_unchanged or judged is None:
        judged = no_estimate(f"{why_unchanged}, so the saved model is the starting policy.")
    return {
        "verdict": judged.verdict,
        "reason": judged.reason,
        "why_unchanged": why_unchanged,
        "difference": judged.difference,
        "ratings_needed": judged.ratings_needed,
        "scale": logs.scale,
        "stand_in": logs.stand_in and logs.stand_in.name,
    }


def learned_from(model: Folder, logs: RatedLogs) -> LearnResult | None:
    """What `learn` reported, if it made this model from these very rows."""
    if not model.has(POLICY.header):
        return None
    with POLICY.read(model) as header:
        job = header.get("made_by", {})
        if job.get("command") != "learn" or job.get("inputs", [None])[0] != logs.fingerprint:
            return None
        return parse(header["result"], LearnResult)
