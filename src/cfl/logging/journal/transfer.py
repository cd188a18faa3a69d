"""Moving a journal's entries into the log's files, each exactly once."""

from collections.abc import Sequence
from dataclasses import replace

from cfl.logging.journal.entries import Batch
from cfl.logging.late import LateFeedback, stored_lines
from cfl.logging.store import Manifest, Shard, SideFile
from cfl.logging.update import LogUpdate

# Every reader merges the late feedback anew, so once there is this much a row, it joins the shards.
LATE_SHARE = 0.1


def add_batch(change: LogUpdate, batch: Batch, journal: str, last: int) -> None:
    """Write only what is new. The manifest says how far it has come, so a kill doubles nothing."""
    assert change.log is not None
    manifest = batch.described(change.log.manifest)
    feedback = LateFeedback(batch.feedback)
    if len(batch.rows):
        change.append(feedback.patch(batch.rows).applied_to(batch.rows))
    if late := feedback.left_over():
        change.add_late(late)
    change.commit(replace(manifest, journals=manifest.journals | {journal: last}))


def has_much_late_feedback(manifest: Manifest) -> bool:
    return _rows(manifest.late) > LATE_SHARE * _rows(manifest.shards)


def fold_late_feedback(change: LogUpdate) -> None:
    """Write again each shard that has late feedback, for the tools that read only the shards."""
    log = change.log
    assert log is not None
    for shard, patch in LateFeedback(stored_lines(log)).patches(log):
        change.replace(shard, patch.applied_to(log.read_shard(shard)))
    change.late = []
    change.commit(log.manifest)


def _rows(files: Sequence[SideFile | Shard]) -> int:
    return sum(file.rows for file in files)
