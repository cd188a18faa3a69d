"""The entries of a memory, with all that is needed to find what bears on a request."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from cfl.features.tokens import hash_token
from cfl.memory.edits import boundaries
from cfl.memory.entries import LIKED, Entry, Scope, may_be_same
from cfl.memory.matches import Corrections, Match, corrections_for, likeness
from cfl.memory.phrases import PhraseIndex, Phrases
from cfl.memory.sentences import plain_words
from cfl.memory.sources import SourceIndex

# Longer texts serve only their very own source, which bounds a request's time.
MAX_WORDS = 400
FOUND_SOURCES, NEAR_SOURCES, MIN_LIKENESS = 20, 5, 0.45
ENTRIES_READ, ENTRIES_PER_SOURCE = 60, 12
# Where one editor wrote all of those, others may have come before.
MOST_ENTRIES_READ = 2000


@dataclass(frozen=True)
class Proposals:
    """All that could be done to one output, before any gate."""

    output: list[str]
    """Its words, framed."""
    phrases: Phrases | None
    corrections: Corrections | None
    own_corrections: list[str]
    """Of this very source."""


class EntryIndex:
    """It numbers entries as they are added."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._retired: set[int] = set()
        self._said: set[int] = set()
        self._sources, self._phrases = SourceIndex(), PhraseIndex()
        self._scope_numbers: dict[Scope, int] = {}
        self._latest: dict[Scope, deque[int]] = defaultdict(partial(deque, maxlen=ENTRIES_READ))
        self._languages: dict[str, set[str]] = defaultdict(set)

    def languages(self, client: str) -> set[str]:
        return self._languages.get(client, set())

    def scope_for(self, asked: Scope) -> Scope:
        """Give the scope itself, or else the only one whose language may be the same."""
        if asked in self._scope_numbers:
            return asked
        fitting = [one for one in self.languages(asked.client) if may_be_same(one, asked.language)]
        return Scope(fitting[0], asked.client) if len(fitting) == 1 else asked

    def _salt(self, scope: Scope) -> int:
        """Give a number for a scope's hashes, which no other scope has."""
        number = self._scope_numbers.get(scope, len(self._scope_numbers))
        return number * 0x9E3779B1 & 0xFFFFFFFF

    def add(self, entries: Sequence[Entry]) -> None:
        sources, pairs, salts = [], [], []
        for number, entry in enumerate(entries, len(self.entries)):
            self._scope_numbers.setdefault(entry.scope, len(self._scope_numbers))
            self._languages[entry.scope.client].add(entry.scope.language)
            self._latest[entry.scope].append(number)
            source, output = plain_words(entry.source), plain_words(entry.output)
            correction = (
                output if entry.correction == entry.output else plain_words(entry.correction)
            )
            first, last = boundaries(source, output)
            teaches = entry.teaches_edits and entry.kind != LIKED
            if entry.editor:
                # Saying it again is no further evidence.
                said = hash((entry.editor, entry.source, entry.correction, entry.scope))
                teaches &= said not in self._said
                self._said.add(said)
            if teaches and max(len(output), len(correction)) <= MAX_WORDS:
                pairs.append(([first, *output, last], [first, *correction, last]))
            else:
                pairs.append(([], []))
            sources.append(source)
            salts.append(self._salt(entry.scope))
        editors = [hash_token(entry.editor) if entry.editor else 0 for entry in entries]
        self._phrases.add(pairs, salts, editors)
        self._sources.add(sources, salts)
        self.entries += entries

    def retire(self, entry: Entry) -> None:
        """Let the earlier entries of this one's row count no more."""
        source = plain_words(entry.source)
        for number in self._sources.same(source, self._salt(entry.scope), len(self.entries)):
            if self.entries[number].row == entry.row:
                self._retired.add(number)
                self._phrases.retire(number)

    def current_entries(self) -> list[Entry]:
        return [entry for number, entry in enumerate(self.entries) if number not in self._retired]

    def latest(self, scope: Scope) -> list[int]:
        """Give a scope's last few entries, latest first."""
        return [k for k in reversed(self._latest.get(scope, ())) if k not in self._retired]

    def of_source(self, words: Sequence[str], scope: Scope) -> list[int]:
        """Give a source's latest entries, latest first. A named editor has only one."""
        for limit in (ENTRIES_READ, MOST_ENTRIES_READ):
            found = self._sources.same(words, self._salt(scope), limit)
            numbers, editors = [], set[str | None]()
            for number in found:
                entry = self.entries[number]
                if (
                    entry.scope == scope
                    and number not in self._retired
                    and entry.editor not in editors
                ):
                    numbers.append(number)
                    editors |= {entry.editor} - {None}
            if len(found) < limit or len(editors) != 1:
                break
        return numbers[:ENTRIES_PER_SOURCE]

    def nearest(self, words: Sequence[str], scope: Scope) -> list[tuple[float, list[str]]]:
        """Give remembered sources with their likeness to these words, the likest first."""
        salt = self._salt(scope)
        numbers = self._sources.same(words, salt, 1) + self._sources.near(
            words, salt, FOUND_SOURCES
        )
        texts = {self.entries[k].source for k in numbers if self.entries[k].scope == scope}
        sources = {tuple(plain_words(text)) for text in texts}
        return sorted(((likeness(words, other), list(other)) for other in sources), reverse=True)

    def proposals(self, source: str, output: str, asked: Scope) -> Proposals:
        scope = self.scope_for(asked)
        is_same_language = bool(asked.language) and scope == asked
        source_words, words = plain_words(source), plain_words(output)
        first, last = boundaries(source_words, words)
        framed, salt = [first, *words, last], self._salt(scope)
        phrases = None
        if words and len(words) <= MAX_WORDS:
            similarity = partial(self._sources.similarity, source_words, salt)
            phrases = self._phrases.find(source_words, framed, salt, similarity)
        is_long = max(len(source_words), len(words)) > MAX_WORDS
        least_likeness = 1 if is_long else MIN_LIKENESS
        matches = [
            Match(self.entries[number], similarity, len(self.entries) - number)
            for similarity, other in self.nearest(source_words, scope)[:NEAR_SOURCES]
            if similarity >= least_likeness
            for number in self.of_source(other, scope)
            if self.entries[number].kind != LIKED
        ]
        corrections = (
            corrections_for(source, output, matches, is_same_language) if matches else None
        )
        own = [match.entry.correction for match in matches if match.similarity == 1]
        return Proposals(framed, phrases, corrections, own)
