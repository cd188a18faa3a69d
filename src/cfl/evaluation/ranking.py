"""Ranking a log's engines by comparison with the best (Gupta 1965; Hsu 1984)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cfl.errors import CflError
from cfl.estimators.intervals import Estimate, Interval, weighted_mean
from cfl.estimators.moments import WEIGHT, WEIGHTED_PREDICTION, WEIGHTED_REWARD
from cfl.estimators.table import ESTIMATORS
from cfl.evaluation.arms import Arm
from cfl.evaluation.doubts import MIN_EFFECTIVE_ROWS, NOT_RANDOM
from cfl.evaluation.filters import RowFilter, ShownBy
from cfl.evaluation.incumbent import Incumbent, single_engine
from cfl.evaluation.judge import Judge, Judgement, side_of
from cfl.evaluation.rules import EngineMix
from cfl.evaluation.sums import Sums
from cfl.evaluation.verdict import (
    BETTER,
    CANNOT_TELL,
    WORSE,
    Assessment,
    Side,
    VerdictCriteria,
    assess,
    assess_ab_test,
    no_estimate,
)

OPPOSITE = {BETTER: WORSE, WORSE: BETTER, CANNOT_TELL: CANNOT_TELL}


@dataclass(frozen=True)
class EngineRank:
    system: str
    share: float
    """Of the requests that were shown its output."""
    value: Interval
    difference: Interval | None
    """From the leader, or from the baseline if one was given."""
    verdict: str
    """Against that engine, or for that engine against all the others."""


@dataclass(frozen=True)
class Ranking:
    standings: list[EngineRank]
    """Best first."""
    judgement: Judgement
    names: tuple[str, str]
    """The two engines that the judgement is about."""


class Engines:
    """The sums of each engine, alone or where another could have been shown too."""

    def __init__(self, judge: Judge) -> None:
        self.judge = replace(judge, evidence=replace(judge.evidence, model=None)).of_engines()
        self.study, self.evidence = judge.study, self.judge.evidence
        assert self.study.availability is not None
        assert self.evidence.adjustment is not None
        self.availability, self.adjustment = self.study.availability, self.evidence.adjustment
        self.are_randomised = self.evidence.logs.are_stochastic
        self._known: list[tuple[str, Sequence[RowFilter], Side | None]] = []
        sides = {
            name: self._side(name, None)
            for name, share in self.availability.shares.items()
            if share
        }
        self.sides = {name: side for name, side in sides.items() if side}

    def in_order(self) -> list[str]:
        """Best first. An engine with too few ratings for any verdict cannot lead."""
        sizes = {name: side.rated.effective_sample_size for name, side in self.sides.items()}

        def standing(name: str) -> tuple[bool, float]:
            """Its lead over the most rated engine, on the requests that both could have had."""
            usual = max(sizes, key=sizes.__getitem__)
            ours, theirs = self.sides[name], self.sides[usual]
            if self.are_randomised:
                paired, other = self._side(name, usual), self._side(usual, name)
                if paired and other:
                    ours, theirs = paired, other
            return sizes[name] >= MIN_EFFECTIVE_ROWS, _above_ease(ours) - _above_ease(theirs)

        return sorted(self.sides, key=standing, reverse=True)

    def value(self, name: str) -> Estimate:
        moments = self.sides[name].rated
        return (
            Estimate.of(ESTIMATORS["dr"], moments)
            if self.are_randomised
            else weighted_mean(moments)
        )

    def duel(self, name: str, rival: str, standard: VerdictCriteria) -> Assessment:
        ours, theirs = self._side(name, rival), self._side(rival, name)
        if ours is None or theirs is None:
            return no_estimate(f"{name} and {rival} have no ratings from a time when both ran.")
        if self.are_randomised:
            return self.judge.unless_barred(assess(ours, False, standard, theirs))
        found = assess_ab_test(ours, theirs, standard, self.adjustment.most_uneven)
        found = replace(found, verdict=CANNOT_TELL, reason=NOT_RANDOM, ratings_needed=None)
        return self.judge.unless_barred(found)

    def _side(self, name: str, rival: str | None) -> Side | None:
        engines = self.evidence.logs.systems
        if not self.are_randomised:
            arm = Arm(self.adjustment, engines.index(name), engines.index(rival) if rival else None)
            sums = self.evidence.only([ShownBy(name)]).sums(arm)
            return _if_rated(sums)
        filters = self.study.where_offered(sorted({name, rival or name}))
        for known_name, known_filters, side in self._known:
            if (known_name, known_filters) == (name, filters):
                return side
        sums = self.evidence.only(filters).sums(
            EngineMix(self.study.logs.has_candidates, {name: 1})
        )
        self._known.append((name, filters, _if_rated(sums)))
        return self._known[-1][2]


def best_single_engine(judge: Judge) -> Incumbent | None:
    """Among those that can still be called, where the log can judge them."""
    study = judge.study
    if study.availability is None or not study.logs_of_engines.are_stochastic:
        return None
    # The leader is picked in hindsight from all the rows, which can only flatter it.
    ranked = Engines(Judge.of(study, workers=judge.evidence.workers)).in_order()
    present = [name for name in ranked if name not in study.availability.gone]
    return single_engine(study, present[0]) if present else None


def rank_engines(judge: Judge, baseline: str | None = None) -> Ranking:
    """Each engine against the leader or, if one is named, against the `baseline`."""
    engines = Engines(judge) if judge.study.availability else None
    order = engines.in_order() if engines else []
    if engines is None or len(order) < 2:
        raise CflError("The log has ratings of only one engine, so there is nothing to rank.")
    if baseline and baseline not in order:
        raise CflError(f"{baseline} has no ratings, so nothing can be compared with it.")
    reference = baseline or order[0]
    others = [name for name in order if name != reference]
    standard = replace(engines.judge.standard, pairs=math.comb(len(order), 2))
    if baseline:
        duels = _duels(engines, reference, others, standard, len(others))
    else:
        duels = _with_the_best(engines, reference, others, standard)
    standings = []
    for name in order:
        value, share = standard.value(engines.value(name)), engines.availability.shares[name]
        if name == reference:
            verdicts = {duel.verdict for duel in duels.values()}
            verdict = verdicts.pop() if len(verdicts) == 1 else CANNOT_TELL
            standings.append(EngineRank(name, share, value, None, verdict))
        else:
            gap = _negated(duels[name].difference)
            standings.append(EngineRank(name, share, value, gap, OPPOSITE[duels[name].verdict]))
    if baseline:
        names = others[0], baseline
        found = _duels(engines, others[0], [baseline], standard, len(others))[baseline]
    else:
        rival = next((name for name in others if duels[name].verdict != BETTER), others[0])
        names, found = (reference, rival), duels[rival]
    notes = [f"{reference} and {name}: {note}" for name in others for note in _alarms(duels[name])]
    unrated = [name for name in engines.availability.shares if name not in order]
    notes += [f"{name} has no ratings, and is not ranked." for name in unrated]
    within = () if engines.are_randomised else engines.adjustment.names
    return Ranking(standings, Judgement(replace(found, notes=notes), compared_within=within), names)


def _duels(
    engines: Engines,
    reference: str,
    others: Sequence[str],
    standard: VerdictCriteria,
    claims: float,
) -> dict[str, Assessment]:
    strict = replace(standard, level=standard.level.shared_by(claims))
    return {name: engines.duel(reference, name, strict) for name in others}


def _with_the_best(
    engines: Engines, leader: str, others: Sequence[str], standard: VerdictCriteria
) -> dict[str, Assessment]:
    """To rule out the best engine, one of the others must beat it: a one-sided test for each.

    Of equal engines that would too often rule out some. So one gap must first be clear even among
    all the pairs.
    """
    among_all_pairs = _duels(engines, leader, others, standard, standard.pairs)
    if len(others) == 1 or all(duel.verdict != BETTER for duel in among_all_pairs.values()):
        return among_all_pairs
    return _duels(engines, leader, others, standard, len(others) / 2)


def _if_rated(sums: Sums) -> Side | None:
    return side_of(sums) if sums.rated and sums.rated[None].sums[WEIGHT] else None


def _above_ease(side: Side) -> float:
    sums = side.rated.sums
    return ((sums[WEIGHTED_REWARD] - sums[WEIGHTED_PREDICTION]) / sums[WEIGHT]).item()


def _alarms(duel: Assessment) -> list[str]:
    return [note for note in duel.notes if note.startswith("The rates of rating")]


def _negated(gap: Interval | None) -> Interval | None:
    return gap and Interval(-gap.value, -gap.high, -gap.low)
