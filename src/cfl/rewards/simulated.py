"""Feedback simulated from references. No learner imports this module."""

from collections import Counter
from collections.abc import Callable, Sequence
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
from cfl.rewards.references import comparable, new_bleu, tokenizer_for
from cfl.storage.text_files import iter_lines
from cfl.texts import canonical

MAX_ORDER, SMOOTHING = 4, "add-k"


class SentenceMetric:
    """Scores one output against its reference, in [0, 1]."""

    def __init__(self, name: str, tokenize: str = "13a", references: int = 1) -> None:
        self._settings = name, tokenize, references
        self._bleu = new_bleu(tokenize, smooth_method=SMOOTHING, effective_order=True)
        metric = CHRF() if name == "chrf" else self._bleu
        # sacrebleu knows its signature only once it has seen a reference.
        metric.sentence_score("a", ["a"] * references)
        self.signature = f"{name}|{metric.get_signature()}"
        self._score: Callable[[str, list[str]], float] = self._sentence_bleu
        if name == "ggleu":
            self.signature = f"ggleu|order:{MAX_ORDER}|tok:{tokenize}"
            self._score = lambda output, truths: max(self._ggleu(output, one) for one in truths)
        elif name == "chrf":
            self._score = lambda output, truths: metric.sentence_score(output, truths).score / 100

    def __reduce__(self) -> tuple[type, tuple[str, str, int]]:
        return SentenceMetric, self._settings

    def __call__(self, output: str, reference: Reference) -> float:
        output, truths = canonical(output), comparable(reference)
        if output.split() in map(str.split, truths):
            return 1.0
        # Rounding keeps a perfect match under the tokeniser at exactly 1.
        return round(self._score(output, truths), 12)

    def _sentence_bleu(self, output: str, truths: list[str]) -> float:
        """As sacrebleu's `sentence_score`, whose counting would take most of a log's time."""
        ours, theirs = self._words(output), list(map(self._words, truths))
        closest = min((abs(len(one) - len(ours)), len(one)) for one in theirs)[1]
        counts = _matches(ours, theirs), _totals(ours), len(ours), closest
        return float(self._bleu.compute_bleu(*counts, SMOOTHING, effective_order=True).score) / 100

    def _ggleu(self, output: str, reference: str) -> float:
        ours, theirs = self._words(output), self._words(reference)
        return sum(_matches(ours, [theirs])) / max(sum(_totals(ours)), sum(_totals(theirs)), 1)

    def _words(self, text: str) -> list[str]:
        # Within a line, 13a looks at no more than a spaced piece, and it remembers each.
        pieces = text.split() if self._settings[1] == "13a" and "\n" not in text else [text]
        return " ".join(map(self._bleu.tokenizer, pieces)).split()


def _totals(words: list[str]) -> list[int]:
    return [max(len(words) - shorter, 0) for shorter in range(MAX_ORDER)]


def _matches(words: list[str], truths: list[list[str]]) -> list[int]:
    """For each order, the n-grams that a truth has too, each at most as often as one has it."""
    ours, *theirs = ([one[start:] for start in range(MAX_ORDER)] for one in (words, *truths))
    matches = []
    for order in range(1, MAX_ORDER + 1):
        grams = list(zip(*ours[:order], strict=False))
        others = [zip(*one[:order], strict=False) for one in theirs]
        distinct = set(grams)
        if len(distinct) < len(grams):
            matches.append((Counter(grams) & reduce(or_, map(Counter, others))).total())
        else:
            matches.append(len(distinct.intersection(chain(*others))))
    return matches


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
