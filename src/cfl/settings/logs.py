"""Settings of the commands that write and describe logs."""

from collections.abc import Sequence
from typing import Literal

from cfl.records import Location
from cfl.settings.fields import (
    REQUIRED,
    Chance,
    Count,
    Heading,
    Settings,
    Share,
    chance,
    column,
    one_or_more,
    option,
    path,
    repeated,
)
from cfl.settings.shared import (
    CorpusFields,
    EngineOutputFields,
    GlossaryFields,
    Mode,
    OutputFields,
    PrecisionFields,
    SamplingFields,
    SimulatedRatingFields,
    WorkerFields,
)


class SimulatedUserFields(Settings):
    """What simulated users do with the outputs."""

    HEADING = Heading.SIMULATION
    rated: Chance = chance(1.0, "The share of the rows that get a rating.")
    corrected: Chance = chance(0.0, "The share that get a correction, which is their reference.")
    marked: Chance = chance(
        0.0, "The share in which the words that the reference lacks are marked."
    )
    compared: Chance = chance(0.0, "The share that are compared with another output.")
    junk: Chance = chance(0.0, "The share of the corrections that are spam or unrelated.")
    missed_errors: Chance = chance(0.0, "The share of the wrong words that go unmarked.")
    false_marks: Chance = chance(0.0, "The share of the right words that are marked.")


class LogSettings(
    GlossaryFields,
    SimulatedUserFields,
    PrecisionFields,
    EngineOutputFields,
    WorkerFields,
    SimulatedRatingFields,
    SamplingFields,
    OutputFields,
    CorpusFields,
):
    """Run a policy over sources, and log its outputs with simulated feedback or unrated."""

    EVERYDAY = ("policy", "source", "reference", "mode", "out")
    HEADING = Heading.SAMPLING
    mode: Mode | None = option(None, "Show the first choice (the default), or a sample.")
    explore: Share | None = option(None, "Sample for this share of the sources only.")
    sampler: Literal["list", "network"] = option(
        "list", "Sample from the n-best list, or token by token from the network."
    )
    top_k: Count | None = option(None, "Let the network sample only its k likeliest tokens.")
    top_p: Share | None = option(
        None, "Let it sample only the likeliest tokens that make up this mass."
    )
    shard_rows: Count = option(2048, "Rows in each Parquet file.", heading=Heading.RUNNING)


class RatingColumnFields(Settings):
    HEADING = Heading.RATINGS
    reward: str | None = column("The rating; an empty cell is an unrated row.")
    reward_range: Sequence[float] | None = option(
        None, "The ratings' scale; by default 0 to 1.", count=2, metavar="WORST BEST"
    )
    reward_map: Sequence[str] = option(
        (), "The values of labels. Repeat it, or use commas.", many=True, metavar="LABEL=NUMBER"
    )
    clip_rewards: bool = option(False, "Move ratings outside the range to its ends.")
    rater: str | None = column(
        "Who gave the feedback. Verdicts allow for strict raters, and no one rater decides a model."
    )
    repeats: Literal["refuse", "first", "last"] = option(
        "refuse", "What to do where one id gets two different ratings, or corrections, or marks."
    )


class FeedbackColumnFields(Settings):
    HEADING = Heading.OTHER_FEEDBACK
    correction: str | None = column("The output as a user edited it; an empty cell is none.")
    spans: str | None = column(
        'Errors marked in the output, as JSON: [{"start": 0, "end": 4, "severity": "major"}].'
    )
    offsets: Literal["code-points", "utf-16"] = option(
        "code-points", "What the spans count: characters as in Python, or units as in a browser."
    )
    chosen: str | None = column("Of two outputs, the one that a user preferred.")
    rejected: str | None = column("Of two outputs, the other one.")
    tie: str | None = column("Marks the pairs in which neither was better.")


class EngineColumnFields(Settings):
    HEADING = Heading.ENGINES
    system: str | None = column("The engine that wrote the output.")
    shown: str | None = column("With a row for each candidate: marks the one that was shown.")
    score: str | None = column("The decoder's score of each candidate; higher is better.")
    candidate_features: Sequence[str] = repeated(
        "A number for each candidate, such as a quality estimate.",
        "COLUMN",
        flag="--candidate-feature",
    )


class FileFormatFields(Settings):
    HEADING = Heading.FILE_FORMAT
    format: str | None = option(
        None,
        "A tool's export, which needs no columns named: open-webui, langfuse, label-studio, mqm "
        "or esa. Or csv, jsonl, parquet, xlsx, xliff, tmx or po, where the suffix does not say.",
    )
    delimiter: str | None = option(None, "One character, or tab; by default found from the header.")
    quoting: bool | None = option(None, "Whether double quotes enclose fields, or are plain text.")
    encoding: str = option("utf-8-sig", "The encoding of text files, such as cp1252 or utf-16.")


class ImportSettings(
    FileFormatFields, EngineColumnFields, FeedbackColumnFields, RatingColumnFields
):
    """Bring your own system's outputs and ratings into a log, or join late feedback by id."""

    EVERYDAY = (
        "files",
        "format",
        "x",
        "y",
        "id",
        "reward",
        "reward_range",
        "propensity",
        "keep",
        "out",
    )
    HEADING = Heading.INPUT
    files: Location | Sequence[Location] = path(
        REQUIRED,
        "CSV, TSV, JSON, Parquet, a workbook, XLIFF, TMX or PO.",
        "FILE...",
        many=True,
        positional=True,
        in_memory="table",
    )
    out: Location = path(REQUIRED, "A new log, or one to add to.", "LOG", affects_result=False)
    x: str | None = column("The source text.")
    y: str | None = column("The output that was shown.")
    id: str | Sequence[str] | None = one_or_more(
        None,
        "Identifies a request, so that ratings can join it. Repeat it for a longer key.",
        "COLUMN",
    )
    propensity: str | None = column("The probability with which the output was shown.")
    log_propensity: str | None = column(
        "The logarithm, in place of --propensity. With neither, the log is deterministic."
    )
    keep: Sequence[str] = repeated("A further column to store.", "COLUMN")
    where: Sequence[str] = repeated(
        "Take only rows such as lang=de or day>=2026-01-01.", "CONDITION"
    )


class InspectSettings(Settings):
    """Describe a log, and check its integrity."""

    EVERYDAY = ("log",)
    log: Location = path(REQUIRED, "The log.", "LOG", positional=True)


class ForgetSettings(Settings):
    """Remove rows from a log for good, also while it is served."""

    EVERYDAY = ("log", "where", "id", "ids", "dry_run")
    log: Location = path(REQUIRED, "The log.", "LOG", positional=True)
    where: Sequence[str] = repeated(
        "The rows, such as user=42 or cfl_time<2026-01-01.", "CONDITION"
    )
    id: Sequence[str] = repeated("A row's id.", "ID")
    ids: Location | None = path(None, "A file of ids, one a line.")
    dry_run: bool = option(False, "Count the rows, and change nothing.")
