"""Settings of the commands that fit a reward model or train a policy."""

from collections.abc import Sequence
from typing import Annotated, Literal

from annotated_types import Ge, Le

from cfl.policies.protocols import PolicyLike
from cfl.records import Location
from cfl.rewards.protocol import Reward
from cfl.settings.fields import (
    Count,
    Heading,
    Natural,
    NonNegative,
    Settings,
    option,
    path,
    repeated,
)
from cfl.settings.shared import (
    BASELINE_HELP,
    CorpusFields,
    DeviceFields,
    EncoderFields,
    LogInputFields,
    MemoryFields,
    OutputFields,
    RatingMetricFields,
    RewardModelFields,
    SamplingFields,
    ScoringFields,
    SeedFields,
    SimulatedRatingFields,
    TrainingFields,
    VerdictFields,
    WorkerFields,
)

EstimatorName = Literal["ips", "ips-r", "dr", "cdr", "dpm", "dpm-r", "dc", "cdc", "dm"]


class FitDmSettings(EncoderFields, DeviceFields, SeedFields, OutputFields, LogInputFields):
    """Fit the direct-method reward model, a cross-fitted random forest."""

    EVERYDAY = ("logs", "encoder", "features", "where", "out")
    HEADING = Heading.REWARD_MODEL
    features: Sequence[str] = repeated(
        "A kept column to use as a feature.", "COLUMN", flag="--feature"
    )
    test: Location | None = path(None, "Another log to measure the model on.", "LOG")
    trees: Annotated[int, Ge(10)] = option(20, "Trees in each forest.")
    max_rows: Annotated[int, Ge(10)] = option(
        50_000, "Fit on a random sample of about this many rows."
    )


class AnchorFields(Settings):
    HEADING = Heading.TRAINING
    anchor: Location | None = path(
        None, "Sources, or a log of them, on which the outputs should stay as they are."
    )


class LearnSettings(
    MemoryFields,
    WorkerFields,
    ScoringFields,
    AnchorFields,
    TrainingFields,
    EncoderFields,
    VerdictFields,
    RewardModelFields,
    OutputFields,
    LogInputFields,
):
    """Learn a better policy from logged feedback, without references."""

    EVERYDAY = ("logs", "policy", "family", "baseline", "where", "out")
    GIVES_VERDICT = True
    HEADING = Heading.OBJECTIVE
    estimator: EstimatorName | None = option(None, "By default dc, or dr on stochastic logs.")
    policy: PolicyLike | None = path(
        None, "Where to start; by default the policy of the last log.", "POLICY"
    )
    baseline: PolicyLike | None = path(None, BASELINE_HELP, "POLICY", in_memory="texts")
    memory: bool = option(
        True, "Remember the corrections. The model then holds their texts.", heading=Heading.MEMORY
    )
    direct_candidates: Count | None = option(
        None, "How many of a list's candidates a network learns from; by default 16."
    )
    cache: Location | None = path(
        None,
        "Keep features and predictions here, for runs with other estimators.",
        "DIR",
        heading=Heading.RUNNING,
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


class BanditSettings(
    SamplingFields, SimulatedRatingFields, AnchorFields, TrainingFields, OutputFields, CorpusFields
):
    """Learn online from live feedback, which references simulate."""

    EVERYDAY = ("policy", "source", "reference", "family", "budget", "out")
    HEADING = Heading.OBJECTIVE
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


class TrainSettings(RatingMetricFields, TrainingFields, OutputFields, CorpusFields):
    """Train on references: the full-information baselines."""

    EVERYDAY = ("policy", "source", "reference", "family", "out")
    HEADING = Heading.NEW_GRU
    objective: Literal["expected-reward", "mert"] | None = option(
        None, "For --family gibbs; by default expected-reward.", heading=Heading.TRAINING
    )
    preset: Literal["cpu", "paper"] | None = option(
        None, "Sets whatever below is not given; by default cpu."
    )
    vocabulary: Literal["bpe", "words"] | None = option(None, "Subwords, or whole words.")
    vocabulary_size: Annotated[int, Ge(4)] | None = option(None, "Tokens in each language.")
    hidden_size: Annotated[int, Ge(1), Le(8192)] | None = option(None, "The state's width.")
    embedding_size: Annotated[int, Ge(1), Le(8192)] | None = option(None, "A token's width.")
    dropout: Annotated[float, Ge(0), Le(0.9)] | None = option(None, "The dropout rate.")
    lexicon: Location | None = path(
        None, "Word links or a word table from fast_align or eflomal; by default one is learned."
    )
