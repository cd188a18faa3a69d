"""Learning a choice among engines, or a router, by regression."""

from collections.abc import Iterator
from typing import cast

from cfl.errors import CflError, warn
from cfl.evaluation.dependence import ERROR_RATE
from cfl.evaluation.doubts import reason_for_no_verdict
from cfl.evaluation.judge import Fold
from cfl.evaluation.prequential_order import OrderRange
from cfl.evaluation.seen_rows import rows_of
from cfl.evaluation.signals import rating_counts
from cfl.evaluation.targets import PolicyTarget
from cfl.features.choice_space import ChoiceSpace
from cfl.learners.acceptance import FitEvidence
from cfl.learners.engines.choice import EngineChoice
from cfl.learners.engines.contrasts import Contrasts
from cfl.learners.engines.graded import Graded
from cfl.learners.engines.prequential import STARTS, fit_in_turn
from cfl.learners.engines.regression import Prior
from cfl.learners.engines.wording import preferences
from cfl.learners.outcome import REGRESSION, FitSummary
from cfl.learners.sequence import FitDetails, Trial
from cfl.policies.policy import Policy
from cfl.rewards.base import RewardModel

MAX_ROWS = 100_000
# A model from less of the feedback than this says little of the one from all of it.
LEAST_SHARE = 0.15


class EngineLearner:
    def __init__(
        self, choice: EngineChoice, model: RewardModel | None, start: Policy | None
    ) -> None:
        """`start` is a model that was learned before. `model` only takes noise out of ratings."""
        self.choice, self.model, self.start = choice, model, start
        self.study, self.logs = choice.read.study, choice.read.study.logs
        self._is_accepted = False

    def gather(self) -> tuple[list[Contrasts], list[Graded]]:
        """A choice among outputs has its lists graded. A router takes the ratings implied."""
        read, space, logs = self.choice.read, self.choice.space, self.logs
        if logs.rated > MAX_ROWS:
            warn(f"The choice is fitted on about {MAX_ROWS:,} of {logs.rated:,} rated rows.")
        kinds, graded = [logs], []
        if logs.has_candidates:
            screened_feedback = (screened.on(logs.logs) for screened in logs.screened_feedback)
            graded = [
                Graded.of(one, space, read.turns, STARTS, read.seed) for one in screened_feedback
            ]
        else:
            kinds += [
                logs.rated_by(one)
                for one in logs.screened_feedback
                if one.kind is not logs.stand_in
            ]
        usable = [one for one in kinds if one.rated and not one.hold_only_faults]
        if not (usable or graded):
            raise CflError(f"{logs.newest} cannot teach a router. {reason_for_no_verdict(logs)}")
        return [Contrasts.of(read(one, MAX_ROWS), space, self.model) for one in usable], graded

    def fit(self) -> FitEvidence:
        self._fits = fit_in_turn(*self.gather(), Prior.of(self.choice.space))
        self.choice.adopt(self._fits.final)
        incumbent, p_value = self.choice.incumbent, self._fits.p_value
        self._is_incumbent = self.choice.policy.engines == [incumbent.engine]
        flaw = f"No choice among the engines beats {incumbent.name}" if self._is_incumbent else None
        return FitEvidence(p_value < ERROR_RATE, p_value, None, incumbent.name, flaw=flaw)

    def trials(self) -> Iterator[Trial]:
        if not self._is_incumbent:
            yield Trial(self._turns())

    def _turns(self) -> Iterator[Fold]:
        for step in self._fits.steps:
            if step.share >= LEAST_SHARE:
                self.choice.adopt(step.effects)
                rows = OrderRange(self.choice.read.turns, step.start, step.end)
                yield PolicyTarget(self.choice.policy), [rows]

    def accept(self) -> Policy:
        self._is_accepted = True
        self.choice.adopt(self._fits.final)
        self.choice.policy.trained_on = rows_of(self.logs)
        return self.choice.policy

    def keep(self, is_worse: bool) -> Policy | None:
        if self.start is not None:
            return self.start
        if not (is_worse or self._is_incumbent or self.choice.incumbent.is_first_candidate):
            return None
        return self.choice.restarted()

    def notes(self) -> FitDetails:
        logs, space = self.logs, cast(ChoiceSpace, self.choice.ranker.space)
        is_observed = not self.study.logs_of_engines.are_stochastic
        account = FitSummary(
            fit=REGRESSION,
            estimator="engines" if logs.has_candidates else "router",
            step=int(self._is_accepted),
            preferences=preferences(space, self._fits.final) if self._is_accepted else [],
            feedback=[
                *rating_counts(logs, True),
                *(screened.counts for screened in logs.screened_feedback),
            ],
        )
        return FitDetails(account, compared_within=self.choice.read.adjustment.names * is_observed)
