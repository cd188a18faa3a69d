"""The edits of words that editors make again and again, with the source terms behind them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cfl.memory.edits import edits_between, framed
from cfl.memory.entries import CORRECTED, Entry, Scope
from cfl.memory.sentences import joined, plain_words, sentence_of, texts_of

LATEST_ENTRIES, MOST_EDITS = 50_000, 1000
MIN_SOURCES = 3
LONGEST_SOURCE_TERM = 4
# A source term must go with an edit's words this closely, by Dice's coefficient.
MIN_ASSOCIATION = 0.4
Phrase = tuple[str, ...]


@dataclass(frozen=True)
class RecurringEdit:
    source: str
    """Empty if no term of the sources goes with it."""
    avoid: str
    target: str
    made: int
    """For how many different sources editors made it."""
    kept: int
    """For how many with that term they left the words as they were."""
    example: str
    """The latest source."""
    scope: Scope


def recurring_edits(entries: Sequence[Entry]) -> list[RecurringEdit]:
    """Give those that were made more often than not, the commonest first."""
    by_scope: dict[Scope, dict[str, Entry]] = defaultdict(dict)
    for entry in entries[-LATEST_ENTRIES:]:
        if entry.kind == CORRECTED and entry.teaches_edits:
            by_scope[entry.scope][entry.source] = entry
    edits = [e for scope, latest in by_scope.items() for e in _of_scope([*latest.values()], scope)]
    return sorted(edits, key=lambda edit: -edit.made)[:MOST_EDITS]


def _of_scope(entries: Sequence[Entry], scope: Scope) -> Iterator[RecurringEdit]:
    made: dict[tuple[str, str], set[int]] = defaultdict(set)
    for number, entry in enumerate(entries):
        for pair in _replacements(entry):
            made[pair].add(number)
    common = sorted(
        (pair for pair in made if len(made[pair]) >= MIN_SOURCES), key=lambda p: -len(made[p])
    )
    if not common:
        return
    sources = [tuple(plain_words(entry.source.casefold())) for entry in entries]
    in_sources = _PhraseFinder(sources)
    in_outputs = _PhraseFinder([tuple(plain_words(entry.output)) for entry in entries])
    in_corrections = _PhraseFinder([tuple(plain_words(entry.correction)) for entry in entries])
    seen = set()
    for avoid, target in common[:MOST_EDITS]:
        rows, old, new = made[avoid, target], tuple(plain_words(avoid)), tuple(plain_words(target))
        with_target = in_corrections.rows(new)
        term = _source_term(rows, with_target | in_outputs.rows(old), in_sources)
        kept = (in_outputs.rows(old) & in_corrections.rows(old)) - with_target
        if term:
            kept &= in_sources.rows(term)
        if len(rows) > len(kept) and (term, avoid) not in seen:
            seen.add((term, avoid))
            example = entries[max(rows)].source
            source = _as_written(term, example) or " ".join(term)
            yield RecurringEdit(source, avoid, target, len(rows), len(kept), example, scope)


def _replacements(entry: Entry) -> Iterator[tuple[str, str]]:
    """Yield the edits that put words in the place of others."""
    if entry.output == entry.correction or not entry.output.strip():
        return
    output, correction = framed(sentence_of(entry.output)), framed(sentence_of(entry.correction))
    for edit in edits_between(texts_of(output), texts_of(correction))[0]:
        old, new = output[edit.start : edit.end], correction[edit.new_start : edit.new_end]
        edges = texts_of(old[:1] + old[-1:] + new[:1] + new[-1:])
        is_insertion = len(old) == 1 and old[0].text in texts_of(new)
        if len(edges) == 4 and all(word[0].isalpha() for word in edges) and not is_insertion:
            yield joined(old), joined(new)


class _PhraseFinder:
    def __init__(self, texts: Sequence[Phrase]) -> None:
        self.texts = texts
        self._by_word: dict[str, set[int]] = defaultdict(set)
        for number, words in enumerate(texts):
            for word in words:
                self._by_word[word].add(number)

    def rows(self, phrase: Phrase) -> set[int]:
        rows = set.intersection(*(self._by_word[word] for word in phrase))
        if len(phrase) == 1:
            return rows
        return {row for row in rows if phrase in _phrases(self.texts[row], len(phrase))}


def _phrases(words: Phrase, size: int) -> Iterator[Phrase]:
    return (words[start : start + size] for start in range(len(words) - size + 1))


def _source_term(made: set[int], with_words: set[int], sources: _PhraseFinder) -> Phrase:
    """Of the phrases that most edited rows' sources have, give the closest to the words."""
    counts = Counter[Phrase]()
    for row in sorted(made):
        sizes = range(1, LONGEST_SOURCE_TERM + 1)
        counts.update(dict.fromkeys((p for n in sizes for p in _phrases(sources.texts[row], n)), 1))
    best, highest = tuple[str, ...](), MIN_ASSOCIATION
    for phrase, count in counts.items():
        if 2 * count > len(made) and phrase[0][0].isalpha() and phrase[-1][0].isalpha():
            rows = sources.rows(phrase)
            association = 2 * len(rows & with_words) / (len(rows) + len(with_words))
            if association > highest:
                best, highest = phrase, association
    return best


def _as_written(term: Phrase, source: str) -> str:
    """Give the term with the spaces that a source has between its words."""
    sentence = sentence_of(source.casefold())
    for start in range(len(sentence)):
        if tuple(texts_of(sentence[start : start + len(term)])) == term:
            return joined(sentence[start : start + len(term)])
    return ""
