"""A memory of corrections, which proposes what an editor would make of a new output."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from cfl.memory import priors
from cfl.memory.edits import RECASING, edits_between, framed, make_edit, unframed
from cfl.memory.entries import CORRECTED, Entry, Scope
from cfl.memory.gate import Gate
from cfl.memory.index import EntryIndex, Proposals
from cfl.memory.phrases import Phrases, hashes_of
from cfl.memory.sentences import (
    Sentence,
    distance,
    has_paired_marks,
    joined,
    plain_words,
    sentence_of,
)
from cfl.placeholders import keeps_placeholders
from cfl.runtime.progress import chunks
from cfl.texts import canonical

# Requests wait while so many entries are added.
ADDED_AT_ONCE = 256
# The gates learn from so many of the last corrections, which bounds the time that it takes.
REPLAYED_ROWS, BLOCKS, SMALLEST_BLOCK = 10_000, 10, 20
# In characters. Longer examples would crowd the source out of a small model's context.
LONGEST_EXAMPLE = 1200
Framer = Callable[[str], Sentence]
NUMBER = re.compile(r"\d{1,30}")


@dataclass(frozen=True)
class Suggestion:
    text: str
    saving: float
    """The changes that it is expected to save an editor, in words."""
    gate: Gate


class Gates(NamedTuple):
    edits: Gate
    """Of phrase edits to the output."""
    corrections: Gate
    """Of whole remembered corrections."""

    def stored(self) -> dict[str, Any]:
        return {name: gate.stored() for name, gate in self._asdict().items()}


class Memory:
    """Safe to share among threads. One may add to it while others ask."""

    def __init__(self, gates: Gates | None = None) -> None:
        self.index = EntryIndex()
        self.gates = gates or Gates(Gate(priors.EDITS), Gate(priors.CORRECTIONS))
        self._lock = threading.RLock()

    def suggest(self, source: str, output: str, scope: Scope) -> Suggestion | None:
        """Give a text that is likely to need fewer changes than the output, if there is one."""
        with self._lock:
            return _best(self._options(source, output, self.index.proposals(source, output, scope)))

    def examples(self, source: str, asked: Scope, count: int) -> list[Entry]:
        """Give an entry of each of the nearest sources, nearest first, and then the latest ones."""
        with self._lock:
            scope = self.index.scope_for(asked)
            nearest = self.index.nearest(plain_words(source), scope)
            numbers = [k for _, words in nearest for k in self.index.of_source(words, scope)[:1]]
            entries = [self.index.entries[k] for k in numbers + self.index.latest(scope)]
        by_source: dict[str, Entry] = {}
        for entry in entries:
            if len(entry.source) + len(entry.correction) <= LONGEST_EXAMPLE:
                by_source.setdefault(entry.source, entry)
        return list(by_source.values())[:count]

    def languages(self, client: str) -> list[str]:
        with self._lock:
            return sorted(self.index.languages(client))

    def add(self, entries: Iterable[Entry]) -> None:
        """Remember entries, without testing the gates on them."""
        for chunk in chunks(entries, ADDED_AT_ONCE):
            with self._lock:
                self.index.add(chunk)

    def retire(self, entry: Entry) -> None:
        with self._lock:
            self.index.retire(entry)

    def learn(self, entries: Sequence[Entry]) -> list[Suggestion | None]:
        """Give its suggestion for each entry, let the gates learn from that, and add them."""
        suggestions, tried = [], []
        for entry in entries:
            options = []
            if entry.kind == CORRECTED:
                with self._lock:
                    proposals = self.index.proposals(entry.source, entry.output, entry.scope)
                    options = self._options(entry.source, entry.output, proposals)
                if entry.teaches_edits:
                    tried += [(entry, option) for option in options]
                    for gate, (features, savings) in self._outcomes(proposals, entry):
                        gate.note(features, savings)
            suggestions.append(_best(options))
        with self._lock:
            for entry, option in tried:
                before = distance(entry.output, entry.correction)
                option.gate.add_to_balance(before - distance(option.text, entry.correction))
            for gate in self.gates:
                gate.refit()
        self.add(entries)
        return suggestions

    def add_earliest(self, entries: Sequence[Entry]) -> int:
        """Add all that come before those which are worth `learn`, and give their number."""
        corrected = [place for place, entry in enumerate(entries) if entry.kind == CORRECTED]
        first = corrected[-REPLAYED_ROWS:][0] if corrected else len(entries)
        self.add(entries[:first])
        return first

    def _outcomes(
        self, proposals: Proposals, entry: Entry
    ) -> Iterator[tuple[Gate, tuple[NDArray[np.float64], NDArray[np.float64]]]]:
        """Give each gate its proposals' features, and the share of its size that each saves."""
        if phrases := proposals.phrases:
            savings = _savings_of_phrases(proposals.output, phrases, plain_words(entry.correction))
            yield self.gates.edits, (phrases.features, savings / phrases.sizes)
        if corrections := proposals.corrections:
            after = [distance(text, entry.correction) for text in corrections.texts]
            savings = distance(entry.output, entry.correction) - np.array(after)
            yield self.gates.corrections, (corrections.features, savings / corrections.sizes)

    def _options(self, source: str, output: str, proposals: Proposals) -> list[Suggestion]:
        """Give each gate's best suggestion, if it has one, whether it is open or not."""
        options = [
            self._corrected(source, output, proposals),
            self._edited(source, output, proposals),
        ]
        return [option for option in options if option]

    def _corrected(self, source: str, output: str, proposals: Proposals) -> Suggestion | None:
        corrections, gate = proposals.corrections, self.gates.corrections
        if corrections is None:
            return None
        savings = gate.savings(corrections.features) * corrections.sizes
        for place in _passing(savings):
            text = corrections.texts[place]
            # An editor of this very source may spell a number out, or convert it.
            is_own = canonical(text) in map(canonical, proposals.own_corrections)
            is_sound = _keeps_numbers(source, output, text) and _keeps_pairs(output, text)
            if (is_own or is_sound) and keeps_placeholders(source, output, text):
                return Suggestion(text, float(savings[place]), gate)
        return None

    def _edited(self, source: str, output: str, proposals: Proposals) -> Suggestion | None:
        """Make the edits that pass, the most promising first, as far as they do not collide."""
        phrases = proposals.phrases
        if phrases is None:
            return None
        savings = self.gates.edits.savings(phrases.features) * phrases.sizes
        words = hashes_of(proposals.output)
        frame = cache(lambda text: framed(sentence_of(text)))
        # Two edits may change a pair of quotation marks together, but one must not alone.
        for pairs_at_each_step in (False, True):
            chosen, text = list[int](), output
            for edit in _passing(savings):
                if any(_collide(phrases, words, edit, other) for other in chosen):
                    continue
                trial = self._with_edits(output, phrases, [*chosen, edit], frame)
                if pairs_at_each_step and not _keeps_pairs(text, trial):
                    continue
                if keeps_placeholders(source, text, trial) and _keeps_numbers(source, text, trial):
                    chosen.append(edit)
                    text = trial
            if _keeps_pairs(output, text):
                break
        if not text.strip() or canonical(text) == canonical(output):
            return None
        return Suggestion(text, float(savings[chosen].sum()), self.gates.edits)

    def _with_edits(
        self, output: str, phrases: Phrases, chosen: Sequence[int], frame: Framer
    ) -> str:
        sentence = list(frame(output))
        # From the right, so that no edit moves another's place.
        for edit in sorted(chosen, key=lambda edit: -phrases.starts[edit]):
            entry = self.index.entries[phrases.entries[edit]]
            old, new = frame(entry.output), frame(entry.correction)
            make_edit(sentence, int(phrases.starts[edit]), phrases.edits[edit], old, new)
        return joined(unframed(sentence), like=output)


