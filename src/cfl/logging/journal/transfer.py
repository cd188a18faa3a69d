"""Moving a journal's entries into the log's files, each exactly once."""

from dataclasses import replace

from cfl.logging.journal.entries import ParsedEntries
from cfl.logging.late_feedback import LateFeedback, read_late_lines
from cfl.logging.manifest import Manifest
from cfl.logging.update import LogUpdate

# Every reader merges the late feedback anew, so once there is this much a row, it joins the shards.
LATE_SHARE = 0.1


def add_batch(change: LogUpdate, batch: ParsedEntries, journal: str, last: int) -> None:
    """Commit the entries of this journal up to the number `last`, rewriting no shard for them.

    The same manifest records that number, so a kill doubles nothing.
    """
    manifest = batch.add_to(change.existing_log.manifest)
    feedback = LateFeedback(batch.feedback)
    if len(batch.rows):
        change.append(feedback.patch(batch.rows).applied_to(batch.rows))
    if late := feedback.unused_lines():
        change.add_late(late)
    change.commit(replace(manifest, journals=manifest.journals | {journal: last}))


def has_much_late_feedback(manifest: Manifest) -> bool:
    late = sum(file.rows for file in manifest.late)
    return late > LATE_SHARE * sum(shard.rows for shard in manifest.shards)


def merge_late_feedback(change: LogUpdate) -> None:
    """Write again each shard that has late feedback, for the tools that read only the shards."""
    log = change.existing_log
    for shard, patch in LateFeedback(read_late_lines(log)).patches(log):
        change.replace(shard, patch.applied_to(log.read_shard(shard)))
    change.late = []
    change.commit(log.manifest)
