"""The settings of each command. This module imports nothing heavy, so `--help` is quick."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cfl.pipelines.options import REQUIRED, Settings, column, count, option, path

if TYPE_CHECKING:
    from cfl.policies.base import Decoder
    from cfl.rewards.base import Reward
    from cfl.support.text import Location

    PolicyLike = Location | Decoder

ESTIMATOR_NAMES = ("ips", "ips-r", "dr", "cdr", "dpm", "dpm-r", "dc", "cdc", "dm")
FAMILIES = ("gibbs", "neural", "gru")
MODES = ("deterministic", "stochastic")
POLICY_HELP = (
    "A hub name, a Hugging Face folder, a saved model, or a log (the policy that wrote it)."
)
NBEST_HELP = "The sources' n-best lists: a file of Moses, Marian or cdec, or a log of them."
SOURCE_HELP = "Source texts, one a line."
REFERENCE_HELP = "References, line by line with the sources."


@dataclass(frozen=True, kw_only=True)
class Writes(Settings):
    out: Location = path(
        REQUIRED, "A new or empty folder for the result.", "DIR", affects_result=False
    )


@dataclass(frozen=True, kw_only=True)
class Seeded(Settings):
    seed: int = count(0, "Seeds every random choice.", at_least=0)


@dataclass(frozen=True, kw_only=True)
class Decodes(Settings):
    prefix: str | None = option(None, "Text put before each source. Logs and models remember it.")
    candidates: int | None = count(
        None, "The beam's width and the list's length: as remembered, or 8.", at_most=1000
    )
    max_length: int | None = count(
        None, "The most tokens in an output: as remembered, or 256.", at_most=65_536
    )
    engine: str | None = option(
        None, "auto searches with CTranslate2 where it can.", choices=("auto", "torch")
    )
    unk: str | None = option(
        None,
        "When a word GRU replaces <unk>: as remembered, or always.",
        choices=("never", "test", "always"),
    )
    device: str = option(
        "auto",
        "auto takes a GPU if there is one.",
        choices=("auto", "cpu", "cuda"),
        affects_result=False,
    )


@dataclass(frozen=True, kw_only=True)
class Samples(Decodes):
    temperature: float | None = option(
        None, "Divides a sampling network's logits; remembered like the prefix.", float, above=0
    )


@dataclass(frozen=True, kw_only=True)
class Distributes(Settings):
    workers: int | None = count(
        None, "Work on a local Dask cluster of this size.", at_most=1024, affects_result=False
    )
    scheduler: str | None = option(
        None, "Or on the cluster with this scheduler.", metavar="ADDRESS", affects_result=False
    )


@dataclass(frozen=True, kw_only=True)
class Scores(Settings):
    tokenize: str = option(
        "13a",
        "sacrebleu's tokeniser for BLEU and gGLEU.",
        choices=("13a", "intl", "zh", "char", "none"),
    )


@dataclass(frozen=True, kw_only=True)
class Simulates(Scores):
    metric: str = option(
        "bleu", "The sentence score that stands for a rating.", choices=("bleu", "chrf", "ggleu")
    )


@dataclass(frozen=True, kw_only=True)
class Rates(Simulates, Seeded):
    noise: float = option(
        0.0, "The standard deviation of an error added to each rating.", float, at_least=0
    )
    stars: int | None = count(None, "Round ratings to a scale of this many steps.", at_least=2)


@dataclass(frozen=True, kw_only=True)
class ReadsCorpus(Settings):
    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    source: Location | None = path(None, SOURCE_HELP)
    reference: Location | None = path(None, REFERENCE_HELP)
    nbest: Location | None = path(None, NBEST_HELP)
    alpha: float | None = option(
        None, "The Gibbs policy's sharpness; by default chosen from the scores.", float, above=0
    )


@dataclass(frozen=True, kw_only=True)
class Optimises(Seeded, Decodes):
    family: str | None = option(
        None, "What learns: a reranker of the lists, or the network itself.", choices=FAMILIES
    )
    lora_rank: int | None = count(
        None, "The rank of a network's adapter, by default 16; 0 tunes every weight.", at_least=0
    )
    batch_tokens: int | None = count(None, "Tokens in one forward pass; lower it to save memory.")
    mixed_precision: bool = option(
        False, "Run a network in bfloat16 on a CPU that has it, as a GPU always does.", bool
    )
    steps: int | None = count(None, "How many updates to make at most.")
    epochs: float | None = option(None, "The same, as passes over the data.", float, above=0)
    learning_rate: float | None = option(None, "Adam's step size.", float, above=0)
    batch_size: int | None = count(None, "Rows in each update.")
    valid_source: Location | None = path(None, "Choose the iterate by BLEU on these sources.")
    valid_reference: Location | None = path(None, "The references of --valid-source.")
    valid_nbest: Location | None = path(None, "The n-best lists of --valid-source.")
    checkpoint_seconds: float = option(
        60.0,
        "How often to store the state that a rerun resumes from.",
        float,
        at_least=0,
        affects_result=False,
    )


@dataclass(frozen=True, kw_only=True)
class ReadsLogs(Settings):
    logs: Location | Sequence[Location] = path(
        REQUIRED, "Logs.", "LOG...", many=True, positional=True
    )


@dataclass(frozen=True, kw_only=True)
class LogSettings(Distributes, Rates, Samples, Writes, ReadsCorpus):
    """Run a policy over sources, and log its outputs with simulated feedback or unrated."""

    mode: str | None = option(
        None, "Show the first choice (the default), or a sample.", choices=MODES
    )
    explore: float | None = option(
        None, "Sample for this share of the sources only.", float, above=0, at_most=1
    )
    sampler: str = option(
        "list",
        "Sample from the n-best list, or token by token from the network.",
        choices=("list", "network"),
    )
    top_k: int | None = count(None, "Let the network sample only its k likeliest tokens.")
    top_p: float | None = option(
        None,
        "Let it sample only the likeliest tokens that make up this mass.",
        float,
        above=0,
        at_most=1,
    )
    shard_rows: int = count(2048, "Rows in each Parquet file.")


@dataclass(frozen=True, kw_only=True)
class ImportSettings(Settings):
    """Bring your own system's outputs and ratings into a log, or join late ratings by id."""

    files: Location | Sequence[Location] = path(
        REQUIRED, "CSV, TSV, JSON Lines or Parquet.", "FILE...", many=True, positional=True
    )
    out: Location = path(REQUIRED, "A new log, or one to add to.", "LOG", affects_result=False)
    x: str | None = column("The source text.")
    y: str | None = column("The output that was shown.")
    id: str | None = column(
        "Identifies a row, so that ratings can join it and it is never doubled."
    )
    reward: str | None = column("The rating; an empty cell is an unrated row.")
    reward_range: Sequence[float] | None = option(
        None, "The ratings' scale; by default 0 to 1.", float, count=2, metavar="WORST BEST"
    )
    reward_map: Sequence[str] = option(
        (), "The values of labels. Repeat it, or use commas.", many=True, metavar="LABEL=NUMBER"
    )
    clip_rewards: bool = option(False, "Move ratings outside the range to its ends.", bool)
    rater: str | None = column("Standardise each rater's rewards.")
    propensity: str | None = column("The probability with which the output was shown.")
    log_propensity: str | None = column(
        "Or its natural logarithm. With neither, the log is deterministic."
    )
    keep: Sequence[str] = option(
        (), "A further column to store. Repeat it.", many=True, metavar="COLUMN"
    )
    where: Sequence[str] = option(
        (),
        "Take only rows such as lang=de or day>=2026-01-01. Repeat it.",
        many=True,
        metavar="CONDITION",
    )
    repeats: str = option(
        "refuse",
        "What to do with two different ratings of one id.",
        choices=("refuse", "first", "last"),
    )
    format: str | None = option(
        None, "By default, by the file's suffix.", choices=("csv", "jsonl", "parquet")
    )
    delimiter: str | None = option(None, "One character, or tab; by default found from the header.")
    quoting: bool | None = option(
        None, "Whether double quotes enclose fields, or are plain text.", bool
    )
    encoding: str = option("utf-8-sig", "Of text files, such as cp1252 or utf-16.")


