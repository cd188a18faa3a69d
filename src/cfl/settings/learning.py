"""Settings of the commands that fit a reward model or train a policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le

from cfl.policies.protocols import PolicyLike
from cfl.records import Location
from cfl.rewards.protocol import Reward
from cfl.settings.fields import Count, Natural, NonNegative, Settings, option, path
from cfl.settings.shared import (
    BASELINE_HELP,
    Assumes,
    Computes,
    Distributes,
    Encodes,
    Optimises,
    PredictsRewards,
    Rates,
    ReadsCorpus,
    ReadsLogs,
    Samples,
    Scores,
    Seeded,
    Simulates,
    Writes,
)

EstimatorName = Literal["ips", "ips-r", "dr", "cdr", "dpm", "dpm-r", "dc", "cdc", "dm"]


@dataclass(frozen=True, kw_only=True)
class FitDmSettings(Encodes, Computes, Seeded, Writes, ReadsLogs):
    """Fit the direct-method reward model, a cross-fitted random forest."""

    features: Sequence[str] = option(
        (),
        "A kept column to use as a feature. Repeat it.",
        many=True,
        flag="--feature",
        metavar="COLUMN",
    )
    test: Location | None = path(None, "Another log to measure the model on.", "LOG")
    trees: Annotated[int, Ge(10)] = option(50, "Trees in each forest.")
    max_rows: Annotated[int, Ge(10)] = option(
        50_000, "Fit on a random sample of about this many rows."
    )


@dataclass(frozen=True, kw_only=True)
class Anchors(Settings):
    anchor: Location | None = path(
        None, "Sources, or a log of them, on which the outputs should stay as they are."
    )


@dataclass(frozen=True, kw_only=True)
class LearnSettings(
    Distributes, Scores, Anchors, Optimises, Encodes, Assumes, PredictsRewards, Writes, ReadsLogs
):
    """Learn a better policy from logged feedback, without references."""

    estimator: EstimatorName | None = option(None, "By default dc, or dr on stochastic logs.")
    policy: PolicyLike | None = path(
        None, "Where to start; by default the policy of the last log.", "POLICY"
    )
    baseline: PolicyLike | None = path(None, BASELINE_HELP, "POLICY", holds="texts")
    direct: Literal["stored", "fresh"] = option(
        "stored", "A network's candidates for the direct term: the log's, or new samples."
    )
    direct_candidates: Count | None = option(
        None, "How many of those a row gets: 16 stored, or 4 fresh."
    )
    cache: Location | None = path(
        None,
        "Keep features and predictions here, for runs with other estimators.",
        "DIR",
        affects_result=False,
    )
    published: bool = option(
        False, "Optimise the objective exactly as published, with no safeguard."
    )
    kl: NonNegative | None = option(
        None, "The pull toward the logging policy; by default chosen on held-out rows."
    )
    clip: Annotated[float, Ge(1)] | None = option(
        None, "The largest weight in training; by default 2."
    )
    refit: bool | None = option(
        None, "Train again with the held-out rows; a network does up to 5,000 rows."
    )


@dataclass(frozen=True, kw_only=True)
class BanditSettings(Samples, Rates, Anchors, Optimises, Writes, ReadsCorpus):
    """Learn online from live feedback, which references simulate."""

    objective: Literal["el", "pr-bin", "pr-cont"] = option(
        "el", "Expected loss, or pairwise ranking from binary or continuous feedback."
    )
    control: Literal["none", "baseline", "score"] = option("baseline", "The control variate.")
    samples: Annotated[int, Ge(1), Le(1024)] | None = option(
        None, "Outputs to rate for each source: 1, or 4 for a GRU with el's baseline."
    )
    published: bool = option(
        False, "Learn as published: one sample a source, the paper's pairs, no pull to the start."
    )
    budget: Count | None = option(None, "Ask for at most this many ratings.")
    held_out: Natural | None = option(
        None, "Sources on which ratings choose the iterate; 0 keeps the last."
    )
    feedback: Reward | None = option(
        None, "Rates outputs, in place of the references.", python_only=True
    )


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Simulates, Optimises, Writes, ReadsCorpus):
    """Train on references: the full-information baselines."""

    objective: Literal["expected-reward", "mert"] | None = option(
        None, "For gibbs; by default expected-reward."
    )
    preset: Literal["cpu", "paper"] | None = option(None, "A new GRU's settings; by default cpu.")
    vocabulary: Literal["bpe", "words"] | None = option(None, "Overrides the preset's.")
    vocabulary_size: Annotated[int, Ge(4)] | None = option(None, "For each language.")
    hidden_size: Annotated[int, Ge(1), Le(8192)] | None = option(None, "Overrides the preset's.")
    embedding_size: Annotated[int, Ge(1), Le(8192)] | None = option(None, "Overrides the preset's.")
    dropout: Annotated[float, Ge(0), Le(0.9)] | None = option(None, "Overrides the preset's.")
    lexicon: Location | None = path(
        None, "Word links or a word table from fast_align or eflomal; by default one is learned."
    )
