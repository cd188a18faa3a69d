"""Learning from a log by gradient steps on a counterfactual objective and on other feedback."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from cfl.estimators.degeneracy import degeneracy
from cfl.evaluation.edits import Edits, edits_on_held_out
from cfl.evaluation.held_out import HeldOut
from cfl.evaluation.judge import Fold
from cfl.evaluation.prequential_order import OrderRange, PrequentialOrder
from cfl.evaluation.seen_rows import SeenRows, rows_of
from cfl.evaluation.signals import Signals, rating_counts
from cfl.evaluation.study.study import Study
from cfl.evaluation.targets import PolicyTarget
from cfl.features.space import Features
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.acceptance import RUNS_ON, FitEvidence
from cfl.learners.anchor import Anchor
from cfl.learners.engines.pruning import leave_out_idle_engines
from cfl.learners.loop import restore, snapshot
from cfl.learners.offline.dataset import prepare_logs
from cfl.learners.offline.feedback_losses.objective import FeedbackObjective
from cfl.learners.offline.learner import OfflineLearner
from cfl.learners.offline.planning import LearnOptions, first_rows, learning_policy, plan_for
from cfl.learners.offline.runaway_outputs import watch_for_running_on
from cfl.learners.offline.start_comparison import compare_start_with_log
from cfl.learners.outcome import GRADIENT_STEPS, FitSummary
from cfl.learners.sequence import FitDetails, Trial
from cfl.learners.training import Training
from cfl.policies.policy import Policy
from cfl.policies.variants import gibbs_of
from cfl.records import Input, Location
from cfl.rewards.base import BLIND, MIN_RATINGS, RewardModel, TooFewSources
from cfl.runtime.workers import Workers

# The held-out fifth costs nothing more, and settles a clear case. It gets this share of the error
# rate. The rest goes to fitting anew on a third and on two thirds of the rows, to judge the next.
FIRST_TRIALS_SHARE = 0.2
CUTS = (1 / 3, 2 / 3, 1.0)


@dataclass(frozen=True)
class Setup:
    """What stays the same, whichever of the rows are learned from."""

    study: Study
    options: LearnOptions
    training: Training
    workers: Workers
    anchored: Sequence[Input]
    seen: SeenRows
    open_start: Callable[[], Policy]
    reward_model_of: Callable[[RatedLogs], RewardModel]
    """For a part of the rows, a model that knows no others."""
    samples: bool
    """Whether the policy is judged by its samples."""
    start_is_given: bool
    cache: Location | None = None


class GradientLearner:
    def __init__(
        self,
        setup: Setup,
        logs: RatedLogs,
        start: Policy,
        model: RewardModel,
        signals: Signals | None = None,
    ) -> None:
        """`signals` says which feedback teaches, where that has been tested already."""
        self.setup, self.logs, self.model, options = setup, logs, model, setup.options
        self._trained_before = start.trained_on
        self._left_out_before: Sequence[str] = ()
        if start.scorer:
            self._left_out_before = gibbs_of(start).left_out
            gibbs_of(start).leave_out(())
        self._head = first_rows(start, logs, options.user)
        self.policy, batching, feedback_loss, self._drift = learning_policy(
            start, logs, self._head, options
        )
        self._by_bleu = setup.training.bleu_validator(self.policy)
        self._likeness = None
        if setup.start_is_given:
            self._likeness = compare_start_with_log(self.policy, self._head, model, logs.scale)
        data = prepare_logs(
            logs, self.policy, model, batching, setup.workers, setup.cache, setup.seen
        )
        if signals is None:
            p_value = data.dependence() if batching.share == 1 else 1.0
            signals = Signals.of(logs, model, p_value, options.user.seed)
        self.signals, self._is_published = signals, options.guards.published
        feedback_objective = None
        if signals.screened_feedback and not self._is_published:
            screened_feedback = [screened.on(logs.logs) for screened in signals.screened_feedback]
            feedback_objective = FeedbackObjective(
                feedback_loss, screened_feedback, setup.seen, data.reward_deviation
            )
        plan, self._by_feedback = plan_for(
            logs, self._head, data, model, feedback_objective, signals.in_ratings, options
        )
        self._validator = self._by_bleu or self._by_feedback
        self._held_out_rows = round(data.held_out.rows / batching.share) * plan.holds_out
        self._trains = bool(signals) or self._is_published
        anchor = None
        if setup.anchored and self._trains:
            anchor = Anchor(self.policy, setup.anchored, options.user.seed)
        self._steps = OfflineLearner(data, plan, setup.training.checkpoints, anchor)
        self._measure_edits: Callable[[], Edits | None] = lambda: None
        self._runs_on: Callable[[], bool] = lambda: False
        self._edits: Edits | None = None

    def fit(self) -> FitEvidence:
        rival = "the starting policy" if self.setup.start_is_given else "the logging policy"
        found = FitEvidence(self._trains, self.signals.p_value, 0.0, rival)
        self._is_candidate = False
        if not self._trains:
            self.selection = self._steps.stay(self._validator)
            return found
        if self._steps.plan.holds_out:
            self._measure_edits = edits_on_held_out(self.policy, self.logs, self.setup.seen)
        if self._by_feedback:
            self._runs_on = watch_for_running_on(self.policy, self._head.inputs, self.model)
        self.selection = self._steps.select(self._validator)
        if not self.selection.history.best_step:
            return found
        if self._runs_on():
            return replace(found, flaw=RUNS_ON)
        self._is_candidate = True
        self._leave_out_idle_engines()
        if self._validator is None:
            return replace(found, gain=None)
        first = self.selection.history.metrics[0]
        return replace(found, gain=self.selection.chosen["score"] - first["score"])

    def trials(self) -> Iterator[Trial]:
        if not (self._is_candidate and self._held_out_rows):
            return
        # The held-out rows also chose among the iterates.
        attempts = 1 if self._by_bleu else self.selection.validations
        held_out: list[Fold] = [(self._target(), [HeldOut()])]
        if self.setup.options.guards.refit is False or self.logs.rated * CUTS[0] < MIN_RATINGS:
            yield Trial(held_out, attempts)
            return
        yield Trial(held_out, attempts / FIRST_TRIALS_SHARE)
        yield Trial(self._turns(), 1 / (1 - FIRST_TRIALS_SHARE))

    def _turns(self) -> Iterator[Fold]:
        setup = replace(self.setup, cache=None, start_is_given=False)
        turns = PrequentialOrder.of(setup.study, setup.seen)
        for start, end in pairwise(CUTS):
            logs = self.logs.with_feedback_of(partial(turns.before, start))
            if logs.rated < MIN_RATINGS // 2:
                continue
            try:
                model = setup.reward_model_of(logs)
            except TooFewSources:
                continue
            earlier = GradientLearner(setup, logs, setup.open_start(), model, self.signals)
            earlier.fit()
            if earlier._is_candidate:
                earlier._refit()
            else:
                earlier.keep(False)
            yield earlier._target(), [OrderRange(turns, start, end)]

    def _target(self) -> PolicyTarget:
        return PolicyTarget(self.policy, self.setup.samples, self.setup.options.user.seed)

    def accept(self) -> Policy:
        self._edits = self._measure_edits()
        self._refit()
        self.policy.trained_on = self._trained_before | rows_of(self.logs)
        return self.policy

    def _refit(self) -> None:
        """What is saved must pass the checks too, or the weights that did pass stay."""
        checked = snapshot(self.policy.trainable.parameters())
        if self._steps.refit(self.selection) and self._runs_on():
            restore(self.policy.trainable.parameters(), checked)

    def keep(self, is_worse: bool) -> Policy:
        self.selection = replace(self._steps.stay(self._validator), metrics=self.selection.metrics)
        if self.policy.scorer:
            gibbs_of(self.policy).leave_out(self._left_out_before)
        return self.policy

    def _leave_out_idle_engines(self) -> None:
        availability = self.setup.study.availability
        if availability and self.policy.engines:
            lists = Features(self._head.inputs)
            expected = self.model.predict(lists)[:, BLIND] / self._steps.data.reward_deviation
            leave_out_idle_engines(gibbs_of(self.policy), lists, expected, availability.gone, None)

    def notes(self) -> FitDetails:
        selection, plan, anchor = self.selection, self._steps.plan, self._steps.anchor
        account = FitSummary(
            fit=GRADIENT_STEPS,
            estimator=plan.objectives[0].estimator.name,
            step=selection.history.best_step,
            kl=selection.objective.kl,
            held_out_gain=selection.chosen.get("held_out_gain"),
            valid_bleu=selection.chosen["score"] if self._by_bleu else None,
            degeneracy=degeneracy(*self._steps.logged_mass()),
            drift=self._drift,
            start=self._likeness,
            feedback=[
                *rating_counts(self.logs, self.signals.in_ratings or self._is_published),
                *(
                    course.counts
                    for course in (
                        plan.feedback_objective.courses if plan.feedback_objective else ()
                    )
                ),
                *self.signals.unused,
            ],
            edits=self._edits,
            anchor=anchor.outcome() if anchor else None,
        )
        is_checked = self._validator is not None and (bool(self.signals) or not self._trains)
        return FitDetails(account, selection.metrics, self._held_out_rows, is_checked)
