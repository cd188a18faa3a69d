"""Committing an import to a log whose servers may be taking feedback all the while."""

from dataclasses import dataclass, field, replace

from cfl.errors import CflError
from cfl.logging.feedback.merging import Repeats
from cfl.logging.importing.incoming import IncomingRows
from cfl.logging.importing.manifest_update import check_rows_fit, manifest_with
from cfl.logging.importing.merger import Merger
from cfl.logging.journal import summaries
from cfl.logging.manifest import Manifest
from cfl.logging.schema import REPLACED
from cfl.logging.store import Log
from cfl.logging.update import LogUpdate
from cfl.logging.writing import Writer
from cfl.storage.jobs import Job


@dataclass(frozen=True)
class ImportCounts:
    """What became of the incoming rows. `ImportResult` explains the fields."""

    added: int = 0
    ratings_joined: int = 0
    repeated: int = 0
    unknown_ids: int = 0
    feedback: dict[str, int] = field(default_factory=dict)


def commit_import(
    writer: Writer, incoming: IncomingRows, repeats: Repeats, job: Job
) -> ImportCounts:
    """Merge the rows into the log that `writer` has locked, and note `job` in its history.

    Servers go on taking feedback until the commit. If some was on these rows, it merges again.
    """
    while True:
        merger = Merger(incoming, repeats)
        with writer.change() as update:
            shards_before = set(update.shards)
            counts, manifest = _prepare(update, merger, job)
            if manifest is None:
                break
            writer.pause_feedback()
            if not merger.contains(writer.ids_with_waiting_feedback()).any():
                update.commit(manifest)
                break
        writer.move_entries(writer.journal)
    log = Log(writer.folder.url)
    changed_shards = [shard for shard in log.manifest.shards if shard not in shards_before]
    tables = (log.read_shard(shard, summaries.COLUMNS) for shard in changed_shards)
    writer.resume_feedback(table.filter(merger.contains(table)) for table in tables)
    return counts


def _prepare(update: LogUpdate, merger: Merger, job: Job) -> tuple[ImportCounts, Manifest | None]:
    """Write the shards. Return the counts, and the manifest to commit unless nothing changes."""
    log, incoming = update.log, merger.incoming
    kept = merger.apply(update)
    counts = ImportCounts(
        added=sum(shard.rows for shard in update.shards) - (log.rows if log else 0),
        ratings_joined=merger.ratings_joined,
        repeated=merger.repeated,
        unknown_ids=0 if merger.brings_rows else int((~merger.is_in_log).sum()),
        feedback={joiner.kind.name: joiner.joined for joiner in merger.joiners},
    )
    if counts.unknown_ids == len(merger.ids) and not incoming.forgotten:
        raise CflError(f"None of the {len(merger.ids):,} ids is in {log}. Check --id and --out.")
    if log is not None and update.is_empty and kept == log.manifest.kept:
        return counts, None
    if log is not None and counts.added:
        check_rows_fit(log, incoming)
    manifest = manifest_with(log, incoming)
    if merger.has_replaced:
        manifest = replace(manifest, filled=sorted({*manifest.filled, REPLACED}))
    return counts, replace(manifest, kept=kept, history=[*manifest.history, dict(job)])