@dataclass(frozen=True, kw_only=True)
class InspectSettings(Settings):
    """Describe a log, and check its integrity."""

    log: Location = path(REQUIRED, "A log.", "LOG", positional=True)


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings(Distributes, Seeded, Samples, ReadsLogs):
    """Estimate a policy's value from logs, and say whether it is safe to ship."""

    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    mode: str | None = option(
        None, "Judge the policy's best outputs, or its samples.", choices=MODES
    )
    target_propensity: str | None = column("Or: the target's probability of each logged output.")
    target_log_propensity: str | None = column("Or: its natural logarithm.")
    target_outputs: Location | None = path(
        None, "Or: another system's outputs, a line for each row."
    )
    target_sources: Location | None = path(
        None, "The sources of those outputs, if they are in another order."
    )
    against: Location | None = path(None, "Or: the other arm of an A/B test.", "LOG")
    baseline: PolicyLike | None = path(
        None, "Compare with this policy under the same decoding, not with the log.", "POLICY"
    )
    dm: Location | None = path(None, "A reward model from fit-dm; by default one is fitted.", "DIR")
    by: str | None = column("Also report each value of this kept column.")
    confidence: float = option(
        0.95, "Of the intervals and the verdict.", float, at_least=0.5, at_most=0.999999
    )
    interval: str = option(
        "robust",
        "Which intervals to show. The verdict always uses the robust one.",
        choices=("robust", "gaussian"),
    )


