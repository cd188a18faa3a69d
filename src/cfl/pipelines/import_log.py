"""`cfl import`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

from cfl.checks import checks_arguments
from cfl.errors import CflError, warn
from cfl.logging.feedback.kinds import STORED_KINDS
from cfl.logging.importing.cells import RewardScale
from cfl.logging.importing.conditions import Condition
from cfl.logging.importing.incoming import IncomingRows, Layout
from cfl.logging.importing.merging import Counts, Merger
from cfl.logging.journal import summaries
from cfl.logging.kept_columns import is_reserved
from cfl.logging.readers.protocol import Dialect
from cfl.logging.scale import scales_differ, served_range, served_signature
from cfl.logging.schema import MAX_SYSTEMS, REPLACED, SYSTEM
from cfl.logging.store import Log, Manifest
from cfl.logging.update import LogUpdate
from cfl.logging.writing import Writer, writing
from cfl.records import Location
from cfl.reports.advice import command, to_use
from cfl.reports.commands.import_log import ImportResult
from cfl.settings.logs import ImportSettings
from cfl.storage.formats import REVIEW_FILE
from cfl.storage.jobs import Job
from cfl.storage.text_files import file_digest

ROLES = ("x", "y", "reward", "rater", "system", "shown", "score")
ABOUT_THE_OUTPUT = (
    "reward",
    "correction",
    "spans",
    "propensity",
    "log_propensity",
    "system",
    "shown",
)


@dataclass(frozen=True)
class _Outcome:
    added: int = 0
    unknown: int = 0
    counts: Counts = field(default_factory=Counts)
    feedback: dict[str, int] = field(default_factory=dict)


@checks_arguments
def import_log(settings: ImportSettings) -> ImportResult:
    """Add rows to a new or existing log, or join ratings to its rows by id."""
    layout = _layout(settings)
    with writing(settings.out) as writer:
        log = writer.settled_log()
        if settings.x is None and log is None:
            raise CflError(
                f"{settings.out} is no log to join ratings to. For new rows, give --x and --y."
            )
        incoming = IncomingRows(layout, log)
        checksums = _read(incoming, settings)
        read = incoming.rows + incoming.filtered_out + incoming.forgotten
        writer.flush()
        outcome = _Outcome()
        if incoming.rows:
            if settings.shown:
                incoming.gather_requests()
            outcome = _merge(writer, incoming, settings.job("import", *checksums), settings)
    unknown = outcome.unknown
    if unknown:
        warn(f"{unknown:,} rows of feedback have an id that the log lacks, and were left out.")
    written = Log(settings.out)
    return ImportResult(
        str(written),
        written.manifest.mode,
        read,
        incoming.filtered_out,
        outcome.added,
        outcome.counts.ratings_joined,
        outcome.counts.repeated,
        unknown,
        written.rows,
        written.rows - written.rated,
        outcome.feedback,
        command("evaluate", str(written)) if written.folder.has(REVIEW_FILE) else to_use(written),
        incoming.forgotten,
    )


def _read(incoming: IncomingRows, settings: ImportSettings) -> list[str]:
    """Returns the files' checksums."""
    checksums = []
    for path in cast(Sequence[Location], settings.files):
        checksums.append(file_digest(path))
        incoming.read(path, checksums[-1])
    if not (incoming.rows or incoming.forgotten):
        left_out = incoming.filtered_out
        cause = f"--where left out all {left_out:,}" if left_out else "there are none"
        raise CflError(f"No rows to import: {cause}.")
    return checksums


def _merge(writer: Writer, incoming: IncomingRows, job: Job, settings: ImportSettings) -> _Outcome:
    """Servers go on taking feedback until the commit. If some was on these rows, merge again."""
    while True:
        merger = Merger(incoming, settings.repeats)
        with writer.change() as change:
            before = set(change.shards)
            outcome, manifest = _apply(change, merger, job, settings)
            if manifest is None:
                break
            writer.pause_feedback()
            if not merger.holds(writer.waiting_feedback()).any():
                change.commit(manifest)
                break
        writer.take_entries(writer.journal)
    log = Log(settings.out)
    changed = (shard for shard in log.manifest.shards if shard not in before)
    tables = (log.read_shard(shard, summaries.COLUMNS) for shard in changed)
    writer.resume_feedback(table.filter(merger.holds(table)) for table in tables)
    return outcome


def _apply(
    change: LogUpdate, merger: Merger, job: Job, settings: ImportSettings
) -> tuple[_Outcome, Manifest | None]:
    """The manifest is None if there is nothing to commit."""
    log, incoming = change.log, merger.incoming
    kept = merger.apply(change)
    added = sum(shard.rows for shard in change.shards) - (log.rows if log else 0)
    unknown = 0 if merger.brings_rows else int((~merger.known).sum())
    if unknown == len(merger.ids) and not incoming.forgotten:
        raise CflError(f"None of the {unknown:,} ids is in {log}. Check --id and --out.")
    feedback = {joiner.kind.name: joiner.joined for joiner in merger.joiners}
    outcome = _Outcome(added, unknown, merger.counts, feedback)
    if log is not None and change.is_empty and kept == log.manifest.kept:
        return outcome, None
    manifest = _described(log, incoming, added, settings)
    short = {column.name for column in incoming.kept if "1.1" in column.seen}
    return outcome, replace(
        manifest,
        kept=kept,
        short_decimals=sorted({*manifest.short_decimals, *short}),
        filled=sorted({*manifest.filled, REPLACED}) if merger.has_replaced else manifest.filled,
        history=[*manifest.history, dict(job)],
    )


