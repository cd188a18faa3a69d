"""What `learn` reports of a model that has a memory in front of it."""

from dataclasses import replace
from typing import TypeVar

from cfl.evaluation.study.study import Study
from cfl.evaluation.verdicts.assessment import BETTER, CANNOT_TELL, Decision
from cfl.feedback.corrections import Corrections
from cfl.learners.memory.learner import MemorySummary
from cfl.learners.outcome import MEMORY, LearnOutcome

Outcome = TypeVar("Outcome", bound=LearnOutcome)
LOSES = "The memory would have left the editors more to change than the engine alone"
OTHER_ENGINE = (
    "The corrections are of the outputs in the log, and cannot show how good those of --policy are."
)
UNTESTED_EXAMPLES = "No corrections have tested the examples in its prompt."


def without_a_choice(study: Study, baseline: str, out: str) -> LearnOutcome:
    """Give the outcome for logs that teach nothing but a memory, should that be switched off."""
    logs = study.opened_logs
    return LearnOutcome(
        fit=MEMORY,
        estimator=MEMORY,
        step=0,
        feedback=[s.counts for s in logs.screened_feedback if isinstance(s.kind, Corrections)],
        out=out,
        family=MEMORY,
        rows=logs.rated,
        held_out_rows=0,
        improved=False,
        verdict=CANNOT_TELL,
        reason=f"{LOSES}, so the saved model changes nothing.",
        why_unchanged=LOSES,
        baseline=baseline,
        assumed=study.assumed(),
        stand_in=Corrections.name,
    )


def with_memory(
    outcome: Outcome, memory: MemorySummary, start_wrote_the_log: bool, baseline: str
) -> Outcome:
    """Add the memory to what another learner reports. If that kept its start, the memory leads.

    `baseline` names the outputs that the replay was compared with.
    """
    outcome = replace(outcome, memory=memory)
    if not (memory.proposes or memory.examples):
        return outcome
    decision = _decision(memory, start_wrote_the_log)
    if not outcome.why_unchanged:
        if outcome.verdict == BETTER and decision.reason == UNTESTED_EXAMPLES:
            return replace(outcome, verdict=CANNOT_TELL, reason=UNTESTED_EXAMPLES)
        return outcome
    has_saved = memory.replay is not None and memory.replay.with_memory < memory.replay.today
    return replace(
        outcome,
        **vars(decision),
        family=MEMORY,
        improved=decision.verdict == BETTER or has_saved,
        why_unchanged=None,
        why_memory_alone=None if outcome.fit == MEMORY else outcome.why_unchanged,
        held_out_rows=memory.replay.rows if memory.replay else 0,
        baseline="the same model without examples" if memory.examples_are_new else baseline,
        scale=Corrections.scale,
    )


def _decision(memory: MemorySummary, start_wrote_the_log: bool) -> Decision:
    if memory.examples_are_new and memory.examples_trial is None:
        return Decision(None, CANNOT_TELL, UNTESTED_EXAMPLES)
    if not start_wrote_the_log:
        return Decision(None, CANNOT_TELL, OTHER_ENGINE)
    if memory.examples_are_new and memory.examples_trial:
        return memory.examples_trial.decision
    return (
        memory.replay.decision if memory.replay else Decision(None, CANNOT_TELL, UNTESTED_EXAMPLES)
    )
