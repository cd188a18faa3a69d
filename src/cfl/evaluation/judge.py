"""The one judge: a target, a baseline and rows in; a verdict with its reason out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cfl.errors import warn
from cfl.estimators.intervals import Level
from cfl.evaluation.sums import Evidence, Sums
from cfl.evaluation.targets import OnPolicy, Target
from cfl.evaluation.verdict import (
    Assessment,
    Side,
    Standard,
    assess,
    assess_ab_test,
    assess_deterministic,
    no_estimate,
)

AT_RANDOM = "An A/B test holds only if requests were split between the two logs at random."
ALL_SEEN = (
    "Every rated row trained the policy or the baseline, so none can judge it. Evaluate it on a "
    "new log, or have its outputs rated with cfl review."
)


@dataclass(frozen=True)
class Judgement:
    whole: Assessment
    groups: dict[str, Assessment] = field(default_factory=dict)
    left_out: int = 0


@dataclass(frozen=True)
class Judge:
    evidence: Evidence
    level: Level = field(default_factory=Level)
    robust: bool = True

    def off_policy(self, target: Target, baseline: Target | Sums | None = None) -> Judgement:
        """Against a baseline on the same rows, or else against the logged ratings.

        A baseline that is about to change, as in learning, is given by its sums.
        """
        evidence, has_direct = self.evidence, self.evidence.model is not None
        ours = evidence.sums(target)
        if ours.left_out:
            share = ours.left_out / (ours.left_out + (ours.rated[None].rows if ours.rated else 0))
            warn(
                f"The policy or the baseline was trained on about {share:.0%} of these rows"
                f"{', or on their sources' * evidence.choice.seen.are_copied}. They are left out."
            )
        if not ours.rated:
            return Judgement(no_estimate(ALL_SEEN), left_out=ours.left_out)
        if not evidence.logs.are_stochastic:
            return self._judgement(
                ours, lambda name, rule: assess_deterministic(ours.rated[name], has_direct, rule)
            )
        theirs = evidence.sums(baseline) if isinstance(baseline, Target) else baseline

        def assessed(name: str | None, standard: Standard) -> Assessment:
            other, share = _side(theirs, name) if theirs else None, evidence.unrated_share(target)
            return assess(_side(ours, name), has_direct, standard, other, share)

        return self._judgement(ours, assessed)

    def ab_test(self, control: Evidence) -> Judgement:
        """The mean reward of these rows against that of the other arm."""
        kind = control.logs.newest.manifest.reward
        for other in {log.manifest.reward for log in self.evidence.logs} - {kind}:
            warn(f"The logs' rewards differ in kind: {other} and {kind}.")
        ours, theirs = self.evidence.sums(OnPolicy()), control.sums(OnPolicy())
        if not (ours.rated and theirs.rated):
            return Judgement(no_estimate("One of the two models has no rated rows yet."))
        for name in ours.rated.keys() - theirs.rated:
            warn(f"The other arm has no rated row in the group {name!r}, which is left out.")
            del ours.rated[name]
        found = self._judgement(
            ours, lambda name, rule: assess_ab_test(_side(ours, name), _side(theirs, name), rule)
        )
        if control.choice.arm is None:
            found.whole.notes.insert(0, AT_RANDOM)
        return found

    def _judgement(
        self, sums: Sums, assessed: Callable[[str | None, Standard], Assessment]
    ) -> Judgement:
        names = sorted(name for name in sums.rated if name is not None)
        evidence = self.evidence
        standard = Standard(self.level, self.robust, evidence.logs.scale, evidence.choice.clusters)
        stricter = replace(standard, level=self.level.shared_by(len(names)))
        whole = assessed(None, standard)
        return Judgement(
            replace(whole, notes=whole.notes + self._notes(len(names))),
            {name: assessed(name, stricter) for name in names},
            sums.left_out,
        )

    def _notes(self, groups: int) -> list[str]:
        logs, notes = self.evidence.logs, []
        if logs.rated < logs.rows:
            notes.append(
                "Only some rows are rated. The verdict allows for a clear difference in how often "
                "each system is rated, but not for one in who rates it."
            )
        if any(log.manifest.support == "truncated" for log in logs):
            notes.append(
                "The log was sampled with truncation, so it lacks support for some outputs."
            )
        if any("|by-rater" in (log.manifest.reward or "") for log in logs):
            notes.append(
                "These rewards were standardised by rater, which erases a difference between "
                "systems that different raters saw. Import the ratings again, to keep them raw."
            )
        if groups > 1:
            notes.append(
                f"The intervals of the {groups} groups are widened, so that they hold together."
            )
        return notes


def _side(sums: Sums, name: str | None) -> Side:
    return Side(sums.rated[name], sums.asked.get(name))
