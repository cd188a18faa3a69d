"""A discount for outputs that are unlike any in the log: empty, cut short or unrelated.

Nobody rated such outputs, so a regression would give them whatever its features happen to say.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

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
# Without it, an output that is cut in half often outscores the whole.
SLOPE = 0.35


@dataclass(frozen=True)
class Norms:
    """What logged outputs are like. Older models have norms for each of several source lengths."""

    length: NDArray[np.float64]
    chance: NDArray[np.float64]
    """The mean chance of being real that the forest gives them."""
    least_chance: NDArray[np.float64]
    """Very few of them have a lower chance."""
    least_ratio: NDArray[np.float64]
    """Very few of them have a lower ratio of their length to the source's."""


class Discount(Protocol):
    @property
    def fitted(self) -> "Plausibility":
        """The form in which it is stored."""

    def discount(self, lists: Lists, listed: bool, knows_lists: bool) -> NDArray[np.float64]: ...


@dataclass(frozen=True)
class Plausibility:
    forward: WordAlignments
    backward: WordAlignments
    forest: Forest
    """It tells logged pairs from corrupted ones."""
    norms: Norms

    @property
    def fitted(self) -> "Plausibility":
        return self

    def discount(self, lists: Lists, listed: bool, knows_lists: bool) -> NDArray[np.float64]:
        """Return a factor for each candidate, [N], which is near 1 for outputs like the log's.

        `listed` outputs come from a real system, so they are measured only against their list:
        by their length and, unless the model was fitted on such lists, by their words.
        """
        norms = self.norms
        factor = length_discount(lists, listed, norms.length, norms.least_ratio)
        if listed and knows_lists:
            return factor
        source_length = lengths(lists.source_texts)[lists.row]
        sources = [lists.source_texts[row] for row in lists.row]
        pairs = list(zip(sources, lists.texts, strict=True))
        features = pair_features(self.forward, self.backward, pairs, lists.word_rule)
        chance = self.forest.predict(features)
        if listed:
            least_chance = UNLIKELY * np.maximum.reduceat(chance, lists.starts)[lists.row]
        else:
            least_chance = np.interp(source_length, norms.length, norms.least_chance)
        factor = np.minimum(factor, (chance + 0.01) / (least_chance + 0.01))
        if listed:
            return factor
        usual = np.interp(source_length, norms.length, norms.chance)
        return factor * (1 + SLOPE * (chance - usual) / usual.clip(min=0.5))


def length_discount(
    lists: Lists, listed: bool, at_length: NDArray[np.float64], least_ratio: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return a factor [N] for outputs that are too short, by these two fields of `Norms`."""
    length, source_length = lists.characters + 1, lengths(lists.source_texts)[lists.row]
    least_length = source_length * np.interp(source_length, at_length, least_ratio)
    if listed:
        least_length = np.minimum(least_length, SHORT * lists.list_mean(length))
    return np.minimum(length / least_length, 1) ** 2


def pair_features(
    forward: WordAlignments,
    backward: WordAlignments,
    pairs: Sequence[tuple[str, str]],
    word_rule: int,
) -> NDArray[np.float32]:
    """Return [N, 11]: how well each source and output agree in words, length and last character."""
    sources, outputs = [source for source, _ in pairs], [output for _, output in pairs]
    source_stems, output_stems = stems(sources, word_rule), stems(outputs, word_rule)
    of_source = forward.evidence(source_stems, output_stems)
    of_output = backward.evidence(output_stems, source_stems)
    source_length, output_length = np.log(lengths(sources)), np.log(lengths(outputs))
    columns = [
        of_source,
        of_output,
        of_source[:, 0] + of_output[:, 0],
        source_length,
        output_length,
        output_length - source_length,
        _ends_in_punctuation(outputs) - _ends_in_punctuation(sources),
    ]
    return np.column_stack(columns).astype(np.float32)


def lengths(texts: Sequence[str]) -> NDArray[np.float64]:
    """Count each text's characters, plus one so that no length is zero."""
    return np.array([len(text.strip()) + 1 for text in texts], dtype=float)


def _ends_in_punctuation(texts: Sequence[str]) -> NDArray[np.float64]:
    return np.array([not text.rstrip()[-1:].isalnum() for text in texts], dtype=float)
