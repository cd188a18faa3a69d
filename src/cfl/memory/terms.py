"""A glossary's terms, and finding them in texts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from cfl.memory.entries import Scope, may_be_same
from cfl.memory.sentences import Word, joined, sentence_of, texts_of
from cfl.placeholders import keeps_placeholders
from cfl.texts import canonical
from cfl.words import split_words

# In bytes of UTF-8, since two Korean syllables say as much as four letters.
SHORTEST_STEM = 4
# A stem this long may be part of a compound.
COMPOUND_STEM = 5


@dataclass(frozen=True)
class Term:
    """Without a `source`, it only replaces `avoid`, whatever is translated."""

    source: str
    target: str
    avoid: str = ""
    language: str = ""
    client: str = ""
    """Without one, it holds for all."""


class Glossary:
    def __init__(self, terms: Iterable[Term]) -> None:
        self.terms = list(dict.fromkeys(terms))
        self.languages = sorted({term.language for term in self.terms} - {""})
        self._by_stem: dict[str, list[Term]] = defaultdict(list)
        for term in self.terms:
            self._by_stem[_stem(_words(term.source)[0]) if term.source else ""].append(term)
        self._longest_stem = max(map(len, self._by_stem), default=0)

    def terms_in(self, source: str, scope: Scope) -> list[Term]:
        """Give the terms that a source calls for. One within a longer one does not count."""
        words, found, covered = _words(source), [], 0
        for start, word in enumerate(words):
            lowered = word.casefold()
            stems = (lowered[:size] for size in range(1, min(len(lowered), self._longest_stem) + 1))
            here = [
                term
                for stem in stems
                for term in self._by_stem.get(stem, ())
                if _holds(term, scope) and _stands_at(term.source, words, start, in_compound=False)
            ]
            size = max((len(_words(term.source)) for term in here), default=0)
            if start + size > covered:
                found += [term for term in here if len(_words(term.source)) == size]
                covered = start + size
        found += [term for term in self._by_stem.get("", ()) if _holds(term, scope)]
        return list(dict.fromkeys(found))


def targets_by_source(terms: Sequence[Term]) -> dict[str, list[str]]:
    """Several targets of one source are synonyms."""
    targets: dict[str, list[str]] = defaultdict(list)
    for term in terms:
        if term.source and term.target not in targets[term.source]:
            targets[term.source].append(term.target)
    return targets


def count_met(terms: Sequence[Term], output: str) -> int:
    """Count the source's terms that an output has in some form."""
    words = _words(output)
    return sum(
        any(
            _stands_at(target, words, start, True)
            for target in targets
            for start in range(len(words))
        )
        for targets in targets_by_source(terms).values()
    )


def with_terms(terms: Sequence[Term], source: str, output: str) -> str:
    """Put each term's target where the output has the very words that it says to avoid."""
    for term in sorted(terms, key=lambda term: -len(term.avoid)):
        if term.avoid and keeps_placeholders(source, output, edited := _replaced(term, output)):
            output = edited
    return output


def _replaced(term: Term, output: str) -> str:
    sentence, old, new = sentence_of(output), sentence_of(term.avoid), sentence_of(term.target)
    texts, start = texts_of(sentence), 0
    # The words to avoid may be part of the target, which must not grow each time.
    is_right = {k + n for k in _places(texts_of(new), texts) for n in range(len(new))}
    edited: list[Word] = []
    for place in _places(texts_of(old), texts):
        if place >= start and not is_right.issuperset(range(place, place + len(old))):
            is_capitalised = texts[place] != old[0].text
            first = _capitalised(new[0].text) if is_capitalised else new[0].text
            edited += [*sentence[start:place], Word(sentence[place].gap, first), *new[1:]]
            start = place + len(old)
    return joined(edited + sentence[start:], like=output) if edited else output


def _places(phrase: list[str], words: list[str]) -> list[int]:
    """Give where the phrase stands, as it is or with a capital."""
    forms = [phrase, [_capitalised(phrase[0]), *phrase[1:]]]
    return [start for start in range(len(words)) if words[start : start + len(phrase)] in forms]


def _capitalised(word: str) -> str:
    return word[0].upper() + word[1:]


def _holds(term: Term, scope: Scope) -> bool:
    return term.client in ("", scope.client) and may_be_same(term.language, scope.language)


@lru_cache(maxsize=4096)
def _words(text: str) -> list[str]:
    return split_words(canonical(text))


def _stem(word: str) -> str:
    """Without the last letters, which inflection may change."""
    word = word.casefold()
    return word[: len(word) - (len(word) > 4) - (len(word) > 7)]


def _stands_at(term: str, words: Sequence[str], start: int, in_compound: bool) -> bool:
    wanted = _words(term)
    found = words[start : start + len(wanted)]
    return len(found) == len(wanted) and all(
        _is_form(word, of, in_compound) for word, of in zip(found, wanted, strict=True)
    )


def _is_form(word: str, of: str, in_compound: bool) -> bool:
    if of.isupper() and len(of) > 1:
        # IT is not it.
        return word.removesuffix("s") == of
    word, stem = word.casefold(), _stem(of)
    if len(stem.encode()) < SHORTEST_STEM or not of.isalpha():
        return word in (of.casefold(), f"{stem}s")
    if in_compound and len(stem) >= COMPOUND_STEM:
        return stem in word
    return word.startswith(stem) and len(word) <= len(of) + 2
