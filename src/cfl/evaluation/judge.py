"""The one judge: a target, the incumbent, a study and rows in; a verdict with its reason out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cfl.estimators.intervals import Interval
from cfl.evaluation.adjustment import adjust_arms, adjust_engines
from cfl.evaluation.arms import Arm, propensities_are_of_arms
from cfl.evaluation.doubts import reason_for_no_verdict
from cfl.evaluation.filters import RowFilter
from cfl.evaluation.incumbent import Incumbent
from cfl.evaluation.seen_rows import SeenRows
from cfl.evaluation.study.study import Study
from cfl.evaluation.sums import JudgedRows, RowChoice, Sums
from cfl.evaluation.targets import Target
from cfl.evaluation.verdict import (
    CANNOT_TELL,
    Assessment,
    Side,
    VerdictCriteria,
    assess,
    assess_ab_test,
    assess_deterministic,
    no_estimate,
)
from cfl.rewards.base import RewardModel
from cfl.runtime.workers import Workers

AT_RANDOM = "An A/B test holds only if requests were split between the two logs at random."
ALL_SEEN = (
    "Every rated row trained one of the two, so none can judge it. Evaluate it on a new log, or "
    "have its outputs rated with cfl review."
)
NO_COMMON_ROWS = (
    "No rated row is from a time at which both could have run. Evaluate it on a new log, or have "
    "its outputs rated with cfl review."
)
Fold = tuple[Target, Sequence[RowFilter]]
"""A target, and the rows that judge it."""


@dataclass(frozen=True)
class EngineGain:
    """Of a target over the engine that the log ranks first."""

    engine: str
    difference: Interval | None
    verdict: str
    is_same: bool = False
    """Whether the target calls that engine alone."""


@dataclass(frozen=True)
class Judgement:
    whole: Assessment
    groups: dict[str, Assessment] = field(default_factory=dict)
    left_out: int = 0
    best_engine: EngineGain | None = None
    compared_within: Sequence[str] = ()
    """What the comparison was adjusted for."""

    def calling(self, engines: Sequence[str]) -> "Judgement":
        """For a target that calls these. The best engine alone gains nothing over itself."""
        if self.best_engine is None or list(engines) != [self.best_engine.engine]:
            return self
        same = EngineGain(self.best_engine.engine, Interval(0.0, 0.0, 0.0), CANNOT_TELL, True)
        return replace(self, best_engine=same)


@dataclass(frozen=True)
class Judge:
    study: Study
    evidence: JudgedRows
    robust: bool = True
    attempts: float = 1
    """How many verdicts share the error rate."""

    @classmethod
    def of(
        cls,
        study: Study,
        model: RewardModel | None = None,
        seen: SeenRows | None = None,
        by: str | None = None,
        workers: Workers | None = None,
        robust: bool = True,
    ) -> "Judge":
        choice = RowChoice.of(study, by, seen)
        return cls(study, JudgedRows(study.logs, model, choice, workers or Workers()), robust)

    def of_engines(self) -> "Judge":
        """For targets that only choose among the log's engines."""
        logs, adjustment = self.study.logs_of_engines, self.evidence.adjustment
        if self.evidence.model is None and adjustment is None:
            adjustment = adjust_engines(self.study)
        return replace(self, evidence=replace(self.evidence, logs=logs, adjustment=adjustment))

    @property
    def standard(self) -> VerdictCriteria:
        evidence, level = self.evidence, self.study.level.shared_by(self.attempts)
        inflation = evidence.adjustment.inflation if evidence.adjustment else 1.0
        return VerdictCriteria(
            level, self.robust, evidence.logs.scale, evidence.choice.clusters, inflation
        )

    def off_policy(
        self, turns: Iterable[Fold], incumbent: Incumbent, best_engine: Incumbent | None = None
    ) -> Judgement:
        """Each turn's target is judged on its own rows, beside the others, and the sums add up."""
        rivals = [incumbent, *filter(None, [best_engine])]
        ours, theirs, share = [Sums() for _ in rivals], [Sums() for _ in rivals], 1.0
        for target, filters in turns:
            evidence = self.evidence.only([*filters, *self.study.as_today(target.engines)])
            share = evidence.unrated_share(target)
            for index, rival in enumerate(rivals):
                common = evidence.only(rival.filters)
                if index == 0 or rival.filters != incumbent.filters:
                    own = common.sums(target, share)
                ours[index] += own
                if rival.target is not None and evidence.logs.are_stochastic:
                    theirs[index] += common.sums(rival.target, share)
        judgement = self._against(ours[0], theirs[0], share)
        if best_engine is None or best_engine.engine is None:
            return judgement
        found = self._against(ours[1], theirs[1], share).whole
        gain = EngineGain(best_engine.engine, found.difference, found.verdict)
        return replace(judgement, best_engine=gain)

    def _against(self, ours: Sums, theirs: Sums, unrated_share: float) -> Judgement:
        has_direct = self.evidence.model is not None
        if not ours.rated:
            reason = ALL_SEEN if ours.left_out else NO_COMMON_ROWS
            return Judgement(no_estimate(reason), left_out=ours.left_out)

        def assessed(name: str | None, standard: VerdictCriteria) -> Assessment:
            if not self.evidence.logs.are_stochastic:
                return assess_deterministic(ours.rated[name], has_direct, standard)
            other = side_of(theirs, name) if theirs.rated else None
            return assess(side_of(ours, name), has_direct, standard, other, unrated_share)

        return self._judgement(ours, assessed, self.standard)

    def ab_test(self, tested: JudgedRows, control: JudgedRows, is_randomised: bool) -> Judgement:
        """The mean rating of one set of rows against another's, like with like."""
        arms = [(one.logs, one.choice.filters) for one in (tested, control)]
        adjustment = adjust_arms(self.study, arms, is_randomised)
        has_chances = not is_randomised and propensities_are_of_arms(tested.logs, control.logs)
        ours = tested.sums(Arm(adjustment, 0, 1, has_chances))
        theirs = control.sums(Arm(adjustment, 1, 0, has_chances))
        if not (ours.rated and theirs.rated):
            return Judgement(no_estimate("One of the two models has no rated rows yet."))

        def assessed(name: str | None, standard: VerdictCriteria) -> Assessment:
            if name not in theirs.rated:
                return no_estimate("The other arm has no rated row in this group.")
            sides = side_of(ours, name), side_of(theirs, name)
            return assess_ab_test(*sides, standard, adjustment.most_uneven, adjustment.head_start)

        standard = replace(self.standard, inflation=adjustment.inflation)
        found = self._judgement(ours, assessed, standard)
        if not is_randomised:
            found.whole.notes.insert(0, AT_RANDOM)
        return replace(found, compared_within=adjustment.names + ["propensity"] * has_chances)

    def unless_barred(self, found: Assessment) -> Assessment:
        """Some logs can give no verdict, whatever their intervals say."""
        if (reason := reason_for_no_verdict(self.study.logs)) is None:
            return found
        found = replace(found, differences={}, difference=None, ratings_needed=None)
        return replace(found, verdict=CANNOT_TELL, reason=reason)

    def _judgement(
        self,
        sums: Sums,
        assessed: Callable[[str | None, VerdictCriteria], Assessment],
        standard: VerdictCriteria,
    ) -> Judgement:
        names = sorted(name for name in sums.rated if name is not None)
        stricter = replace(standard, level=standard.level.shared_by(len(names)), pairs=len(names))
        whole = self.unless_barred(assessed(None, standard))
        return Judgement(
            replace(whole, notes=whole.notes + self._notes(len(names))),
            {name: self.unless_barred(assessed(name, stricter)) for name in names},
            sums.left_out,
        )

    def _notes(self, groups: int) -> list[str]:
        logs, notes = self.evidence.logs, []
        if logs.rated < logs.rows:
            notes.append(
                "Only some rows are rated. If one system's unhappy users are a little quieter, "
                "that looks just like a gain, and only cfl review can tell."
            )
        if any(log.manifest.support == "truncated" for log in logs):
            notes.append(
                "The log was sampled with truncation, so it lacks support for some outputs."
            )
        if groups > 1:
            notes.append(
                f"The intervals of the {groups} groups are widened, so that they hold together."
            )
        return notes


def side_of(sums: Sums, name: str | None = None) -> Side:
    return Side(sums.rated[name], sums.asked.get(name))
