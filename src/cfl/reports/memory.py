"""How a memory's figures read."""

from cfl.learners.memory.learner import MemorySummary
from cfl.learners.memory.replay import Replay
from cfl.learners.outcome import LearnOutcome
from cfl.reports.glossary_file import GLOSSARY_FILE
from cfl.reports.sections import paragraph, table
from cfl.texts import counted


def memory_answer(outcome: LearnOutcome) -> str:
    """Give the first paragraph, where the memory is all that was learned."""
    model, gain = f"a memory of earlier translations, saved in {outcome.out}", outcome.difference
    saving = None
    if gain:
        amount = outcome.scale.gain(gain.value, gain.high - gain.low).lstrip("+-")
        more = "fewer" if gain.value >= 0 else "more"
        saving = f"It leaves {amount} {more} edits per 100 source words than {outcome.baseline}."
    if outcome.verdict == "better":
        return paragraph(f"Learned a better model: {model}.", saving, outcome.reason)
    return paragraph(
        f"Learned {model}.", saving, f'The verdict is "{outcome.verdict}".', outcome.reason
    )


def memory_sections(memory: MemorySummary, out: str, is_whole_model: bool) -> list[str]:
    """Tell what a memory would have saved, beside the simplest alternative."""
    sections = []
    lead = None if is_whole_model else "A memory of the corrections edits its outputs."
    if memory.replay and not memory.proposes:
        lead = "A memory of the corrections would have added to the editors' work, and is off."
    if memory.replay and memory.replay.rows:
        replay = memory.replay
        method = (
            f"To test it, {counted(replay.rows, 'row')} were replayed in their order, and it "
            f"learned after every {replay.block:,}. It edited {replay.changed:,} of their outputs."
        )
        sections += [paragraph(lead, method), _replay_table(replay)]
    elif lead and memory.replay:
        sections.append(paragraph(lead))
    if trial := memory.examples_trial:
        use = "are on" if memory.examples else "stay off, unless you give --examples 3"
        sections.append(
            paragraph(
                f"With earlier translations in its prompt, the model left {trial.with_examples:,} "
                f"words to change in {counted(trial.rows, 'later source')}, and without them "
                f'{trial.without:,}. The verdict is "{trial.decision.verdict}", so they {use}.'
            )
        )
    if memory.proposes or memory.examples:
        apart = f", kept apart by {memory.by}" if memory.by else ""
        holds = f"The model holds the texts of {counted(memory.entries, 'row')}{apart}."
        listed = f"{out}/{GLOSSARY_FILE} lists {counted(memory.recurring_edits, 'recurring edit')}."
        sections.append(paragraph(holds, listed if memory.recurring_edits else None))
    return sections


def _replay_table(replay: Replay) -> str:
    counts = {"the engine alone": replay.unedited}
    if replay.today != replay.unedited:
        counts["today's memory"] = replay.today
    counts |= {"a plain memory": replay.with_plain_memory, "this memory": replay.with_memory}
    rows = [
        (name, count, f"{count / replay.unedited - 1:+z.1%}" if place and replay.unedited else "")
        for place, (name, count) in enumerate(counts.items())
    ]
    return table(rows, ("with", "words to change", "change"))
