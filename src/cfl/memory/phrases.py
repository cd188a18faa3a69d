"""Every word of the remembered outputs, with what its editor did to it.

For a new output, this finds the edits that were made at its words before, and the evidence for
each: how often it was made and not made, in like places and for like sources.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from cfl.features.tokens import Indices, combine_hashes, hash_token, joined_ranges
from cfl.memory.arrays import Growing, Postings
from cfl.memory.edits import MAX_WORDS, RECASING, Edit, edits_between

# So many of a word's latest occurrences count, and so many more beside each of its neighbours.
OCCURRENCES, PAIR_OCCURRENCES = 150, 40
EDITS_PER_WORD = 4
CONTEXT = 3
COUNTERS = 1 << 20
NEVER = 3000
EDIT_FIELDS = np.dtype([("key", np.uint32), *((name, np.int16) for name in Edit._fields)])
WEIGHINGS = ("anywhere", "after_same_word", "before_same_word", "for_like_source", "in_like_place")
FEATURES = (
    *(f"{outcome}_{weighing}" for weighing in WEIGHINGS for outcome in ("made", "kept")),
    *("changed_otherwise", "changed_otherwise_in_like_place"),
    *("likest_source_made", "likest_source_kept", "since_made", "since_kept"),
    *("size", "growth", "deletes", "inserts", "repeats", "copies", "drops_copy", "drops_disliked"),
)


@dataclass(frozen=True)
class Phrases:
    """P edits that could be made to one output."""

    starts: Indices
    """Where each would start in the framed output."""
    edits: list[Edit]
    entries: Indices
    """For each, the latest entry whose editor made it."""
    new_words: list[list[int]]
    """The hashes of the words that each puts in."""
    sizes: NDArray[np.float64]
    """The words that it changes."""
    features: NDArray[np.float64]
    """[P, FEATURES]."""


@dataclass(frozen=True)
class _Occurrences:
    """O remembered words that are the same as one of the new output, sorted by that one."""

    place: Indices
    position: Indices
    entry: Indices
    left: Indices
    """How many words before it are the same too."""
    right: Indices
    """How many are from it on."""
    similarity: NDArray[np.float64]
    weight: NDArray[np.float64]


def hashes_of(words: Sequence[str]) -> list[int]:
    return list(map(hash_token, words))


class PhraseIndex:
    """Entries are numbered as they are added, and their words lie end to end."""

    def __init__(self) -> None:
        self._words = Growing(np.uint32, [0] * CONTEXT)
        self._is_changed = Growing(bool, [False] * CONTEXT)
        # The edits that start at word k are those from `_first_edit[k]` to `_first_edit[k + 1]`.
        self._first_edit, self._edits = Growing(np.int32, [0] * (CONTEXT + 1)), Growing(EDIT_FIELDS)
        self._corrected_words = Growing(np.uint32)
        self._starts, self._corrected_starts = Growing(np.int64), Growing(np.int64)
        self._scopes, self._editors = Growing(np.uint32), Growing(np.uint32)
        self._is_retired = Growing(bool)
        self._postings = Postings()
        self._in_outputs, self._in_corrections = np.zeros((2, COUNTERS), np.int32)

    def add(
        self,
        pairs: Sequence[tuple[Sequence[str], Sequence[str]]],
        scopes: Sequence[int],
        editors: Sequence[int],
    ) -> None:
        """Add framed outputs with their corrections. A pair may be empty, and an editor 0."""
        words, corrected = list[int](), list[int]()
        changed, edits, edit_places = [], [], []
        starts, corrected_starts = [], []
        for output, correction in pairs:
            starts.append(len(words))
            corrected_starts.append(len(corrected))
            old, new = hashes_of(output), hashes_of(correction)
            if old != new:
                own_edits, own_changed = edits_between(output, correction)
                changed += [len(words) + place for place in own_changed]
                edit_places += [len(words) + edit.start for edit in own_edits]
                edits += [(_key_of(edit, output, correction), *edit) for edit in own_edits]
            words += old
            corrected += new
        first, hashes = self._words.size, np.array(words, np.uint32)
        self._starts.extend(first + np.array(starts))
        self._corrected_starts.extend(self._corrected_words.size + np.array(corrected_starts))
        self._words.extend(hashes)
        self._corrected_words.extend(corrected)
        self._is_changed.extend(np.bincount(np.array(changed, int), minlength=len(words)) > 0)
        per_word = np.bincount(np.array(edit_places, int), minlength=len(words))
        self._first_edit.extend(self._edits.size + np.cumsum(per_word))
        self._edits.extend(np.array(edits, EDIT_FIELDS))
        self._scopes.extend(scopes)
        self._editors.extend(editors)
        self._is_retired.extend([False] * len(pairs))

        salts = np.repeat(np.array(scopes, np.uint32), np.diff([*starts, len(words)]))
        positions = first + np.arange(len(words))
        self._postings.add(_keys(hashes ^ salts), np.r_[positions, positions[:-1]])
        np.add.at(self._in_outputs, hashes % COUNTERS, 1)
        np.add.at(self._in_corrections, np.array(corrected, np.int64) % COUNTERS, 1)

    def retire(self, entry: int) -> None:
        """Let an entry count no more, as when its correction has been replaced."""
        self._is_retired.values[entry] = True

    def find(
        self,
        source: Sequence[str],
        output: Sequence[str],
        scope: int,
        similarity: Callable[[Indices], NDArray[np.float64]],
    ) -> Phrases | None:
        """Give the edits that fit a framed output. `similarity` compares entries' sources."""
        words = np.array(hashes_of(output), np.uint32)
        found = self._occurrences(words, scope, similarity)
        first = self._first_edit.values[found.position].astype(np.int64)
        counts = self._first_edit.values[found.position + 1] - first
        edits = self._edits.values[joined_ranges(first, counts)]
        made_at = np.repeat(np.arange(len(counts)), counts)
        fits = found.right[made_at] >= edits["end"] - edits["start"]
        edits, made_at = edits[fits], made_at[fits]
        if not len(edits):
            return None
        chosen = _likeliest(edits, made_at, found)
        starts, entries = found.place[made_at[chosen]], found.entry[made_at[chosen]]
        own = [Edit(*fields) for _, *fields in edits[chosen].tolist()]
        offsets = self._corrected_starts.values[entries].tolist()
        new_words = [
            self._corrected_words.values[offset + edit.new_start : offset + edit.new_end].tolist()
            for offset, edit in zip(offsets, own, strict=True)
        ]
        evidence = self._evidence(found, starts, edits[chosen], made_at << 32 | edits["key"])
        shapes = self._shapes(source, output, starts.tolist(), own, new_words)
        return Phrases(
            starts, own, entries, new_words, np.exp(shapes[:, 0]), np.c_[evidence, shapes]
        )

    def _occurrences(
        self,
        words: NDArray[np.uint32],
        scope: int,
        similarity: Callable[[Indices], NDArray[np.float64]],
    ) -> _Occurrences:
        size = len(words)
        limits = np.repeat([OCCURRENCES, PAIR_OCCURRENCES], [size, size - 1])
        key, position = self._postings.latest(_keys(words ^ np.uint32(scope)), limits)
        # A pair is an occurrence of its first word, and one of its second.
        is_pair = key >= size
        place = np.r_[key % size, key[is_pair] - size + 1]
        both = np.unique(place << 32 | np.r_[position, position[is_pair] + 1])
        place, position = both >> 32, both & 0xFFFFFFFF
        entry = np.searchsorted(self._starts.values[: self._starts.size], position, "right") - 1
        # Keys are hashes, so one may be another word's or another scope's.
        is_wanted = (self._words.values[position] == words[place]) & ~self._is_retired.values[entry]
        is_wanted &= self._scopes.values[entry] == scope
        place, position, entry = place[is_wanted], position[is_wanted], entry[is_wanted]

        padded = np.r_[np.ones(CONTEXT, np.uint32), words, np.ones(MAX_WORDS + CONTEXT, np.uint32)]
        steps = np.arange(-CONTEXT, MAX_WORDS + CONTEXT)
        is_same = (
            self._words.values[position[:, None] + steps]
            == padded[place[:, None] + steps + CONTEXT]
        )
        left = np.logical_and.accumulate(is_same[:, CONTEXT - 1 :: -1], 1).sum(1)
        right = np.logical_and.accumulate(is_same[:, CONTEXT:], 1).sum(1)
        entries, index = np.unique(entry, return_inverse=True)
        weight = _editor_weights(place, self._editors.values[entry])
        return _Occurrences(place, position, entry, left, right, similarity(entries)[index], weight)

    def _evidence(
        self, found: _Occurrences, starts: Indices, edits: NDArray[Any], made_pairs: Indices
    ) -> NDArray[np.float64]:
        """Compare, for each edit, the occurrences where it was made with those that were kept."""
        lengths = (edits["end"] - edits["start"]).astype(np.int64)
        first = np.searchsorted(found.place, starts)
        counts = np.searchsorted(found.place, starts, "right") - first
        at, edit = joined_ranges(first, counts), np.repeat(np.arange(len(starts)), counts)
        fits = found.right[at] >= lengths[edit]
        at, edit = at[fits], edit[fits]
        made_pairs, pairs = np.sort(made_pairs), at << 32 | edits["key"][edit]
        is_made = np.append(made_pairs, -1)[np.searchsorted(made_pairs, pairs)] == pairs
        changed = self._is_changed.values[found.position[:, None] + np.arange(MAX_WORDS)]
        is_kept = ~np.logical_or.accumulate(changed, 1)[at, lengths[edit] - 1] & ~is_made

        left, right = found.left[at], np.minimum(found.right[at] - lengths[edit], CONTEXT)
        similarity, weight = found.similarity[at], found.weight[at]
        in_like_place = 2.0 ** (left + right) * (similarity**2 + 0.02) / 2
        weighings = [1.0, left > 0, right > 0, 4 * similarity**2, in_like_place]

        def total(values: Any) -> NDArray[Any]:
            return np.bincount(edit, weight * values, len(starts))

        columns: list[NDArray[Any]] = [
            np.log(total(w * which) + 0.2) for w in weighings for which in (is_made, is_kept)
        ]
        columns += [np.log(total(w * ~(is_made | is_kept)) + 0.5) for w in (1.0, in_like_place)]
        groups, age = (
            np.searchsorted(edit, np.arange(len(starts))),
            self._starts.size - found.entry[at],
        )
        for which in (is_made, is_kept):
            columns.append(3 * np.maximum.reduceat(similarity * which, groups))
        for which in (is_made, is_kept):
            columns.append(
                np.log(
                    np.minimum.reduceat(np.where(which, age, NEVER), groups).clip(max=NEVER) + 10
                )
            )
        return np.array(columns, np.float64).T

    def _shapes(
        self,
        source: Sequence[str],
        output: Sequence[str],
        starts: Sequence[int],
        edits: Sequence[Edit],
        new_words: Sequence[Sequence[int]],
    ) -> NDArray[np.float64]:
        """Describe what each edit takes out and puts in."""
        words = hashes_of(output)
        copyable = {hash_token(word) for word in source if word[0].isalnum()}
        long_words = {hash_token(word) for word in output if len(word) > 3}
        counters = np.array(words) % COUNTERS
        ratios = (self._in_corrections[counters] + 0.5) / (self._in_outputs[counters] + 0.5)
        survival = dict(zip(words, np.log(ratios).tolist(), strict=True))
        rows = []
        for start, edit, new in zip(starts, edits, new_words, strict=True):
            old = words[start : start + edit.end - edit.start]
            added, gone = set(new).difference(old), set(old).difference(new)
            rows.append(
                [
                    np.log(max(Levenshtein.distance(old, new), 1)),
                    0 if edit == RECASING else max(-2, min(len(new) - len(old), 2)),
                    not added and edit != RECASING,
                    not gone,
                    bool(added & long_words),
                    bool(added & copyable),
                    bool(gone & copyable),
                    min((survival[word] for word in gone), default=0.0),
                ]
            )
        return np.array(rows, dtype=float)


