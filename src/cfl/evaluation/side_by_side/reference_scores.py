"""Scoring outputs against references. `compare`, experiments and the demo all score here."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cfl.records import Reference
from cfl.rewards.corpus_metrics import CorpusMetric
from cfl.rewards.references import tokenizer_for

TRIALS = 10_000


@dataclass(frozen=True)
class Score:
    value: float
    gain: float | None
    p_value: float | None
    """Both are against the first policy, and None for that one."""


@dataclass(frozen=True)
class System:
    policy: str
    bleu: Score
    chrf: Score
    outputs: list[str] = field(repr=False, metadata={"json": False})


@dataclass(frozen=True)
class Comparison:
    sentences: int
    systems: list[System]
    signatures: dict[str, str]
    trials: int


class CorpusScorer:
    """One corpus metric on one test set, against the outputs of a first system."""

    def __init__(
        self, metric: CorpusMetric, references: Sequence[Reference], first: Sequence[str]
    ) -> None:
        self.metric, self.references = metric, references
        self._first = metric.statistics(first, references)
        self.first = Score(metric.score(self._first), None, None)

    def __call__(self, outputs: Sequence[str], trials: int = TRIALS, seed: int = 0) -> Score:
        """Score a system, and test it against the first by approximate randomisation."""
        statistics = self.metric.statistics(outputs, self.references)
        value = self.metric.score(statistics)
        p_value = self.metric.p_value(self._first, statistics, trials, seed)
        return Score(value, value - self.first.value, p_value)

    def interval(self, runs: Sequence[Sequence[str]]) -> tuple[float, float]:
        """Return the interval of the mean gain, from the outputs of several runs of a learner."""
        statistics = [self.metric.statistics(outputs, self.references) for outputs in runs]
        return self.metric.gain_interval(self._first, statistics)


def compare_outputs(
    names: Sequence[str],
    outputs: Sequence[list[str]],
    references: Sequence[Reference],
    tokenize: str | None = None,
    trials: int = TRIALS,
    seed: int = 0,
) -> Comparison:
    """Score each system's outputs by corpus BLEU and chrF, and test them against the first's."""
    tokenize = tokenizer_for(tokenize, references)
    bleu = CorpusScorer(CorpusMetric("bleu", tokenize), references, outputs[0])
    chrf = CorpusScorer(CorpusMetric("chrf", tokenize), references, outputs[0])
    systems = [System(names[0], bleu.first, chrf.first, outputs[0])]
    for name, lines in zip(names[1:], outputs[1:], strict=True):
        systems.append(System(name, bleu(lines, trials, seed), chrf(lines, trials, seed), lines))
    signatures = {"bleu": bleu.metric.signature, "chrf": chrf.metric.signature}
    return Comparison(len(references), systems, signatures, trials)
