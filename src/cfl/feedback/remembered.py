"""Which of a log's rows a memory takes in, and as what."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cfl.feedback.corrections import Corrections
from cfl.feedback.implied_ratings import FEW_APPROVED
from cfl.feedback.screened import ScreenedFeedback
from cfl.logging.manifest import Shard
from cfl.logging.schema import EDITOR, TIME, Rows
from cfl.logging.store import Log
from cfl.memory.entries import APPROVED, CORRECTED, LIKED, Entry, scope_of
from cfl.policies.proposals import proposal_of, unedited
from cfl.policies.trained_on import IDENTITY_COLUMNS, identities
from cfl.records import Input
from cfl.texts import canonical

# Where this share of the rows is corrected, somebody reads them all.
ALL_ARE_READ = 0.25
# A served row has had its chance of a correction after so many seconds.
TIME_TO_CORRECT = 3600
BEST_RATED = 0.9
# The import of a translator's file writes this.
ORIGIN = "origin"


@dataclass(frozen=True)
class RememberedRow:
    entry: Entry
    place: int
    """In the table that it was read from."""
    request: Input
    shown: str
    is_usual: bool
    """Whether the system showed its first choice, and did not explore."""


def corrections_in(screened: Sequence[ScreenedFeedback]) -> ScreenedFeedback | None:
    return next((one for one in screened if isinstance(one.kind, Corrections)), None)


class RowsToRemember:
    """Plausible corrections, the outputs that editors let stand, and any best-rated ones."""

    def __init__(
        self,
        logs: Sequence[Log],
        corrections: ScreenedFeedback | None,
        client_column: str | None,
        with_best_rated: bool,
    ) -> None:
        self.corrections, self.client_column = corrections, client_column
        self.with_best_rated = with_best_rated
        rows = corrected = approved = 0
        for log in logs:
            for table in log.tables(["y", Corrections.column]):
                rows += len(table)
                corrected += len(table) - table[Corrections.column].null_count
                approved += pc.sum(pc.equal(*table.columns), min_count=0).as_py()
        has_no_approvals = approved < FEW_APPROVED * corrected
        self.silence_is_approval = has_no_approvals and corrected >= ALL_ARE_READ * rows
        if self.silence_is_approval:
            approved, corrected = approved + rows - corrected, rows
        self.lacks_right_outputs = approved < FEW_APPROVED * corrected
        """Then it cannot learn how often an edit would spoil one."""

    def table_of(self, log: Log, shard: Shard) -> pa.Table:
        """Read those of a shard's rows that may have something to remember."""
        table = log.read_shard(shard)
        is_wanted = table[Corrections.column].is_valid().to_numpy() | self._is_approved(log, table)
        return table.filter(is_wanted | self._is_best_rated(table))

    def _is_approved(self, log: Log, table: pa.Table) -> np.ndarray:
        """An output that was rated poorly is not right, though nobody corrected it."""
        is_silent = table[Corrections.column].is_null().to_numpy() & self.silence_is_approval
        is_silent &= ~(table["reward"].to_numpy() < 0.5)
        if log.manifest.written_by == "serve":
            seconds = table[TIME].cast(pa.int64()).to_numpy() / 1e6
            is_silent &= ~(seconds > time.time() - TIME_TO_CORRECT)
        return is_silent

    def _is_best_rated(self, table: pa.Table) -> np.ndarray:
        return (table["reward"].to_numpy() >= BEST_RATED) & self.with_best_rated

    def rows_in(self, log: Log, table: pa.Table) -> Iterator[RememberedRow]:
        """Screen some rows from `table_of`."""
        hashes = identities(*(table[name].to_pylist() for name in IDENTITY_COLUMNS)).tolist()
        corrections, editors = table[Corrections.column].to_pylist(), table[EDITOR].to_pylist()
        is_approved, is_best_rated = self._is_approved(log, table), self._is_best_rated(table)
        screened = self.corrections.feedback_items_in(table) if self.corrections else iter(())
        rows = Rows.from_table(table)
        for place, (request, shown) in enumerate(zip(rows.inputs, rows.texts, strict=True)):
            items, weight = next(screened, ((), 1.0))
            original = unedited(request, shown)
            output, correction, kind = original.text if original else shown, shown, CORRECTED
            if items:
                correction = corrections[place]
                if request.context.get(ORIGIN) == APPROVED:
                    output, kind = correction, APPROVED
            elif corrections[place] is None and is_best_rated[place] and not is_approved[place]:
                kind = LIKED
            elif not is_approved[place]:
                continue
            if not (request.text.strip() and correction.strip()):
                continue
            entry = Entry(
                hashes[place],
                request.text,
                output,
                output if canonical(correction) == canonical(output) else correction,
                kind,
                editors[place],
                scope_of(request.context, self.client_column),
                teaches_edits=hashes[place] % 1000 < 1000 * weight,
            )
            yield RememberedRow(entry, place, request, shown, _is_usual(request, shown))


def _is_usual(request: Input, shown: str) -> bool:
    proposal, chances = proposal_of(request), [entry.probability for entry in request.candidates]
    if not chances or None in chances:
        return proposal is None or proposal.text == shown
    likeliest = max(filter(None, chances), default=0.0)
    usual = [entry.text for entry in request.candidates if entry.probability == likeliest]
    return canonical(shown) in map(canonical, usual)
