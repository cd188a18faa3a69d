"""The corrections that editors make again and again, each with a row that shows it."""

from dataclasses import dataclass

from cfl.evaluation.summaries.example_outputs import ExampleOutput
from cfl.feedback.rated_logs import RatedLogs
from cfl.feedback.remembered import RowsToRemember, corrections_in
from cfl.memory.entries import Entry
from cfl.memory.recurring import LATEST_ENTRIES, RecurringEdit, recurring_edits


@dataclass(frozen=True)
class RecurringCorrection:
    edit: RecurringEdit
    example: ExampleOutput


def recurring_corrections(logs: RatedLogs) -> list[RecurringCorrection]:
    """From the latest rows, the commonest first."""
    corrections = corrections_in(logs.screened_feedback)
    if corrections is None:
        return []
    wanted, entries = RowsToRemember(logs.as_stored, corrections, None, False), list[Entry]()
    shards = [(log, shard) for log in logs.as_stored for shard in log.manifest.shards]
    for log, shard in reversed(shards):
        if lacking := max(LATEST_ENTRIES - len(entries), 0):
            table = wanted.table_of(log, shard)[-lacking:]
            entries[:0] = [row.entry for row in wanted.rows_in(log, table)]
    latest = {(entry.scope, entry.source): entry for entry in entries if entry.teaches_edits}
    found = []
    for edit in recurring_edits(entries):
        entry = latest[edit.scope, edit.example]
        example = ExampleOutput(entry.source, entry.output, entry.correction).shortened()
        found.append(RecurringCorrection(edit, example))
    return found