def blocks_of(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    """Cut entries into the blocks that `Memory.learn` takes."""
    return chunks(entries, max(SMALLEST_BLOCK, len(entries) // BLOCKS))


def _passing(savings: NDArray[np.float64]) -> list[int]:
    return np.argsort(-savings, kind="stable")[: np.count_nonzero(savings)].tolist()


def _best(options: Sequence[Suggestion]) -> Suggestion | None:
    allowed = [option for option in options if option.gate.is_open]
    return max(allowed, key=lambda option: option.saving, default=None)


def _savings_of_phrases(
    output: list[str], phrases: Phrases, correction: list[str]
) -> NDArray[np.float64]:
    """Give the words that each edit would have saved this editor.

    Any deletion brings an output closer to a shorter rewrite, so one that they did not make costs.
    """
    corrected = [output[0], *correction, output[-1]]
    words, target = hashes_of(output), hashes_of(corrected)
    made = {(e.start, e.end, e.new_end - e.new_start) for e in edits_between(output, corrected)[0]}
    before, savings = Levenshtein.distance(words, target), []
    for start, edit, new in zip(
        phrases.starts.tolist(), phrases.edits, phrases.new_words, strict=True
    ):
        end = start + edit.end - edit.start
        if edit == RECASING:
            start, end, new = 1, 2, hashes_of([output[1][0].swapcase() + output[1][1:]])
        saving: float = before - Levenshtein.distance(words[:start] + new + words[end:], target)
        if len(new) < end - start and (start, end, len(new)) not in made:
            saving = min(saving, (len(new) - end + start) / 2)
        savings.append(saving)
    return np.array(savings, dtype=float)


def _collide(phrases: Phrases, words: list[int], *pair: int) -> bool:
    """Two edits collide if they overlap, or are neighbours that put in the same word."""
    starts = [int(phrases.starts[edit]) for edit in pair]
    ends = [
        start + phrases.edits[k].end - phrases.edits[k].start
        for start, k in zip(starts, pair, strict=True)
    ]
    if max(starts) != min(ends):
        return max(starts) < min(ends)
    added = [
        set(phrases.new_words[k]) - set(words[a:b])
        for k, a, b in zip(pair, starts, ends, strict=True)
    ]
    return bool(added[0] & added[1])


def _keeps_pairs(output: str, text: str) -> bool:
    return has_paired_marks(text) or not has_paired_marks(output)


def _keeps_numbers(source: str, output: str, text: str) -> bool:
    """Another sentence's number must not come in, nor one of the source's go."""
    in_source, before, after = (set(map(int, NUMBER.findall(t))) for t in (source, output, text))
    return after <= in_source | before and in_source & before <= after
