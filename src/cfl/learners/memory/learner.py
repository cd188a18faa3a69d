"""From logs to the memory that `learn` saves, if any."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cfl.errors import CflError
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.study import Study
from cfl.evaluation.verdicts.assessment import BETTER, WORSE
from cfl.evaluation.verdicts.correction_history import read_history, rows_of
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.feedback.remembered import RowsToRemember, corrections_in
from cfl.learners.memory.examples import ExamplesTrial, try_examples
from cfl.learners.memory.replay import Replay, replay
from cfl.logging.memory_history import remembered_client_column
from cfl.memory.entries import LIKED
from cfl.memory.memory import Memory
from cfl.memory.recurring import RecurringEdit, recurring_edits
from cfl.policies.policy import Policy
from cfl.policies.remembering import DEFAULT_EXAMPLES, MemoryStage, memory_of
from cfl.policies.stages import Stage
from cfl.policies.trained_on import TrainedOn, hashes_of


@dataclass(frozen=True)
class MemoryOptions:
    memory_by: str | None
    examples: int | None


@dataclass(frozen=True)
class MemorySummary:
    """What `learn` reports of a memory."""

    entries: int
    proposes: bool
    """False where it would have lost."""
    replay: Replay | None
    """None without corrections."""
    examples: int
    examples_are_new: bool
    examples_trial: ExamplesTrial | None
    by: str | None
    recurring_edits: int


@dataclass(frozen=True)
class FittedMemory:
    stage: MemoryStage | None
    """None if it would do nothing."""
    summary: MemorySummary
    recurring_edits: Sequence[RecurringEdit]


def fit_memory(
    study: Study, start: Policy, incumbent: Incumbent, options: MemoryOptions
) -> FittedMemory | None:
    """Remember what the logs and the start's own memory have. Gives None if that is nothing."""
    logs, earlier = study.opened_logs, memory_of(start.stages)
    if options.examples and not start.decoder.is_chat:
        raise CflError("--examples is for a chat model or a chat server. Name one with --policy.")
    corrections = corrections_in(logs.screened_feedback)
    examples = options.examples
    if examples is None and earlier and earlier.examples:
        examples = earlier.examples
    if corrections is None and not examples:
        return None
    by = _client_column(study, earlier, options)
    wanted = RowsToRemember(
        logs.as_stored, corrections, by, start.decoder.is_chat and examples != 0
    )
    seen = SeenRows.in_logs(start.trained_on | incumbent.trained_on, logs)
    history = read_history(study, wanted, earlier, seen)
    stage = MemoryStage(history.entries, client_column=by, proposes=False)

    replayed = trial = None
    if any(entry.kind != LIKED for entry in history.entries):
        memory = Memory()
        replayed = replay(memory, history, study, incumbent)
        loses = replayed.decision.verdict == WORSE and replayed.with_memory > replayed.unedited
        stage.gates = memory.gates.stored()
        stage.proposes = any(gate.is_open for gate in memory.gates) and not loses
    if start.decoder.is_chat and corrections and examples is None:
        trial = try_examples(start, replace(stage, examples=DEFAULT_EXAMPLES), history, study)
        examples = DEFAULT_EXAMPLES if trial.decision.verdict == BETTER else 0
    if examples:
        stage.examples = examples
    else:
        stage.entries = [entry for entry in history.entries if entry.kind != LIKED]

    edits = recurring_edits(stage.entries)
    summary = MemorySummary(
        entries=len(stage.entries),
        proposes=stage.proposes,
        replay=replayed,
        examples=stage.examples,
        examples_are_new=bool(stage.examples) and not (earlier and earlier.examples),
        examples_trial=trial,
        by=by,
        recurring_edits=len(edits),
    )
    return FittedMemory(stage if stage.proposes or stage.examples else None, summary, edits)


def put_in_front(policy: Policy, stages: Sequence[Stage], memory: MemoryStage | None) -> None:
    """Give a learned policy this memory, and the start's `stages` but for its old memory."""
    others = [stage for stage in stages if not isinstance(stage, MemoryStage)]
    policy.set_stages([memory, *others] if memory else others)
    policy.only_prompts = False
    if memory:
        rows = np.unique(np.array([entry.row for entry in memory.entries], np.uint64))
        sources = np.unique(hashes_of(entry.source for entry in memory.entries))
        policy.trained_on |= TrainedOn(rows, sources)


def _client_column(study: Study, earlier: MemoryStage | None, options: MemoryOptions) -> str | None:
    column = options.memory_by or (earlier and earlier.client_column)
    for log in study.opened_logs:
        column = column or remembered_client_column(log.manifest)
    if earlier and earlier.client_column != (column or None):
        # Its entries would all belong to nobody, or to the wrong values.
        is_relearned = not earlier.without(rows_of(study)).entries
        if not is_relearned:
            raise CflError(
                f"The starting model's memory is not kept apart by {column}. Give all the logs "
                "that it learned from, or leave out --policy."
            )
    if column:
        # This raises if a log lacks the column.
        study.opened_logs.is_numeric(column)
    return column or None