@dataclass(frozen=True, kw_only=True)
class ServeSettings(Decodes):
    """How a `Server` answers requests."""

    policy: PolicyLike | None = path(None, POLICY_HELP, "POLICY")
    explore: float = option(
        0.1, "The share of requests that get a sample.", float, at_least=0, at_most=1
    )
    alpha: float | None = option(None, "The Gibbs policy's sharpness.", float, above=0)
    seed: int | None = count(None, "By default, each server draws differently.", at_least=0)


@dataclass(frozen=True, kw_only=True)
class FitDmSettings(Seeded, Writes, ReadsLogs):
    """Fit the direct-method reward model, a cross-fitted random forest."""

    features: Sequence[str] = option(
        (),
        "A kept column to use as a feature. Repeat it.",
        many=True,
        flag="--feature",
        metavar="COLUMN",
    )
    test: Location | None = path(None, "Another log to measure the model on.", "LOG")
    trees: int = count(50, "Trees in each forest.", at_least=10)
    max_rows: int = count(50_000, "Fit on a random sample of about this many rows.", at_least=10)


@dataclass(frozen=True, kw_only=True)
class LearnSettings(Distributes, Scores, Optimises, Writes, ReadsLogs):
    """Learn a better policy from logged feedback, without references."""

    estimator: str | None = option(
        None, "By default dc, or dr on stochastic logs.", choices=ESTIMATOR_NAMES
    )
    policy: PolicyLike | None = path(
        None, "Where to start; by default the policy of the last log.", "POLICY"
    )
    direct: str = option(
        "stored",
        "A network's candidates for the direct term: the log's, or new samples.",
        choices=("stored", "fresh"),
    )
    direct_candidates: int | None = count(
        None, "How many of those a row gets: 6 stored, or 4 fresh."
    )
    dm: Location | None = path(None, "A reward model from fit-dm; by default one is fitted.", "DIR")
    cache: Location | None = path(
        None,
        "Keep features and predictions here, for runs with other estimators.",
        "DIR",
        affects_result=False,
    )
    published: bool = option(
        False, "Optimise the objective exactly as published, with no safeguard.", bool
    )
    kl: float | None = option(
        None,
        "The pull toward the logging policy; by default chosen on held-out rows.",
        float,
        at_least=0,
    )
    clip: float | None = option(
        None, "The largest weight in training; by default 2.", float, at_least=1
    )
    refit: bool | None = option(
        None, "Train again with the held-out rows; the default for gibbs.", bool
    )


