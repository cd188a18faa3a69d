"""Learning a choice among engines, or a router, by regression."""

from collections.abc import Iterator
from typing import cast

from cfl.errors import warn
from cfl.evaluation.output_dependence.by_kind import rating_counts
from cfl.evaluation.output_dependence.p_values import ERROR_RATE
from cfl.evaluation.splits.prequential_order import OrderRange
from cfl.evaluation.splits.seen_rows import training_hashes
from cfl.evaluation.verdicts.judge import TargetOnRows
from cfl.evaluation.weighting.targets import PolicyTarget
from cfl.features.choice_space import ChoiceSpace
from cfl.learners.acceptance import FitEvidence
from cfl.learners.engines.choice import EngineChoice
from cfl.learners.engines.explanation import describe_preferences
from cfl.learners.engines.graded import GradeSums, sum_grades
from cfl.learners.engines.prequential import BLOCK_STARTS, fit_prequentially
from cfl.learners.engines.ratings import RatingContrasts, read_contrasts
from cfl.learners.engines.regression import prior_for
from cfl.learners.outcome import REGRESSION, FitSummary
from cfl.learners.sequence import FitDetails, Trial
from cfl.policies.policy import Policy
from cfl.rewards.base import RewardModel

MAX_ROWS = 100_000
# A model from less of the feedback than this says little of the one from all of it.
MIN_SHARE_TO_JUDGE = 0.15


class EngineLearner:
    """A `Learner` whose fit is in closed form, so that nearly every row can judge it."""

    def __init__(
        self, choice: EngineChoice, model: RewardModel | None, start: Policy | None
    ) -> None:
        """`start` is a model that was learned before. `model` only takes noise out of ratings."""
        self.choice, self.model, self.start = choice, model, start
        self.study, self.logs = choice.reader.study, choice.reader.study.logs
        self._is_accepted = False

    def read_feedback(self) -> tuple[list[RatingContrasts], list[GradeSums]]:
        """Return the regression's rows for each kind of rating, and for each that grades lists."""
        reader, space = self.choice.reader, self.choice.space
        if self.logs.rated > MAX_ROWS:
            warn(f"The choice is fitted on about {MAX_ROWS:,} of {self.logs.rated:,} rated rows.")
        rated, grading = self.choice.task.feedback(self.logs)
        ratings = [read_contrasts(reader.read(logs, MAX_ROWS), space, self.model) for logs in rated]
        grades = [
            sum_grades(screened, space, reader.order, BLOCK_STARTS, reader.seed)
            for screened in grading
        ]
        return ratings, [sums for sums in grades if sums]

    def fit(self) -> FitEvidence:
        ratings, grades = self.read_feedback()
        self._fits = fit_prequentially(ratings, grades, prior_for(self.choice.space))
        self.choice.adopt(self._fits.final)
        incumbent, p_value = self.choice.incumbent, self._fits.p_value
        self._is_incumbent = self.choice.policy.engines == [incumbent.engine]
        flaw = f"No choice among the engines beats {incumbent.name}" if self._is_incumbent else None
        return FitEvidence(p_value < ERROR_RATE, p_value, None, incumbent.name, flaw=flaw)

    def trials(self) -> Iterator[Trial]:
        if not self._is_incumbent:
            yield Trial(self._folds())

    def _folds(self) -> Iterator[TargetOnRows]:
        for step in self._fits.steps:
            if step.share >= MIN_SHARE_TO_JUDGE:
                self.choice.adopt(step.effects)
                rows = OrderRange(self.choice.reader.order, step.start, step.end)
                yield PolicyTarget(self.choice.policy), [rows]

    def accept(self) -> Policy:
        self._is_accepted = True
        self.choice.adopt(self._fits.final)
        self.choice.policy.trained_on = training_hashes(self.logs)
        return self.choice.policy

    def keep(self, is_worse: bool) -> Policy | None:
        if self.start is not None:
            return self.start
        if is_worse or self._is_incumbent or self.choice.incumbent.is_first_candidate:
            return self.choice.as_incumbent()
        return None

    def details(self) -> FitDetails:
        space = cast(ChoiceSpace, self.choice.ranker.space)
        other_counts = [screened.counts for screened in self.logs.screened_feedback]
        summary = FitSummary(
            fit=REGRESSION,
            estimator=self.choice.task.name,
            step=int(self._is_accepted),
            preferences=describe_preferences(space, self._fits.final) if self._is_accepted else [],
            feedback=[*rating_counts(self.logs, True), *other_counts],
        )
        if self.study.logs_of_engines.are_stochastic:
            return FitDetails(summary)
        return FitDetails(summary, compared_within=self.choice.reader.adjustment.names)
