"""A discount for outputs that are unlike any in the log: empty, cut short or unrelated.

Nobody rated such outputs, so a regression would give them whatever its features happen to say.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfl.features.lists import Lists
from cfl.features.word_alignments import WordAlignments, stems
from cfl.rewards.forest.regressor import Forest

# A listed candidate is discounted below this share of its list's mean length.
SHORT = 0.5
# And below this share of the chance that its list's likeliest has of being real.
UNLIKELY = 0.25
# Within the range of real outputs the discount is gentle, since some of those look odd too.
SLOPE = 0.35


@dataclass(frozen=True)
class Norms:
    """What logged outputs are like, for sources of each of some lengths."""

    length: NDArray[np.float64]
    chance: NDArray[np.float64]
    """The mean chance of being real that the forest gives them."""
    least_chance: NDArray[np.float64]
    least_ratio: NDArray[np.float64]
    """These two are what very few of them fall below. The ratio is of their lengths."""


@dataclass(frozen=True)
class Plausibility:
    forward: WordAlignments
    backward: WordAlignments
    forest: Forest
    """Tells logged pairs from spoiled ones."""
    norms: Norms

    def discount(self, lists: Lists, listed: bool, is_familiar: bool) -> NDArray[np.float64]:
        """[N] factors, which are near 1 for outputs like those in the log.

        `listed` outputs come from a real system, so they are measured only against their list:
        by their length and, unless the model `is_familiar` with such lists, by their words.
        """
        size, source_size = lengths(lists.texts), lengths(lists.source_texts)[lists.row]
        _, usual, least_chance, least_ratio = (
            np.interp(source_size, self.norms.length, norm) for norm in vars(self.norms).values()
        )
        least_size = least_ratio * source_size
        if listed:
            least_size = np.minimum(least_size, SHORT * lists.list_mean(size))
        factor = np.minimum(size / least_size, 1) ** 2
        if listed and is_familiar:
            return factor
        sources = [lists.source_texts[row] for row in lists.row]
        chance = self.forest.predict(clues(self.forward, self.backward, sources, lists.texts))
        if listed:
            least_chance = UNLIKELY * np.maximum.reduceat(chance, lists.starts)[lists.row]
        factor = np.minimum(factor, (chance + 0.01) / (least_chance + 0.01))
        return factor if listed else factor * (1 + SLOPE * (chance - usual) / usual.clip(min=0.5))


def clues(
    forward: WordAlignments,
    backward: WordAlignments,
    sources: Sequence[str],
    outputs: Sequence[str],
) -> NDArray[np.float32]:
    """[N, 11]: how well each pair's words, lengths and last characters agree."""
    ours, theirs = stems(sources), stems(outputs)
    there, back = forward.evidence(ours, theirs), backward.evidence(theirs, ours)
    sizes = np.log(lengths(sources)), np.log(lengths(outputs))
    closed = [[not text.rstrip()[-1:].isalnum() for text in side] for side in (sources, outputs)]
    others = [
        there[:, 0] + back[:, 0],
        *sizes,
        sizes[1] - sizes[0],
        np.diff(np.array(closed, float), axis=0)[0],
    ]
    return np.column_stack([there, back, *others]).astype(np.float32)


def lengths(texts: Sequence[str]) -> NDArray[np.float64]:
    return np.array([len(text.strip()) + 1 for text in texts], dtype=float)
