"""Ranking a log's engines by comparison with the best (Gupta 1965; Hsu 1984)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cfl.errors import CflError
from cfl.estimators.formula import ESTIMATORS
from cfl.estimators.intervals import Estimate, Interval, weighted_mean
from cfl.estimators.moments import WEIGHT, WEIGHTED_PREDICTION, WEIGHTED_REWARD
from cfl.evaluation.study.adjustment import adjust_engines
from cfl.evaluation.study.costs import EngineCost, engine_costs
from cfl.evaluation.study.filters import RowFilter, ShownBy
from cfl.evaluation.verdicts.ab_test import assess_ab_test
from cfl.evaluation.verdicts.assessment import (
    BETTER,
    CANNOT_TELL,
    WORSE,
    Assessment,
    SystemSums,
    VerdictCriteria,
    assess,
    no_estimate,
)
from cfl.evaluation.verdicts.incumbent import Incumbent, single_engine
from cfl.evaluation.verdicts.judge import Judge, Judgement, JudgeOptions, sums_of_group
from cfl.evaluation.verdicts.no_verdict import MIN_EFFECTIVE_ROWS, NOT_RANDOM
from cfl.evaluation.verdicts.rating_rates import RATES_DIFFER
from cfl.evaluation.weighting.arm_targets import Arm
from cfl.evaluation.weighting.rule_targets import EngineBesideRival, EngineMix
from cfl.evaluation.weighting.shard_sums import Sums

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
    price: float | None = None
    seconds: float | None = None
    failures: float | None = None
    """These three are as in `EngineCost`."""


@dataclass(frozen=True)
class Ranking:
    ranks: list[EngineRank]
    """Best first."""
    judgement: Judgement
    target: str
    rival: str
    """The two engines that the judgement is about."""


class _EngineSums:
    """The sums of each engine, alone or where another could have been shown too."""

    def __init__(self, judge: Judge, shares: dict[str, float]) -> None:
        self.judge = judge.for_engines()
        self.adjustment = adjust_engines(judge.study)
        self.are_randomised = self.judge.rows.logs.are_stochastic
        self._cached: list[
            tuple[tuple[str, str | None, Sequence[RowFilter]], SystemSums | None]
        ] = []
        alone = {name: self._sums(name) for name, share in shares.items() if share}
        self._alone = {name: sums for name, sums in alone.items() if sums}

    def best_first(self) -> list[str]:
        """Order the rated engines. One with too few ratings for any verdict cannot lead."""
        sizes = {name: sums.rated.effective_sample_size for name, sums in self._alone.items()}

        def key(name: str) -> tuple[bool, float]:
            most_rated = max(sizes, key=sizes.__getitem__)
            return sizes[name] >= MIN_EFFECTIVE_ROWS, self._lead(name, most_rated)

        return sorted(self._alone, key=key, reverse=True)

    def _lead(self, name: str, rival: str) -> float:
        if self.are_randomised and name != rival:
            sums, rival_sums = self._sums(name, rival), self._sums(rival, name)
            if sums and rival_sums:
                return _above_ease(sums) - _above_ease(rival_sums)
        return _above_ease(self._alone[name]) - _above_ease(self._alone[rival])

    def value(self, name: str) -> Estimate:
        if self.are_randomised:
            return Estimate.from_moments(ESTIMATORS["dr"], self._alone[name].rated)
        return weighted_mean(self._alone[name].rated)

    def compare(
        self, name: str, rivals: Sequence[str], criteria: VerdictCriteria, claims: float
    ) -> dict[str, Assessment]:
        """Assess one engine against each rival, at an error rate that so many claims share."""
        criteria = replace(criteria, level=criteria.level.shared_by(claims))
        return {rival: self._assess(name, rival, criteria) for rival in rivals}

    def _assess(self, name: str, rival: str, criteria: VerdictCriteria) -> Assessment:
        sums, rival_sums = self._sums(name, rival), self._sums(rival, name)
        if sums is None or rival_sums is None:
            return no_estimate(f"{name} and {rival} have no ratings from a time when both ran.")
        if self.are_randomised:
            return self.judge.unless_barred(assess(sums, False, criteria, rival_sums))
        observed = assess_ab_test(sums, rival_sums, criteria, self.adjustment.most_uneven)
        unproved = replace(observed, verdict=CANNOT_TELL, reason=NOT_RANDOM, ratings_needed=None)
        return self.judge.unless_barred(unproved)

    def _sums(self, name: str, rival: str | None = None) -> SystemSums | None:
        study, evidence = self.judge.study, self.judge.rows
        if not self.are_randomised:
            engines = evidence.logs.systems
            arm = Arm(self.adjustment, engines.index(name), engines.index(rival) if rival else None)
            return _if_rated(evidence.only([ShownBy(name)]).sums(arm))
        filters = study.where_offered(sorted({name, rival or name}))
        # On a log whose shares never moved, an engine's sums serve for every rival.
        rival = rival if study.is_adaptive else None
        for key, sums in self._cached:
            if key == (name, rival, filters):
                return sums
        if rival:
            target = EngineBesideRival(study.alternatives, {name: 1}, rival)
            sums = _normalised(_if_rated(evidence.only(filters).sums(target)))
        else:
            sums = _if_rated(evidence.only(filters).sums(EngineMix(study.alternatives, {name: 1})))
        self._cached.append(((name, rival, filters), sums))
        return sums


def _normalised(sums: SystemSums | None) -> SystemSums | None:
    if sums is None:
        return None
    requests = sums.requests and sums.requests.with_mean_weight_of_one()
    return SystemSums(sums.rated.with_mean_weight_of_one(), requests)


def best_single_engine(judge: Judge) -> Incumbent | None:
    """Return the leading engine of those that can still be called, if the log can judge them."""
    study, availability = judge.study, judge.study.availability
    if availability is None or not study.logs_of_engines.are_stochastic:
        return None
    # The leader is picked in hindsight from all the rows, which can only flatter it.
    on_all_rows = Judge.for_study(study, options=JudgeOptions(workers=judge.rows.workers))
    order = _EngineSums(on_all_rows, availability.shares).best_first()
    present = [name for name in order if name in study.present_engines]
    return single_engine(study, present[0]) if present else None


def rank_engines(judge: Judge, baseline: str | None) -> Ranking:
    """Compare each engine with the leader or with the `baseline`, by a judge without a model."""
    shares = judge.study.availability.shares if judge.study.availability else {}
    engines = _EngineSums(judge, shares) if shares else None
    order = engines.best_first() if engines else []
    if engines is None or len(order) < 2:
        raise CflError("The log has ratings of only one engine, so there is nothing to rank.")
    if baseline and baseline not in order:
        raise CflError(f"{baseline} has no ratings, so nothing can be compared with it.")
    reference = baseline or order[0]
    others = [name for name in order if name != reference]
    criteria = replace(engines.judge.criteria, pairs=math.comb(len(order), 2))

    # `comparisons` has the reference's gain over each other engine.
    if baseline:
        comparisons = engines.compare(baseline, others, criteria, len(others))
        target, rival = others[0], baseline
        headline = engines.compare(target, [rival], criteria, len(others))[rival]
    else:
        comparisons = _compare_with_best(engines, reference, others, criteria)
        unbeaten = [name for name in others if comparisons[name].verdict != BETTER]
        target, rival = reference, (unbeaten or others)[0]
        headline = comparisons[rival]

    ranks, costs = [], engine_costs(judge.study)
    for name in order:
        value, cost = criteria.value(engines.value(name)), costs.get(name, EngineCost())
        gap, verdict = _gap_and_verdict(name, comparisons)
        ranks.append(EngineRank(name, shares[name], value, gap, verdict, **vars(cost)))
    notes = [
        f"{reference} and {name}: {note}"
        for name in others
        for note in comparisons[name].notes
        if note.startswith(RATES_DIFFER)
    ]
    notes += [f"{name} has no ratings, and is not ranked." for name in shares if name not in order]
    within = () if engines.are_randomised else engines.adjustment.names
    judgement = Judgement(replace(headline, notes=notes), compared_within=within)
    return Ranking(ranks, judgement, target, rival)


def cheapest_engine(
    ranks: Sequence[EngineRank], present: Sequence[str], margin: float
) -> str | None:
    """Name the cheapest of the present engines whose gap is not shown to exceed the margin."""
    prices = {
        rank.system: rank.price
        for rank in ranks
        if rank.system in present and rank.price is not None
        if not (rank.verdict == WORSE and rank.difference and rank.difference.high < -margin)
    }
    return min(prices, key=prices.__getitem__, default=None)


def _compare_with_best(
    engines: _EngineSums, leader: str, others: Sequence[str], criteria: VerdictCriteria
) -> dict[str, Assessment]:
    """To rule out the best engine, one of the others must beat it: a one-sided test for each.

    Of equal engines that would too often rule out some. So one gap must first be clear even among
    all the pairs.
    """
    among_all_pairs = engines.compare(leader, others, criteria, criteria.pairs)
    if len(others) == 1 or all(pair.verdict != BETTER for pair in among_all_pairs.values()):
        return among_all_pairs
    return engines.compare(leader, others, criteria, len(others) / 2)


def _gap_and_verdict(name: str, comparisons: dict[str, Assessment]) -> tuple[Interval | None, str]:
    """The reference has no gap, and a verdict only if that is the same against all the others."""
    if name not in comparisons:
        verdicts = {comparison.verdict for comparison in comparisons.values()}
        return None, verdicts.pop() if len(verdicts) == 1 else CANNOT_TELL
    lead = comparisons[name].difference
    gap = Interval(-lead.value, -lead.high, -lead.low) if lead else None
    return gap, OPPOSITE[comparisons[name].verdict]


def _if_rated(sums: Sums) -> SystemSums | None:
    return sums_of_group(sums, None) if sums.rated and sums.rated[None].sums[WEIGHT] else None


def _above_ease(engine: SystemSums) -> float:
    """Its mean rating, less what such requests get from any engine."""
    sums = engine.rated.sums
    return ((sums[WEIGHTED_REWARD] - sums[WEIGHTED_PREDICTION]) / sums[WEIGHT]).item()
