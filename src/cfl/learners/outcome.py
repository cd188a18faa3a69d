"""What `learn` reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cfl.checks import parse
from cfl.estimators.intervals import Interval
from cfl.evaluation.summaries.edits import Edits
from cfl.evaluation.verdicts.judge import EngineGain
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.screened import FeedbackCounts
from cfl.learners.anchor import AnchorResult
from cfl.learners.diagnostics import Drift, StartComparison
from cfl.learners.memory.learner import MemorySummary
from cfl.logging.scale import Scale
from cfl.storage.folder import Folder
from cfl.storage.formats import POLICY

REGRESSION, GRADIENT_STEPS, MEMORY = "regression", "gradient steps", "memory"


@dataclass(frozen=True, kw_only=True)
class FitSummary:
    """What a learner says of its own fit."""

    fit: str = ""
    """REGRESSION, GRADIENT_STEPS, or MEMORY where there was nothing else to fit."""
    estimator: str
    step: int
    """The step that was selected; 0 means the starting policy."""
    kl: float = 0.0
    held_out_gain: float | None = None
    """The held-out estimate at that step. On a deterministic log it is only a heuristic."""
    valid_bleu: float | None = None
    degeneracy: str | None = None
    drift: Drift | None = None
    start: StartComparison | None = None
    """How the starting policy compares with the logged outputs, where another wrote the log."""
    preferences: list[str] = field(default_factory=list)
    """What a choice among engines goes by, in words."""
    feedback: list[FeedbackCounts] = field(default_factory=list)
    """How much of each kind was used, the ratings first."""
    edits: Edits | None = None
    """The edit distance to held-out corrections, before any refit."""
    anchor: AnchorResult | None = None


@dataclass(frozen=True, kw_only=True)
class LearnOutcome(FitSummary):
    """The fields of `learn`'s result, which are stored with the model too."""

    out: str = ""
    fit_chosen_by: str | None = None
    """The option that asked for gradient steps, where the log would have had a regression."""
    family: str
    rows: int
    held_out_rows: int
    """The rows that judged a model which had not learned from them."""
    improved: bool | None
    """Whether the model was accepted. None where nothing was there to judge by."""
    verdict: str
    reason: str
    why_unchanged: str | None = None
    """Why the saved model is the starting policy, if it is."""
    memory: MemorySummary | None = None
    why_memory_alone: str | None = None
    """Why the memory stands in front of the starting policy, and of no better one."""
    dependence_p_value: float | None = None
    """How likely so much evidence would be if the ratings did not depend on the output."""
    baseline: str = ""
    """What the verdict compares the model with."""
    difference: Interval | None = None
    ratings_needed: int | None = None
    best_engine: EngineGain | None = None
    engines: list[str] = field(default_factory=list)
    """The engines that the saved model needs."""
    engines_left_out: list[str] = field(default_factory=list)
    assumed: str = ""
    """What was read from the log about how it was collected."""
    scale: Scale = field(default_factory=Scale)
    stand_in: str | None = None
    """The kind of feedback that served as ratings, where there were next to none."""
    next_command: str = ""


def learned_from(model: Folder, logs: RatedLogs, options: Mapping[str, Any]) -> LearnOutcome | None:
    """Give what `learn` reported, if it made this model from these very rows.

    Each of the `options` that is not None must also have had that value then.
    """
    if not model.has(POLICY.header):
        return None
    with POLICY.read(model) as header:
        job = header.get("made_by", {})
        if job.get("command") != "learn" or job.get("inputs", [None])[0] != logs.fingerprint:
            return None
        if any(value not in (None, job.get(name)) for name, value in options.items()):
            return None
        return parse(header["result"], LearnOutcome)
