"""What a choice among engines prefers, in words."""

from collections.abc import Iterator

from cfl.features.choice_space import CONTEXT_PREFIX, ChoiceSpace, Context
from cfl.features.dense import DECODER_PREFIX
from cfl.features.engines import ENGINE_PREFIX
from cfl.learners.engines.regression import Effects

# An effect is named from this many of its own standard errors.
CLEAR = 2.0
ENGINES_NAMED, CONTEXTS_NAMED = 8, 5
MORE_AND_LESS = {
    "consensus": ("that agree with the other engines'", "that differ from the other engines'"),
    "length": ("that are longer", "that are shorter"),
    "odd_length": ("of unusual length", "of about the same length as the others"),
    "untranslated_words": ("that leave words untranslated", "that leave no word untranslated"),
    "copied_1grams": ("that copy from the source", "that copy little from the source"),
    "repeated_words": ("that repeat words", "that repeat few words"),
    "dropped_names": ("that change names and numbers", "that keep names and numbers"),
    "first": ("that the application lists first", "that the application does not list first"),
    "place": ("that come later in the list", "that come earlier in the list"),
    "score": ("with a higher score", "with a lower score"),
}


def preferences(space: ChoiceSpace, effects: Effects) -> list[str]:
    effect = dict(zip(space.names, effects.dense.tolist(), strict=True))
    error = dict(zip(space.names, effects.error.tolist(), strict=True))
    called = [name for name in space.engines if name not in space.left_out]
    if len(called) == 1:
        return [f"It keeps to {called[0]}."]
    ranked = sorted(called, key=lambda name: -effect[ENGINE_PREFIX + name])
    order = ", ".join(ranked[:ENGINES_NAMED]) + " and others" * (len(ranked) > ENGINES_NAMED)
    best, worst = (ENGINE_PREFIX + name for name in (ranked[0], ranked[-1]))
    is_clear = effect[best] - effect[worst] > CLEAR * error[best]
    lead = "It favours the engines" if is_clear else "Other things equal, it leans to the engines"
    said = [f"{lead} in this order: {order}."]
    for name in sorted(effect, key=lambda name: -abs(effect[name])):
        feature = name.removeprefix(DECODER_PREFIX)
        if name.startswith((ENGINE_PREFIX, CONTEXT_PREFIX)):
            continue
        if abs(effect[name]) > (1 if name == "consensus" else CLEAR) * error[name]:
            sides = MORE_AND_LESS.get(name, (f"with a higher {feature}", f"with a lower {feature}"))
            said.append(f"It prefers outputs {sides[effect[name] < 0]}.")
    said += [text for _, text in sorted(_by_context(space, called, effect, error))[:CONTEXTS_NAMED]]
    if effects.words is not None:
        said.append(
            f"It weighs particular words of the source{' and the output' * space.reads_outputs}."
        )
    return said


def _by_context(
    space: ChoiceSpace, called: list[str], effect: dict[str, float], error: dict[str, float]
) -> Iterator[tuple[float, str]]:
    for number, context in enumerate(space.contexts):
        names = {f"{CONTEXT_PREFIX}{number}:{engine}": engine for engine in called}
        best, worst = max(names, key=effect.__getitem__), min(names, key=effect.__getitem__)
        if (gap := effect[best] - effect[worst]) > 1.5 * error[best] and gap > 0.1:
            yield -gap, f"Where {_condition(context)}, it leans toward {names[best]}."


def _condition(context: Context) -> str:
    if context.column is None:
        return "the source is long"
    return f"{context.column} is {'high' if context.value is None else context.value}"
