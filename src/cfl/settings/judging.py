"""Settings of the commands that judge policies, on logs or on references."""

from collections.abc import Sequence
from typing import Annotated, Literal

from annotated_types import Ge, Le

from cfl.policies.protocols import PolicyLike
from cfl.records import Location
from cfl.settings.fields import (
    REQUIRED,
    Count,
    Heading,
    NonNegative,
    column,
    one_or_more,
    option,
    path,
)
from cfl.settings.shared import (
    BASELINE_HELP,
    NBEST_HELP,
    POLICY_HELP,
    REFERENCE_HELP,
    SOURCE_HELP,
    DecodingFields,
    EngineOutputFields,
    GlossaryFields,
    LogInputFields,
    Mode,
    OutputFields,
    PrecisionFields,
    RewardModelFields,
    SamplingFields,
    ScoringFields,
    SeedFields,
    VerdictFields,
    WorkerFields,
)

MARGIN_HELP = "How much of a rating a cheaper engine may lose; by default 2% of the scale."


class EvaluateSettings(
    GlossaryFields,
    WorkerFields,
    PrecisionFields,
    SeedFields,
    SamplingFields,
    VerdictFields,
    RewardModelFields,
    LogInputFields,
):
    """Estimate a policy's value from logs, and say whether it is safe to ship."""

    EVERYDAY = ("logs", "policy", "systems", "baseline", "by", "where")
    GIVES_VERDICT = True
    HEADING = Heading.TARGET
    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    mode: Mode | None = option(
        None, "Judge the policy's best outputs, or its samples.", heading=Heading.VERDICT
    )
    target_propensity: str | None = column("The target's probability of each logged output.")
    target_log_propensity: str | None = column("The natural logarithm of that probability.")
    target_outputs: Location | None = path(None, "Another system's outputs, a line for each row.")
    target_sources: Location | None = path(
        None, "The sources of those outputs, if they are in another order."
    )
    against: Location | None = path(None, "The other arm of an A/B test.", "LOG")
    systems: bool = option(False, "Rank the engines that the log chose among.")
    baseline: PolicyLike | None = path(None, BASELINE_HELP, "POLICY", in_memory="texts")
    margin: NonNegative | None = option(None, MARGIN_HELP, heading=Heading.VERDICT)
    by: str | None = column("Also report each value of this kept column.")
    confidence: Annotated[float, Ge(0.5), Le(0.999999)] = option(
        0.95, "The level of the intervals and the verdict.", heading=Heading.VERDICT
    )
    interval: Literal["robust", "gaussian"] = option(
        "robust", "The intervals to show; the verdict's is always robust.", heading=Heading.VERDICT
    )


class ReviewSettings(
    EngineOutputFields, SeedFields, DecodingFields, RewardModelFields, OutputFields
):
    """Write a blind sheet on which people compare a new system with the present one."""

    EVERYDAY = ("policy", "baseline", "source", "rows", "out")
    HEADING = Heading.INPUT
    policy: PolicyLike = path(
        REQUIRED, f"{POLICY_HELP} Or a file of outputs.", "POLICY", in_memory="texts"
    )
    baseline: PolicyLike = path(
        REQUIRED, "The present system, in any of those forms.", "POLICY", in_memory="texts"
    )
    source: Location = path(REQUIRED, "A sample of the traffic, one source a line.")
    nbest: Location | None = path(None, NBEST_HELP)
    rows: Count = option(300, "How many sources to have rated, with two outputs each.")


class ReportSettings(SeedFields, DecodingFields, VerdictFields, RewardModelFields, LogInputFields):
    """Write one HTML page about a log, and about what a new model would change."""

    EVERYDAY = ("logs", "policy", "baseline", "where", "out")
    out: Location = path(REQUIRED, "The page. Only an earlier report is replaced.", "FILE.html")
    policy: PolicyLike | None = path(None, "A new model to judge on the log.", "POLICY")
    margin: NonNegative | None = option(None, MARGIN_HELP, heading=Heading.VERDICT)
    baseline: PolicyLike | None = path(None, BASELINE_HELP, "POLICY", in_memory="texts")


class CompareSettings(EngineOutputFields, SeedFields, DecodingFields, ScoringFields):
    """Score policies on a test set, and test each against the first."""

    EVERYDAY = ("policies", "source", "reference")
    HEADING = Heading.INPUT
    policies: PolicyLike | Sequence[PolicyLike] = path(
        REQUIRED,
        f"{POLICY_HELP} Or a file of outputs. Repeat it.",
        "POLICY",
        many=True,
        flag="--policy",
        in_memory="texts",
    )
    source: Location | None = path(None, SOURCE_HELP)
    reference: Location | Sequence[Location] = one_or_more(REQUIRED, REFERENCE_HELP)
    nbest: Location | None = path(None, NBEST_HELP)
    trials: Count = option(
        10_000, "Trials of the approximate randomisation test.", heading=Heading.SCORING
    )
