"""The one judge: a target, the incumbent, a study and rows in; a verdict with its reason out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from cfl.estimators.intervals import Interval
from cfl.evaluation.splits.seen_rows import SeenRows
from cfl.evaluation.study.adjustment import adjust_arms, adjust_engines
from cfl.evaluation.study.filters import RowFilter
from cfl.evaluation.study.study import Study
from cfl.evaluation.verdicts.ab_test import assess_ab_test
from cfl.evaluation.verdicts.assessment import (
    CANNOT_TELL,
    Assessment,
    SystemSums,
    VerdictCriteria,
    assess,
    assess_deterministic,
    no_estimate,
    without_verdict,
)
from cfl.evaluation.verdicts.incumbent import Incumbent
from cfl.evaluation.verdicts.no_verdict import reason_for_no_verdict
from cfl.evaluation.weighting.arm_targets import Arm, propensities_are_of_arms
from cfl.evaluation.weighting.judged_rows import JudgedRows
from cfl.evaluation.weighting.shard_sums import RowChoice, Sums
from cfl.evaluation.weighting.targets import Target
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
TargetOnRows = tuple[Target, Sequence[RowFilter]]
"""A target, and the rows that judge it."""


@dataclass(frozen=True)
class EngineGain:
    """A target's gain over the engine that the log ranks first."""

    engine: str
    difference: Interval | None
    verdict: str
    is_same: bool = False
    """Whether the target calls that engine alone."""


@dataclass(frozen=True)
class Judgement:
    """The assessment of all the rows, and of each group of them."""

    whole: Assessment
    groups: dict[str, Assessment] = field(default_factory=dict)
    left_out: int = 0
    """Rated rows that trained the target or the incumbent."""
    best_engine: EngineGain | None = None
    compared_within: Sequence[str] = ()
    """What the comparison was adjusted for."""

    def for_target_calling(self, engines: Sequence[str]) -> "Judgement":
        """Allow for a target that calls these engines: the best one gains nothing over itself."""
        if self.best_engine is None or list(engines) != [self.best_engine.engine]:
            return self
        same = EngineGain(self.best_engine.engine, Interval(0.0, 0.0, 0.0), CANNOT_TELL, True)
        return replace(self, best_engine=same)


@dataclass(frozen=True)
class JudgeOptions:
    by: str | None = None
    """The column each of whose values gets a verdict of its own."""
    workers: Workers = field(default_factory=Workers)
    robust: bool = True


