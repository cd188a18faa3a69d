"""Whether earlier translations in its prompt make a chat model better."""

import copy
from dataclasses import dataclass, replace

from cfl.evaluation.study.study import Study
from cfl.evaluation.verdicts.assessment import Decision
from cfl.evaluation.verdicts.correction_history import History
from cfl.evaluation.verdicts.saved_edits import CorrectedSources
from cfl.policies.policy import Policy
from cfl.policies.remembering import MemoryStage
from cfl.policies.variants import decoder_alone

# Each costs a call, or two.
MOST_ROWS = 200
LATEST_SHARE = 0.3


@dataclass(frozen=True)
class ExamplesTrial:
    """The words that the model left to change, without examples and with them."""

    rows: int
    without: int
    with_examples: int
    decision: Decision


def try_examples(
    start: Policy, stage: MemoryStage, history: History, study: Study
) -> ExamplesTrial:
    """Ask for the latest corrected sources, with examples from the rows before them."""
    count = min(MOST_ROWS, int(LATEST_SHARE * len(history.judging)))
    rows = history.judging[len(history.judging) - count :]
    judging = {one.row.entry.row for one in rows}
    places = (place for place, entry in enumerate(history.entries) if entry.row in judging)
    earlier = replace(stage, entries=history.entries[: next(places, 0)])
    corrected, edits = CorrectedSources.of(rows), []
    for examples in (replace(stage, entries=(), examples=0), earlier):
        policy = decoder_alone(start)
        policy.decoder = copy.copy(start.decoder)
        policy.put_stage(examples)
        inputs = [replace(one.row.request, candidates=()) for one in rows]
        policy.expect(inputs)
        edits.append(corrected.edits(policy.best(inputs) if rows else []))
    decision = corrected.verdict(study, edits[0], edits[1], doubt=None)
    return ExamplesTrial(len(rows), sum(edits[0]), sum(edits[1]), decision)