def _keys(hashes: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Give the key of each word, and then that of each pair of neighbours."""
    return np.r_[hashes, combine_hashes(hashes[:-1], hashes[1:]).astype(np.uint32)]


def _key_of(edit: Edit, output: Sequence[str], correction: Sequence[str]) -> int:
    words = [*output[edit.start : edit.end], "", *correction[edit.new_start : edit.new_end]]
    return zlib.crc32(" ".join(words).encode(errors="replace"))


def _likeliest(edits: NDArray[Any], made_at: Indices, found: _Occurrences) -> Indices:
    """Of the distinct edits at each word, choose a few, each by its latest instance."""
    keys = found.place[made_at] << 32 | edits["key"]
    _, last, group = np.unique(keys[::-1], return_index=True, return_inverse=True)
    latest, group = len(keys) - 1 - last, group[::-1]
    neighbours = (found.left[made_at] > 0) * 1 + (
        found.right[made_at] > edits["end"] - edits["start"]
    )
    votes = found.weight[made_at] * (1 + 2 * neighbours) * (0.1 + found.similarity[made_at] ** 2)
    places = found.place[made_at[latest]]
    order = np.lexsort((-np.bincount(group, votes), places))
    rank = np.arange(len(order)) - np.searchsorted(places[order], places[order])
    return latest[order[rank < EDITS_PER_WORD]]


def _editor_weights(place: Indices, editors: NDArray[np.uint32]) -> NDArray[np.float64]:
    """At a word that others have met too, one editor counts for at most half as much as they."""
    if not editors.any():
        return np.ones(len(place))
    _, group, counts = np.unique(place << 32 | editors, return_inverse=True, return_counts=True)
    own = counts[group]
    others = np.bincount(place)[place] - own
    is_limited = (editors != 0) & (others > 0)
    return np.where(is_limited, np.minimum(np.maximum(others / 2, 1) / own, 1), 1.0)
