"""What a choice among engines prefers, in words."""

from cfl.features.choice_space import CONTEXT_PREFIX, ChoiceSpace, Context
from cfl.features.dense import DECODER_PREFIX
from cfl.features.engines import ENGINE_PREFIX
from cfl.learners.engines.regression import Effects
from cfl.texts import in_words

# An effect is named from this many of its own standard errors, since many are looked at.
CLEAR = 3.0
# A context is named where it moves two engines apart by so many errors, and so many deviations.
CONTEXT_ERRORS, CONTEXT_GAP = 2.0, 0.1
PREFERENCES_NAMED = 4
ENGINES_NAMED, CONTEXTS_NAMED = 8, 5
MORE_AND_LESS: dict[str, tuple[str | None, str]] = {
    "consensus": ("that agree with the other engines'", "that differ from the other engines'"),
    "length": ("that are longer", "that are shorter"),
    # More of it only bends the effect of the length.
    "odd_length": (None, "of about the same length as the others"),
    "untranslated_words": ("that leave words untranslated", "that leave no word untranslated"),
    "copied_1grams": ("that copy from the source", "that copy little from the source"),
    "repeated_words": ("that repeat words", "that repeat few words"),
    "dropped_names": ("that change names and numbers", "that keep names and numbers"),
    "first": ("that the application lists first", "that the application does not list first"),
    "place": ("that come later in the list", "that come earlier in the list"),
    "score": ("with a higher score", "with a lower score"),
}


def describe_preferences(space: ChoiceSpace, effects: Effects) -> list[str]:
    """Return sentences on each effect that the ratings bear out."""
    effect = dict(zip(space.names, effects.dense.tolist(), strict=True))
    error = dict(zip(space.names, effects.error.tolist(), strict=True))
    called = [name for name in space.engines if name not in space.left_out]
    if len(called) == 1:
        return [f"It keeps to {called[0]}."]
    sentences = [_on_engines(called, effect, error), _on_outputs(effect, error)]
    return [*filter(None, sentences), *_on_contexts(space, called, effect, error)]


def _on_outputs(effect: dict[str, float], error: dict[str, float]) -> str | None:
    phrases = []
    for name in sorted(effect, key=lambda name: -abs(effect[name])):
        is_clear = abs(effect[name]) > CLEAR * error[name]
        if is_clear and not name.startswith((ENGINE_PREFIX, CONTEXT_PREFIX)):
            feature = name.removeprefix(DECODER_PREFIX)
            default = f"with a higher {feature}", f"with a lower {feature}"
            more, less = MORE_AND_LESS.get(name, default)
            phrases.append(more if effect[name] > 0 else less)
    named = [phrase for phrase in phrases if phrase][:PREFERENCES_NAMED]
    return f"It prefers outputs {in_words(named)}." if named else None


def _on_engines(called: list[str], effect: dict[str, float], error: dict[str, float]) -> str | None:
    ranked = sorted(called, key=lambda name: -effect[ENGINE_PREFIX + name])
    order = ", ".join(ranked[:ENGINES_NAMED])
    if len(ranked) > ENGINES_NAMED:
        order += " and others"
    best, worst = ENGINE_PREFIX + ranked[0], ENGINE_PREFIX + ranked[-1]
    is_clear = effect[best] - effect[worst] > CONTEXT_ERRORS * error[best]
    return f"It favours the engines in this order: {order}." if is_clear else None


def _on_contexts(
    space: ChoiceSpace, called: list[str], effect: dict[str, float], error: dict[str, float]
) -> list[str]:
    gaps = {}
    for number, context in enumerate(space.contexts):
        engines = {f"{CONTEXT_PREFIX}{number}:{engine}": engine for engine in called}
        best = max(engines, key=effect.__getitem__)
        gap = effect[best] - min(effect[name] for name in engines)
        if gap > max(CONTEXT_ERRORS * error[best], CONTEXT_GAP):
            gaps[f"Where {_condition(context)}, it leans toward {engines[best]}."] = gap
    return sorted(sorted(gaps, key=gaps.__getitem__, reverse=True)[:CONTEXTS_NAMED])


def _condition(context: Context) -> str:
    if context.column is None:
        return "the source is long"
    return f"{context.column} is {'high' if context.value is None else context.value}"