def _layout(settings: ImportSettings) -> Layout:
    has_feedback = settings.reward or any(getattr(settings, kind.roles[0]) for kind in STORED_KINDS)
    if (settings.chosen is None) != (settings.rejected is None) or (
        settings.tie and not settings.chosen
    ):
        raise CflError("A pair needs both --chosen and --rejected.")
    brings_rows = settings.x and (settings.y or settings.chosen)
    if not (brings_rows or (settings.id and has_feedback and not (settings.x or settings.y))):
        raise CflError(
            "Give --x and --y to import rows, or --id and --reward to join ratings. "
            "--correction, --spans or --chosen can take the place of --reward."
        )
    if settings.x and settings.y is None and (needing := settings.given(*ABOUT_THE_OUTPUT)):
        raise CflError(f"{needing[0]} is about the output that was shown. Name it with --y.")
    if settings.propensity and settings.log_propensity:
        raise CflError("Give --propensity or --log-propensity, not both.")
    propensity = settings.propensity or settings.log_propensity
    if settings.x is None and (propensity or settings.keep):
        raise CflError("A join adds only ratings. Leave out --keep and the propensity.")
    for name in settings.keep:
        if is_reserved(name):
            raise CflError(
                f"--keep {name}: a log keeps that name for its own use. Rename it in the file."
            )
    if settings.delimiter is not None and len(_delimiter(settings.delimiter)) != 1:
        raise CflError("--delimiter takes one character, or the word tab.")
    _check_candidates(settings)
    transforms = settings.reward_range or settings.reward_map or settings.clip_rewards
    if transforms and not settings.reward:
        warn("Without --reward, there is nothing for its range, its map or clipping to apply to.")
    if settings.rater and not has_feedback:
        warn("--rater says who gave the feedback. Without any, it has no effect.")
    if settings.given("offsets") and not settings.spans:
        raise CflError("--offsets says what the --spans count. Give that column too.")
    named = [*ROLES, *(role for kind in STORED_KINDS for role in kind.roles)]
    roles = {role: getattr(settings, role) for role in named} | {"propensity": propensity}
    return Layout(
        {role: name for role, name in roles.items() if name is not None},
        [settings.id] if isinstance(settings.id, str) else settings.id or [],
        list(dict.fromkeys(settings.candidate_features)),
        list(dict.fromkeys(settings.keep)),
        [Condition.of(text) for text in settings.where],
        RewardScale.of(settings.reward_range, settings.reward_map, settings.clip_rewards),
        settings.log_propensity is not None,
        settings.format,
        Dialect(
            settings.encoding,
            settings.delimiter and _delimiter(settings.delimiter),
            settings.quoting,
        ),
        settings.offsets == "utf-16",
    )


def _check_candidates(settings: ImportSettings) -> None:
    if (settings.system or settings.shown) and settings.x is None:
        raise CflError("A join adds only ratings. Leave out --system and --shown.")
    if settings.shown and not settings.id:
        raise CflError("--shown needs --id, which says what rows make up one request.")
    if (settings.score or settings.candidate_features) and not settings.shown:
        raise CflError(
            "--score and --candidate-feature need a row for each candidate, and --shown. To store "
            "a number of the shown output alone, use --keep."
        )


def _delimiter(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text


def _described(
    log: Log | None, incoming: IncomingRows, added: int, settings: ImportSettings
) -> Manifest:
    """Set the mode and the reward's signature, refusing rows that do not belong in this log."""
    manifest = log.manifest if log else Manifest("deterministic", "one", [])
    explored, filled = incoming.explored, incoming.filled
    if log is not None and added:
        if log.manifest.policy is not None:
            raise CflError(
                f"{log} was written by a policy, and takes only ratings. Import new rows into "
                "another log."
            )
        kinds = {"candidates": log.has_candidates, SYSTEM: bool(log.manifest.systems)}
        for column, is_logged in kinds.items() if log.rows else ():
            if (column in filled) != is_logged and (is_logged or settings.shown or settings.system):
                what = "engines" if column == SYSTEM else "lists of candidates"
                raise CflError(
                    f"Of {log} and these rows, only one has {what}. Import them into another log."
                )
        has_propensities = "propensity" in incoming.layout.roles
        if (log.is_stochastic and not has_propensities) or (explored and not log.is_stochastic):
            raise CflError(
                f"{log} is {log.manifest.mode}, and these rows are not. Import them into "
                "another log."
            )
    if log is None and explored:
        support = "candidates" if settings.shown else "unknown"
        manifest = replace(manifest, mode="stochastic", support=support)
    manifest = replace(
        manifest,
        filled=sorted({*manifest.filled, *(name for name in filled if name.startswith("cfl_"))}),
        systems=sorted({*manifest.systems, *incoming.systems}),
    )
    if len(manifest.systems) > MAX_SYSTEMS:
        raise CflError(f"--system names more than the limit of {MAX_SYSTEMS} engines.")
    if settings.reward is None:
        return manifest
    signature = incoming.layout.scale.signature
    stored = served_signature(manifest) if served_range(manifest) else ""
    if stored.startswith("imported") and (difference := scales_differ(stored, signature)):
        raise CflError(
            f"The ratings of {log} and these cannot share a log, since {difference}. Give the "
            "log's own --reward-range and --reward-map, or import these into another log."
        )
    return replace(manifest, reward=manifest.reward or signature)
