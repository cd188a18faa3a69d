"""Fitting a memory's gates and judging it, by going through the corrections in their order."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cfl.evaluation.study.study import Study
from cfl.evaluation.verdicts.assessment import Decision
from cfl.evaluation.verdicts.correction_history import History
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.evaluation.verdicts.saved_edits import (
    ONLY_WRONG,
    CorrectedSources,
    outputs_today,
    without_bias,
)
from cfl.memory.entries import LIKED, Entry, Scope
from cfl.memory.memory import Memory, blocks_of
from cfl.runtime.progress import progress_bar


@dataclass(frozen=True)
class Replay:
    """What a memory would have left to do on rows that it had not yet seen, in words to change."""

    rows: int
    block: int
    """It learned after every so many rows."""
    changed: int
    """The outputs that it would have edited."""
    unedited: int
    today: int
    """That differs from `unedited` where a memory is running already."""
    with_memory: int
    with_plain_memory: int
    """That gives the commonest earlier correction of the same source."""
    decision: Decision
    """Against `today`."""


class PlainMemory:
    """The simplest thing to do instead."""

    def __init__(self) -> None:
        self._counts: dict[tuple[Scope, str], Counter[str]] = defaultdict(Counter)

    def add(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            if entry.kind != LIKED:
                self._counts[entry.scope, entry.source][entry.correction] += 1

    def output_for(self, entry: Entry) -> str:
        counts = self._counts.get((entry.scope, entry.source))
        return counts.most_common(1)[0][0] if counts else entry.output


def replay(
    memory: Memory,
    history: History,
    study: Study,
    incumbent: Incumbent,
) -> Replay:
    """Teach an empty memory the history. Each row is answered before it is learned from."""
    sources = {one.row.entry.source for one in history.judging}
    plain, suggested, plain_outputs = PlainMemory(), {}, {}
    first = memory.add_earliest(history.entries)
    plain.add([entry for entry in history.entries[:first] if entry.source in sources])
    blocks = list(blocks_of(history.entries[first:]))
    with progress_bar("remembering", len(history.entries) - first, "row") as bar:
        for block in blocks:
            for entry, suggestion in zip(block, memory.learn(block), strict=True):
                suggested[entry.row] = suggestion.text if suggestion else entry.output
                plain_outputs[entry.row] = plain.output_for(entry)
            plain.add(block)
            bar.update(len(block))

    rows = [one for one in history.judging if one.row.entry.row in suggested]
    corrected, entries = CorrectedSources.of(rows), [one.row.entry for one in rows]
    today = corrected.edits(outputs_today(incumbent, rows))
    with_memory = corrected.edits([suggested[entry.row] for entry in entries])
    doubt = ONLY_WRONG if history.lacks_right_outputs else None
    decision = without_bias(corrected.verdict(study, today, with_memory, doubt), rows)
    return Replay(
        rows=len(rows),
        block=len(blocks[0]) if blocks else 0,
        changed=sum(suggested[entry.row] != entry.output for entry in entries),
        unedited=sum(corrected.edits([entry.output for entry in entries])),
        today=sum(today),
        with_memory=sum(with_memory),
        with_plain_memory=sum(corrected.edits([plain_outputs[entry.row] for entry in entries])),
        decision=decision,
    )
