"""Settings of the commands that judge policies, on logs or on references."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le

from cfl.policies.protocols import PolicyLike
from cfl.records import Location
from cfl.settings.fields import REQUIRED, Count, column, one_or_more, option, path
from cfl.settings.shared import (
    BASELINE_HELP,
    NBEST_HELP,
    POLICY_HELP,
    REFERENCE_HELP,
    SOURCE_HELP,
    Assumes,
    Computes,
    Decodes,
    Distributes,
    Mixes,
    Mode,
    PredictsRewards,
    ReadsLogs,
    ReadsSystems,
    Samples,
    Scores,
    Seeded,
    Writes,
)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Distributes, Mixes, Seeded, Samples, Assumes, PredictsRewards, ReadsLogs):
    """Estimate a policy's value from logs, and say whether it is safe to ship."""

    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    mode: Mode | None = option(None, "Judge the policy's best outputs, or its samples.")
    target_propensity: str | None = column("Or: the target's probability of each logged output.")
    target_log_propensity: str | None = column("Or: its natural logarithm.")
    target_outputs: Location | None = path(
        None, "Or: another system's outputs, a line for each row."
    )
    target_sources: Location | None = path(
        None, "The sources of those outputs, if they are in another order."
    )
    against: Location | None = path(None, "Or: the other arm of an A/B test.", "LOG")
    systems: bool = option(False, "Or: rank the engines that the log chose among.")
    baseline: PolicyLike | None = path(
        None,
        BASELINE_HELP,
        "POLICY",
        holds="texts",
    )
    by: str | None = column("Also report each value of this kept column.")
    confidence: Annotated[float, Ge(0.5), Le(0.999999)] = option(
        0.95, "Of the intervals and the verdict."
    )
    interval: Literal["robust", "gaussian"] = option(
        "robust", "Which intervals to show. The verdict always uses the robust one."
    )


@dataclass(frozen=True, kw_only=True)
class ReviewSettings(ReadsSystems, Seeded, Decodes, PredictsRewards, Writes):
    """Write a blind sheet on which people compare a new system with the present one."""

    policy: PolicyLike = path(
        REQUIRED, f"{POLICY_HELP} Or a file of outputs.", "POLICY", holds="texts"
    )
    baseline: PolicyLike = path(
        REQUIRED, "The present system, in any of those forms.", "POLICY", holds="texts"
    )
    source: Location = path(REQUIRED, "A sample of the traffic, one source a line.")
    nbest: Location | None = path(None, NBEST_HELP)
    rows: Count = option(300, "How many sources to have rated, with two outputs each.")


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Seeded, Decodes, Assumes, PredictsRewards, ReadsLogs):
    """Write one HTML page about a log, and about what a new model would change."""

    out: Location = path(REQUIRED, "The page. Only an earlier report is replaced.", "FILE.html")
    policy: PolicyLike | None = path(None, "A new model to judge on the log.", "POLICY")
    baseline: PolicyLike | None = path(None, BASELINE_HELP, "POLICY", holds="texts")


@dataclass(frozen=True, kw_only=True)
class CompareSettings(ReadsSystems, Seeded, Decodes, Scores):
    """Score policies on a test set, and test each against the first."""

    policies: PolicyLike | Sequence[PolicyLike] = path(
        REQUIRED,
        f"{POLICY_HELP} Or a file of outputs. Repeat it.",
        "POLICY",
        many=True,
        flag="--policy",
        holds="texts",
    )
    source: Location | None = path(None, SOURCE_HELP)
    reference: Location | Sequence[Location] = one_or_more(REQUIRED, REFERENCE_HELP)
    nbest: Location | None = path(None, NBEST_HELP)
    trials: Count = option(10_000, "Trials of the approximate randomisation test.")


@dataclass(frozen=True, kw_only=True)
class ExperimentSettings(Computes):
    """Compare offline, online and supervised learning as a TOML file lays out."""

    file: Location = path(REQUIRED, "The experiment's design.", "FILE.toml", positional=True)
    out: Location = path(REQUIRED, "A new folder, or that of an earlier run of this file.", "DIR")
    data: Location | None = path(
        None, "Where the file's paths start; by default its folder.", "DIR"
    )
    models: Location | None = path(None, "Where seed models are kept; by default the cache.", "DIR")
    split: Literal["test", "dev"] = option("test", "The data to score on. Tune on dev.")


@dataclass(frozen=True, kw_only=True)
class DemoSettings(Computes):
    """Adapt t5-small to software strings from simulated ratings, end to end."""

    out: Location | None = path(None, "Keep the data, log and models in this folder.", "DIR")
    rows: Annotated[int, Ge(40)] | None = option(
        None, "Log only this many strings, for a quicker run."
    )


@dataclass(frozen=True, kw_only=True)
class SamplesSettings(Computes, Writes):
    """Write the sample files for one of the guide's stories: one-engine, engines or daily-loop."""

    story: Literal["one-engine", "engines", "daily-loop"] = option(
        REQUIRED, "Which of them.", positional=True, metavar="STORY"
    )