@dataclass(frozen=True, kw_only=True)
class BanditSettings(Samples, Rates, Optimises, Writes, ReadsCorpus):
    """Learn online from live feedback, which references simulate."""

    objective: str = option(
        "el",
        "Expected loss, or pairwise ranking from binary or continuous feedback.",
        choices=("el", "pr-bin", "pr-cont"),
    )
    control: str = option("baseline", "The control variate.", choices=("none", "baseline", "score"))
    samples: int | None = count(
        None, "Outputs to rate for each source: 1, or 4 for a GRU with el's baseline.", at_most=1024
    )
    budget: int | None = count(None, "Ask for at most this many ratings.")
    held_out: int | None = count(
        None, "Sources on which ratings choose the iterate; 0 keeps the last.", at_least=0
    )
    feedback: Reward | None = option(None, "Rates outputs, in place of the references.", Callable)


@dataclass(frozen=True, kw_only=True)
class ExportSettings(Writes):
    """Write a learned network as a plain Hugging Face folder."""

    model: Location = path(REQUIRED, "A saved model.", "MODEL", positional=True)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(Simulates, Optimises, Writes, ReadsCorpus):
    """Train on references: the full-information baselines."""

    objective: str | None = option(
        None, "For gibbs; by default expected-reward.", choices=("expected-reward", "mert")
    )
    preset: str | None = option(
        None, "A new GRU's settings; by default cpu.", choices=("cpu", "paper")
    )
    vocabulary: str | None = option(None, "Overrides the preset's.", choices=("bpe", "words"))
    vocabulary_size: int | None = count(None, "For each language.", at_least=4)
    hidden_size: int | None = count(None, "Overrides the preset's.", at_most=8192)
    embedding_size: int | None = count(None, "Overrides the preset's.", at_most=8192)
    dropout: float | None = option(None, "Overrides the preset's.", float, at_least=0, at_most=0.9)
    lexicon: Location | None = path(
        None, "Word links or a word table from fast_align or eflomal; by default one is learned."
    )


@dataclass(frozen=True, kw_only=True)
class TranslateSettings(Decodes):
    """Print a policy's best output for each line of a file."""

    policy: PolicyLike = path(REQUIRED, POLICY_HELP, "POLICY")
    source: Location | None = path(None, SOURCE_HELP)
    nbest: Location | None = path(None, NBEST_HELP)


@dataclass(frozen=True, kw_only=True)
class CompareSettings(Seeded, Decodes, Scores):
    """Score policies on a test set, and test each against the first."""

    policies: PolicyLike | Sequence[PolicyLike] = path(
        REQUIRED,
        f"{POLICY_HELP} Or a file of outputs. Repeat it.",
        "POLICY",
        many=True,
        flag="--policy",
    )
    source: Location | None = path(None, SOURCE_HELP)
    reference: Location = path(REQUIRED, REFERENCE_HELP)
    nbest: Location | None = path(None, NBEST_HELP)
    trials: int = count(10_000, "Trials of the approximate randomisation test.")


@dataclass(frozen=True, kw_only=True)
class ExperimentSettings(Settings):
    """Compare offline, online and supervised learning as a TOML file lays out."""

    file: Location = path(REQUIRED, "The experiment's design.", "FILE.toml", positional=True)
    out: Location = path(REQUIRED, "A new folder, or that of an earlier run of this file.", "DIR")
    data: Location | None = path(
        None, "Where the file's paths start; by default its folder.", "DIR"
    )
    models: Location | None = path(None, "Where seed models are kept; by default the cache.", "DIR")
    split: str = option("test", "The data to score on. Tune on dev.", choices=("test", "dev"))
    device: str = option(
        "auto", "auto takes a GPU if there is one.", choices=("auto", "cpu", "cuda")
    )


@dataclass(frozen=True, kw_only=True)
class DemoSettings(Settings):
    """Adapt t5-small to software strings from simulated ratings, end to end."""

    out: Location | None = path(None, "Keep the data, log and models in this folder.", "DIR")
    rows: int | None = count(None, "Log only this many strings, for a quicker run.", at_least=40)
    device: str = option(
        "auto", "auto takes a GPU if there is one.", choices=("auto", "cpu", "cuda")
    )
