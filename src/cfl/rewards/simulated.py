"""Feedback simulated from references. No learner imports this module."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from operator import or_
from random import Random
from typing import cast

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics import CHRF

from cfl.errors import CflError
from cfl.records import Input, Location, Reference
from cfl.rewards.references import canonical_references, new_bleu, tokenizer_for
from cfl.storage.text_files import iter_lines
from cfl.texts import canonical

MAX_ORDER, SMOOTHING = 4, "add-k"


class SentenceMetric:
    """Scores one output against its reference in [0, 1], by "bleu", "chrf" or "ggleu"."""

    def __init__(self, name: str, tokenize: str = "13a", references: int = 1) -> None:
        self._name, self._tokenize, self._reference_count = name, tokenize, references
        self._bleu = new_bleu(tokenize, smooth_method=SMOOTHING, effective_order=True)
        self._metric = CHRF() if name == "chrf" else self._bleu
        # sacrebleu knows its signature only once it has seen a reference.
        self._metric.sentence_score("a", ["a"] * references)
        self.signature = f"{name}|{self._metric.get_signature()}"
        if name == "ggleu":
            self.signature = f"ggleu|order:{MAX_ORDER}|tok:{tokenize}"

    def __reduce__(self) -> tuple[type, tuple[str, str, int]]:
        return SentenceMetric, (self._name, self._tokenize, self._reference_count)

    def __call__(self, output: str, reference: Reference) -> float:
        output, references = canonical(output), canonical_references(reference)
        if output.split() in map(str.split, references):
            return 1.0
        if self._name == "chrf":
            score = self._metric.sentence_score(output, references).score / 100
        else:
            of_words = _ggleu if self._name == "ggleu" else self._sentence_bleu
            score = of_words(self._words(output), list(map(self._words, references)))
        # Rounding keeps a perfect match under the tokeniser at exactly 1.
        return round(score, 12)

    def _sentence_bleu(self, words: list[str], references: list[list[str]]) -> float:
        """As sacrebleu's `sentence_score`, whose counting would take most of a log's time."""
        closest = min(sorted(map(len, references)), key=lambda length: abs(length - len(words)))
        matches, totals = _matches(words, references), _totals(words)
        bleu = self._bleu.compute_bleu(
            matches, totals, len(words), closest, SMOOTHING, effective_order=True
        )
        return float(bleu.score) / 100

    def _words(self, text: str) -> list[str]:
        # Within a line, 13a looks at no more than a spaced chunk, and it caches each.
        chunks = text.split() if self._tokenize == "13a" and "\n" not in text else [text]
        return " ".join(map(self._bleu.tokenizer, chunks)).split()


def _ggleu(words: list[str], references: list[list[str]]) -> float:
    return max(
        sum(_matches(words, [reference])) / max(sum(_totals(words)), sum(_totals(reference)), 1)
        for reference in references
    )


def _totals(words: list[str]) -> list[int]:
    return [max(len(words) - shorter, 0) for shorter in range(MAX_ORDER)]


def _matches(words: list[str], references: list[list[str]]) -> list[int]:
    """Count for each order the n-grams that a reference has too, at most as often as it does."""
    shifted, shifted_references = _shifts(words), list(map(_shifts, references))
    matches = []
    for order in range(1, MAX_ORDER + 1):
        ngrams = list(zip(*shifted[:order], strict=False))
        wanted = [zip(*shifts[:order], strict=False) for shifts in shifted_references]
        distinct = set(ngrams)
        if len(distinct) < len(ngrams):
            matches.append((Counter(ngrams) & reduce(or_, map(Counter, wanted))).total())
        else:
            matches.append(len(distinct.intersection(chain(*wanted))))
    return matches


def _shifts(words: list[str]) -> list[list[str]]:
    """Zipping the first n of these gives the n-grams."""
    return [words[start:] for start in range(MAX_ORDER)]


@dataclass(frozen=True)
class Rater:
    """Rates by a metric as people do: with an error, and on a scale of a few steps."""

    metric: SentenceMetric
    stars: int | None = None
    noise: float = 0.0
    seed: int = 0

    @property
    def signature(self) -> str:
        details = {"noise": self.noise, "stars": self.stars}
        return self.metric.signature + "".join(f"|{k}:{v:g}" for k, v in details.items() if v)

    def __call__(self, output: str, reference: Reference) -> float:
        rating = self.metric(output, reference)
        if self.noise:
            # Seeded by the texts, so that no shard, worker or resumed run changes a rating.
            error = Random(f"{self.seed}\n{output}\n{reference}").gauss(0, self.noise)
            rating = min(max(rating + error, 0.0), 1.0)
        return round(rating * (self.stars - 1)) / (self.stars - 1) if self.stars else rating


@dataclass(frozen=True)
class Simulation:
    """How ratings are to be simulated, if there are references to simulate them from."""

    reference: Location | Sequence[Location] | None = None
    metric: str = "bleu"
    tokenize: str | None = None
    stars: int | None = None
    noise: float = 0.0
    seed: int = 0

    def rater(self) -> Rater | None:
        """Return what rates an output against its reference, or None without references."""
        if self.reference is not None:
            files = self.reference if isinstance(self.reference, tuple) else (self.reference,)
            tokenize = tokenizer_for(self.tokenize, iter_lines(cast(Location, files[0])))
            metric = SentenceMetric(self.metric, tokenize, len(files))
            return Rater(metric, self.stars, self.noise, self.seed)
        if self.stars or self.noise:
            raise CflError("--stars and --noise shape simulated ratings. Give --reference FILE.")
        return None


class SimulatedFeedback:
    """A reward that compares each output with the reference on its input's line."""

    def __init__(
        self, metric: SentenceMetric | Rater, references: Sequence[Reference], first_line: int = 0
    ):
        self._metric = metric
        self._references = dict(enumerate(references, first_line))

    def __call__(self, inputs: Sequence[Input], outputs: Sequence[str]) -> NDArray[np.float64]:
        pairs = zip(inputs, outputs, strict=True)
        return np.array([self._metric(output, self._reference(item)) for item, output in pairs])

    def _reference(self, item: Input) -> Reference:
        assert item.line is not None
        return self._references[item.line]