@dataclass(frozen=True)
class Judge:
    """Gives the verdicts of `learn`, `evaluate` and `report`, on one study's rows."""

    study: Study
    rows: JudgedRows
    robust: bool = True
    attempts: float = 1
    """How many verdicts share the error rate."""

    @classmethod
    def for_study(
        cls,
        study: Study,
        model: RewardModel | None = None,
        seen: SeenRows | None = None,
        options: JudgeOptions | None = None,
    ) -> "Judge":
        """Return a judge of all the study's rows but the `seen` ones."""
        options = options or JudgeOptions()
        choice = RowChoice(study.units, study.rows_are_independent, seen or SeenRows(), options.by)
        return cls(study, JudgedRows(study.logs, model, choice, options.workers), options.robust)

    def for_engines(self) -> "Judge":
        """Return the judge for targets that only choose among the log's engines."""
        adjustment = adjust_engines(self.study) if self.rows.model is None else None
        evidence = replace(self.rows, logs=self.study.logs_of_engines, adjustment=adjustment)
        return replace(self, rows=evidence)

    @property
    def criteria(self) -> VerdictCriteria:
        adjustment = self.rows.adjustment
        return VerdictCriteria(
            level=self.study.level.shared_by(self.attempts),
            robust=self.robust,
            scale=self.rows.logs.scale,
            clusters=self.rows.choice.clusters,
            inflation=adjustment.inflation if adjustment else 1.0,
        )

    def off_policy(
        self,
        folds: Iterable[TargetOnRows],
        incumbent: Incumbent,
        best_engine: Incumbent | None = None,
    ) -> Judgement:
        """Judge a target against the incumbent and, if one is given, against the best engine.

        Each fold's target is weighed on that fold's rows, and the sums of all folds are added.
        """
        rivals = [incumbent, best_engine] if best_engine else [incumbent]
        target_sums, rival_sums = [Sums() for _ in rivals], [Sums() for _ in rivals]
        unrated_share = 1.0
        for target, filters in folds:
            evidence = self.rows.only([*filters, *self.study.as_today(target.engines)])
            unrated_share = evidence.unrated_share(target)
            for index, rival in enumerate(rivals):
                common = evidence.only(rival.filters)
                # Where both rivals are judged on the same rows, the target is weighed only once.
                if index == 0 or rival.filters != incumbent.filters:
                    sums = common.sums(target, unrated_share)
                target_sums[index] += sums
                if rival.target is not None and evidence.logs.are_stochastic:
                    rival_sums[index] += common.sums(rival.target, unrated_share)
        judgement = self._against(target_sums[0], rival_sums[0], unrated_share)
        if best_engine is None or best_engine.engine is None:
            return judgement
        over_engine = self._against(target_sums[1], rival_sums[1], unrated_share).whole
        gain = EngineGain(best_engine.engine, over_engine.difference, over_engine.verdict)
        return replace(judgement, best_engine=gain)

    def _against(self, target: Sums, rival: Sums, unrated_share: float) -> Judgement:
        has_model = self.rows.model is not None
        if not target.rated:
            reason = ALL_SEEN if target.left_out else NO_COMMON_ROWS
            return Judgement(no_estimate(reason), left_out=target.left_out)

        def assess_group(name: str | None, criteria: VerdictCriteria) -> Assessment:
            if not self.rows.logs.are_stochastic:
                return assess_deterministic(target.rated[name], has_model, criteria)
            baseline = sums_of_group(rival, name) if rival.rated else None
            return assess(sums_of_group(target, name), has_model, criteria, baseline, unrated_share)

        return self._judgement(target, assess_group, self.criteria)

    def ab_test(self, tested: JudgedRows, control: JudgedRows, is_randomised: bool) -> Judgement:
        """Judge the mean rating of one set of rows against another's, like with like.

        `is_randomised` says that cfl itself split the traffic between them.
        """
        arms = [(rows.logs, rows.choice.filters) for rows in (tested, control)]
        adjustment = adjust_arms(self.study, arms, is_randomised)
        by_propensity = not is_randomised and propensities_are_of_arms(tested.logs, control.logs)
        tested_sums = tested.sums(Arm(adjustment, 0, 1, by_propensity))
        control_sums = control.sums(Arm(adjustment, 1, 0, by_propensity))
        if not (tested_sums.rated and control_sums.rated):
            return Judgement(no_estimate("One of the two models has no rated rows yet."))

        def assess_group(name: str | None, criteria: VerdictCriteria) -> Assessment:
            if name not in control_sums.rated:
                return no_estimate("The other arm has no rated row in this group.")
            both = sums_of_group(tested_sums, name), sums_of_group(control_sums, name)
            return assess_ab_test(*both, criteria, adjustment.most_uneven, adjustment.head_start)

        criteria = replace(self.criteria, inflation=adjustment.inflation)
        judgement = self._judgement(tested_sums, assess_group, criteria)
        if not is_randomised:
            judgement.whole.notes.insert(0, AT_RANDOM)
        within = [*adjustment.names, "propensity"] if by_propensity else adjustment.names
        return replace(judgement, compared_within=within)

    def unless_barred(self, assessment: Assessment) -> Assessment:
        """Withdraw the verdict if the logs can give none, whatever their intervals say."""
        return without_verdict(assessment, reason_for_no_verdict(self.study.logs))

    def _judgement(
        self,
        sums: Sums,
        assess_group: Callable[[str | None, VerdictCriteria], Assessment],
        criteria: VerdictCriteria,
    ) -> Judgement:
        names = sorted(name for name in sums.rated if name is not None)
        stricter = replace(criteria, level=criteria.level.shared_by(len(names)), pairs=len(names))
        whole = self.unless_barred(assess_group(None, criteria))
        return Judgement(
            replace(whole, notes=whole.notes + self._notes(len(names))),
            {name: self.unless_barred(assess_group(name, stricter)) for name in names},
            sums.left_out,
        )

    def _notes(self, groups: int) -> list[str]:
        logs, notes = self.rows.logs, []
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


def sums_of_group(sums: Sums, name: str | None) -> SystemSums:
    """Pick one group's sums, or for None those of all rows."""
    return SystemSums(sums.rated[name], sums.requests.get(name))
