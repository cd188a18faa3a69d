"""`cfl import`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from cfl.checks import checks_arguments
from cfl.documents.registry import BILINGUAL_FORMATS, document_format
from cfl.errors import CflError, warn
from cfl.logging.cells import RewardScale
from cfl.logging.conditions import Condition
from cfl.logging.feedback.kinds import STORED_KINDS
from cfl.logging.importing.committing import ImportCounts, commit_import
from cfl.logging.importing.incoming import IncomingRows
from cfl.logging.importing.layout import Layout
from cfl.logging.kept_columns import is_reserved
from cfl.logging.presets import own_paths
from cfl.logging.presets.reading import PRESETS, PresetRows
from cfl.logging.readers import json_objects
from cfl.logging.readers.protocol import Dialect, FileReader
from cfl.logging.readers.registry import READERS, reader_for
from cfl.logging.store import Log
from cfl.logging.writing import writing
from cfl.records import Location
from cfl.reports.advice import command, command_after_logging
from cfl.reports.commands.import_log import ImportResult
from cfl.settings.logs import ImportSettings
from cfl.storage.formats import REVIEW_FILE
from cfl.texts import counted

ROLES = ["x", "y", "reward", "rater", "system", "shown", "score"]
ROLES += [role for kind in STORED_KINDS for role in kind.roles]
NEED_Y = ("reward", "correction", "spans", "propensity", "log_propensity", "system", "shown")
NEED_REWARD = ("reward_range", "reward_map", "clip_rewards")


@checks_arguments
def import_log(settings: ImportSettings) -> ImportResult:
    """Add rows to a new or existing log, or join ratings to its rows by id."""
    if _preset_name(settings) is None:
        _check_options(settings)
    with writing(settings.out) as writer:
        log = writer.settled_log()
        settings, preset = _with_preset(settings, log)
        incoming = _read_files(settings, _layout(settings, preset), log)
        writer.flush()
        counts = ImportCounts()
        if incoming.rows:
            if settings.shown:
                incoming.gather_candidates()
            job = settings.job("import", *incoming.checksums)
            counts = commit_import(writer, incoming, settings.repeats, job)
    for role, count in incoming.empty_counts.items():
        warn(
            f"--{role} is empty in {counted(count, 'row')}, first in {incoming.first_empty[role]}."
        )
    if unknown := counts.unknown_ids:
        warn(f"{unknown:,} rows of feedback have an id that the log lacks, and were left out.")
    return _result(Log(settings.out), incoming, counts, preset.left_out if preset else 0)


def _preset_name(settings: ImportSettings) -> str | None:
    name = settings.format and settings.format.lower().replace("_", "-")
    if name and name not in (*READERS, *PRESETS):
        known = ", ".join([*READERS, *PRESETS])
        raise CflError(f"--format must be one of {known}, not {settings.format!r}.")
    if name:
        return name if name in PRESETS else None
    formats = [document_format(path) for path in cast(Sequence[Location], settings.files)]
    bilingual = [format for format in formats if format in BILINGUAL_FORMATS]
    if bilingual and len(bilingual) < len(formats):
        raise CflError("XLIFF, TMX and PO have no columns to name. Import the other files apart.")
    return bilingual[0] if bilingual else None


def _with_preset(
    settings: ImportSettings, log: Log | None
) -> tuple[ImportSettings, PresetRows | None]:
    """Run any preset, and let it fill in the options that the user left out."""
    if (name := _preset_name(settings)) is None:
        return settings, None
    if name in BILINGUAL_FORMATS:
        for flag in settings.changed_flags("delimiter", "quoting", "encoding"):
            raise CflError(f"{flag} has no effect on XLIFF, TMX and PO. Leave it out.")
        if not settings.changed_flags("repeats"):
            # A later version of a file has the translator's last word.
            settings = replace(settings, repeats="last")
    given = {role: getattr(settings, role) for role in (*ROLES, "id") if getattr(settings, role)}
    files = cast(Sequence[Location], settings.files)
    preset = PresetRows(name, files, _dialect(settings), given, log)
    options: dict[str, Any] = {**preset.roles(), "files": preset.paths}
    options["keep"] = [*settings.keep, *preset.kept]
    if not settings.changed_flags("reward_range", "reward_map"):
        options["reward_range"] = preset.reward_range(options.get("reward"))
    settings = replace(settings, **options)
    _check_options(settings)
    return settings, preset


def _check_options(settings: ImportSettings) -> None:
    """Refuse options that lack a partner, contradict each other or would have no effect."""
    is_pair = settings.chosen is not None
    if is_pair != (settings.rejected is not None) or (settings.tie and not is_pair):
        raise CflError("A pair needs both --chosen and --rejected.")
    has_feedback = settings.reward or any(getattr(settings, kind.roles[0]) for kind in STORED_KINDS)
    brings_rows = settings.x and (settings.y or settings.chosen)
    is_join = settings.id and has_feedback and not (settings.x or settings.y)
    if not (brings_rows or is_join):
        raise CflError(
            "Give --x and --y to import rows, or --id and --reward to join ratings. "
            "--correction, --spans or --chosen can take the place of --reward."
        )
    if brings_rows and settings.y is None and (flags := settings.changed_flags(*NEED_Y)):
        raise CflError(f"{flags[0]} is about the output that was shown. Name it with --y.")
    if settings.propensity and settings.log_propensity:
        raise CflError("Give --propensity or --log-propensity, not both.")
    if is_join and (settings.propensity or settings.log_propensity or settings.keep):
        raise CflError("A join adds only ratings. Leave out --keep and the propensity.")
    if is_join and (settings.system or settings.shown):
        raise CflError("A join adds only ratings. Leave out --system and --shown.")
    for name in settings.keep:
        if is_reserved(name):
            raise CflError(
                f"--keep {name}: a log keeps that name for its own use. Rename it in the file."
            )
    if settings.shown and not settings.id:
        raise CflError("--shown needs --id, which says what rows make up one request.")
    if (settings.score or settings.candidate_features) and not settings.shown:
        raise CflError(
            "--score and --candidate-feature need a row for each candidate, and --shown. To store "
            "a number of the shown output alone, use --keep."
        )
    if not settings.reward and (flags := settings.changed_flags(*NEED_REWARD)):
        raise CflError(
            f"{flags[0]} says how to read ratings. Name their column with --reward, or leave out "
            f"{flags[0]}."
        )
    if settings.rater and not has_feedback:
        raise CflError(
            "--rater says who gave the feedback. Name that with --reward, --correction, --spans "
            "or --chosen, or leave out --rater. To store the column as it is, use --keep."
        )
    if settings.changed_flags("offsets") and not settings.spans:
        raise CflError("--offsets says what the --spans count. Give that column too.")


def _dialect(settings: ImportSettings) -> Dialect:
    delimiter = "\t" if settings.delimiter in ("tab", "\\t") else settings.delimiter
    if delimiter is not None and len(delimiter) != 1:
        raise CflError("--delimiter takes one character, or the word tab.")
    return Dialect(settings.encoding, delimiter, settings.quoting)


def _layout(settings: ImportSettings, preset: PresetRows | None) -> Layout:
    roles = {role: getattr(settings, role) for role in ROLES}
    roles["propensity"] = settings.propensity or settings.log_propensity

    def reader(path: Location) -> FileReader:
        found: Any = preset or reader_for(path, settings.format)
        is_by_paths = found is json_objects and own_paths.applies([*filter(None, roles.values())])
        return cast(FileReader, own_paths) if is_by_paths else found

    return Layout(
        roles={role: name for role, name in roles.items() if name is not None},
        key=[settings.id] if isinstance(settings.id, str) else settings.id or [],
        features=list(dict.fromkeys(settings.candidate_features)),
        kept=list(dict.fromkeys(settings.keep)),
        conditions=[Condition.parse(text) for text in settings.where],
        scale=RewardScale.from_options(
            settings.reward_range, settings.reward_map, settings.clip_rewards
        ),
        propensity_is_logarithm=settings.log_propensity is not None,
        reader_for=reader,
        dialect=_dialect(settings),
        offsets_in_utf_16=settings.offsets == "utf-16",
    )


def _read_files(settings: ImportSettings, layout: Layout, log: Log | None) -> IncomingRows:
    if settings.x is None and log is None:
        raise CflError(
            f"{settings.out} is no log to join ratings to. For new rows, give --x and --y."
        )
    incoming = IncomingRows(layout, log)
    for path in cast(Sequence[Location], settings.files):
        incoming.read(path)
    if not incoming.read_count:
        raise CflError("No rows to import: there are none.")
    if incoming.filtered_out == incoming.read_count:
        raise CflError(f"No rows to import: --where left out all {incoming.filtered_out:,}.")
    return incoming


def _result(
    log: Log, incoming: IncomingRows, counts: ImportCounts, unreadable: int
) -> ImportResult:
    is_review = log.folder.has(REVIEW_FILE)
    return ImportResult(
        out=str(log),
        mode=log.manifest.mode,
        read=incoming.read_count + unreadable,
        filtered_out=incoming.filtered_out,
        added=counts.added,
        ratings_joined=counts.ratings_joined,
        repeated=counts.repeated,
        unknown_ids=counts.unknown_ids,
        rows=log.rows,
        unrated=log.rows - log.rated,
        feedback=counts.feedback,
        next_command=command("evaluate", str(log)) if is_review else command_after_logging(log),
        forgotten=incoming.forgotten,
        unreadable=unreadable,
    )
