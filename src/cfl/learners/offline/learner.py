"""Learning from a log by gradient steps on a counterfactual objective and on other feedback."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from cfl.evaluation.output_dependence.by_kind import OutputDependence, rating_counts
from cfl.evaluation.splits.held_out import HeldOut
from cfl.evaluation.splits.prequential_order import OrderRange, PrequentialOrder
from cfl.evaluation.splits.seen_rows import SeenRows, training_hashes
from cfl.evaluation.study.study import Study
from cfl.evaluation.summaries.edits import Edits, edits_on_held_out
from cfl.evaluation.verdicts.judge import TargetOnRows
from cfl.evaluation.weighting.targets import PolicyTarget
from cfl.features.space import Features
from cfl.feedback.rated_logs import RatedLogs
from cfl.learners.acceptance import RUNAWAY_OUTPUTS, FitEvidence
from cfl.learners.anchor import Anchor
from cfl.learners.diagnostics import (
    StartComparison,
    compare_start_with_log,
    watch_for_running_on,
)
from cfl.learners.engines.pruning import leave_out_idle_engines
from cfl.learners.loop import Validator, restore, snapshot
from cfl.learners.offline.dataset import Dataset, prepare_logs
from cfl.learners.offline.descent import Descent, Selection
from cfl.learners.offline.feedback_losses.feedback_objective import FeedbackObjective
from cfl.learners.offline.learning_policy import LearningPolicy, learning_policy
from cfl.learners.offline.plan import OfflineOptions, default_estimator, make_plan
from cfl.learners.offline.selection import held_out_validator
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
FIRST_TRIAL_SHARE = 0.2
FOLD_BOUNDS = (1 / 3, 2 / 3, 1.0)


@dataclass(frozen=True, kw_only=True)
class GradientSetup:
    """What stays the same, whichever of the rows are learned from."""

    study: Study
    options: OfflineOptions
    training: Training
    workers: Workers
    anchor_inputs: Sequence[Input]
    seen: SeenRows
    open_start: Callable[[], Policy]
    reward_model_for: Callable[[RatedLogs], RewardModel]
    """Gives a reward model that knows only that part of the rows."""
    judges_samples: bool
    """Whether the policy is judged by its samples, and not by its best outputs."""
    start_is_given: bool
    cache: Location | None


@dataclass(kw_only=True)
class GradientLearner:
    """The `Learner` of rerankers and networks. `prepare_gradient_learner` makes one."""

    setup: GradientSetup
    logs: RatedLogs
    reward_model: RewardModel
    learning: LearningPolicy
    signals: OutputDependence
    descent: Descent
    validator: Validator | None
    validates_by_bleu: bool
    start_comparison: StartComparison | None

    selection: Selection = field(init=False)
    is_candidate: bool = False
    """Whether the fit gave a model that is worth judging."""
    runs_on: Callable[[], bool] | None = None
    measure_edits: Callable[[], Edits | None] | None = None
    edits: Edits | None = None

    @property
    def policy(self) -> Policy:
        return self.learning.policy

    @property
    def trains(self) -> bool:
        return bool(self.signals) or self.setup.options.published

    @property
    def held_out_rows(self) -> int:
        if not self.descent.plan.holds_out:
            return 0
        return round(self.descent.data.held_out.rows / self.learning.batching.share)

    def fit(self) -> FitEvidence:
        if self.trains:
            self._measure_start()
            self.selection = self.descent.select(self.validator)
        else:
            self.selection = self.descent.stay(self.validator)
        has_moved = self.selection.step > 0
        runs_on = has_moved and self.runs_on is not None and self.runs_on()
        self.is_candidate = has_moved and not runs_on
        if self.is_candidate:
            self._leave_out_idle_engines()
        return FitEvidence(
            has_signal=self.trains,
            p_value=self.signals.p_value,
            gain=self.selection.gain if self.is_candidate else 0.0,
            rival="the starting policy" if self.setup.start_is_given else "the logging policy",
            flaw=RUNAWAY_OUTPUTS if runs_on else None,
        )

    def _measure_start(self) -> None:
        """Decode now what later checks will compare the learned policy's outputs with."""
        if self.descent.plan.holds_out:
            self.measure_edits = edits_on_held_out(self.policy, self.logs, self.setup.seen)
        if self.validator and not self.validates_by_bleu:
            inputs = self.learning.first_rows.inputs
            self.runs_on = watch_for_running_on(self.policy, inputs, self.reward_model)

    def _leave_out_idle_engines(self) -> None:
        availability = self.setup.study.availability
        if availability and self.policy.engines:
            lists = Features(self.learning.first_rows.inputs)
            rewards = self.reward_model.predict(lists)[:, BLIND]
            rewards = rewards / self.descent.data.reward_deviation
            leave_out_idle_engines(gibbs_of(self.policy), lists, rewards, availability.gone, None)

    def trials(self) -> Iterator[Trial]:
        if not (self.is_candidate and self.held_out_rows):
            return
        # The held-out rows also chose among the iterates, unless references did.
        attempts = 1 if self.validates_by_bleu else self.descent.validations
        held_out_fold: list[TargetOnRows] = [(self._target(), [HeldOut()])]
        if self.setup.options.refit is False or self.logs.rated * FOLD_BOUNDS[0] < MIN_RATINGS:
            yield Trial(held_out_fold, attempts)
            return
        yield Trial(held_out_fold, attempts / FIRST_TRIAL_SHARE)
        yield Trial(self._prequential_folds(), 1 / (1 - FIRST_TRIAL_SHARE))

    def _prequential_folds(self) -> Iterator[TargetOnRows]:
        """Learn from the rows before each bound, to be judged on those up to the next."""
        setup = replace(self.setup, cache=None, start_is_given=False)
        order = PrequentialOrder.for_study(setup.study, setup.seen)
        for begin, end in pairwise(FOLD_BOUNDS):
            earlier_logs = self.logs.with_feedback_of(partial(order.before, begin))
            if earlier_logs.rated < MIN_RATINGS // 2:
                continue
            try:
                reward_model = setup.reward_model_for(earlier_logs)
            except TooFewSources:
                continue
            learner = prepare_gradient_learner(
                setup, earlier_logs, setup.open_start(), reward_model, self.signals
            )
            learner.fit()
            if learner.is_candidate:
                learner._refit()
            else:
                learner.keep(is_worse=False)
            yield learner._target(), [OrderRange(order, begin, end)]

    def _target(self) -> PolicyTarget:
        return PolicyTarget(self.policy, self.setup.judges_samples, self.setup.options.seed)

    def keep(self, is_worse: bool) -> Policy:
        self.selection = self.descent.go_back(self.selection)
        if self.policy.scorer:
            gibbs_of(self.policy).leave_out(self.learning.left_out_before)
        return self.policy

    def accept(self) -> Policy:
        if self.measure_edits:
            self.edits = self.measure_edits()
        self._refit()
        self.policy.trained_on = self.learning.trained_before | training_hashes(self.logs)
        return self.policy

    def _refit(self) -> None:
        """What is saved must pass the checks too, or the weights that did pass stay."""
        if not (self.descent.plan.refits and self.selection.step):
            return
        checked_weights = snapshot(self.descent.parameters)
        self.descent.refit(self.selection)
        if self.runs_on and self.runs_on():
            restore(self.descent.parameters, checked_weights)

    def details(self) -> FitDetails:
        selection, descent = self.selection, self.descent
        uses_ratings = self.signals.in_ratings or self.setup.options.published
        other_feedback = descent.plan.feedback.terms if descent.plan.feedback else []
        summary = FitSummary(
            fit=GRADIENT_STEPS,
            estimator=selection.objective.estimator.name,
            step=selection.step,
            kl=selection.objective.kl,
            held_out_gain=selection.at_step.get("held_out_gain"),
            valid_bleu=selection.at_step["score"] if self.validates_by_bleu else None,
            degeneracy=descent.degeneracy() if selection.step else None,
            drift=self.learning.drift,
            start=self.start_comparison,
            feedback=[
                *rating_counts(self.logs, uses_ratings),
                *(term.counts for term in other_feedback),
                *self.signals.unused,
            ],
            edits=self.edits,
            anchor=descent.anchor.result() if descent.anchor else None,
        )
        trained_without_signal = self.trains and not self.signals
        is_checked = self.validator is not None and not trained_without_signal
        return FitDetails(summary, descent.metrics, self.held_out_rows, is_checked)


def prepare_gradient_learner(
    setup: GradientSetup,
    logs: RatedLogs,
    start: Policy,
    reward_model: RewardModel,
    signals: OutputDependence | None = None,
) -> GradientLearner:
    """Prepare the logs' rows for the policy that learns, screen the feedback, and plan the steps.

    `signals` says which kinds of feedback teach, where that has been tested already.
    """
    options = setup.options
    learning = learning_policy(start, logs, options)
    policy = learning.policy
    bleu_validator = setup.training.bleu_validator(policy)
    comparison = None
    if setup.start_is_given:
        comparison = compare_start_with_log(policy, learning.first_rows, reward_model, logs.scale)
    data = prepare_logs(
        logs, policy, reward_model, learning.batching, setup.workers, setup.seen, setup.cache
    )

    if signals is None:
        # Where only a share of the rows is prepared, the ratings are not meant to teach.
        p_value = data.dependence() if learning.batching.share == 1 else 1.0
        signals = OutputDependence.from_logs(logs, reward_model, p_value, options.seed)

    estimator = default_estimator(data, logs)
    plan = make_plan(
        estimator,
        data,
        options,
        feedback=_feedback_objective(setup, logs, learning, data, signals),
        uses_ratings=signals.in_ratings,
        has_outside_lists=learning.first_rows.have_outside_lists,
        has_references=bleu_validator is not None,
    )
    validator = bleu_validator
    if validator is None and not options.published:
        validator = held_out_validator(estimator, data, plan, signals.in_ratings)
    anchor = None
    if setup.anchor_inputs and (signals or options.published):
        anchor = Anchor(policy, setup.anchor_inputs, options.seed)
    return GradientLearner(
        setup=setup,
        logs=logs,
        reward_model=reward_model,
        learning=learning,
        signals=signals,
        descent=Descent(data, plan, setup.training.checkpoints, anchor),
        validator=validator,
        validates_by_bleu=bleu_validator is not None,
        start_comparison=comparison,
    )


def _feedback_objective(
    setup: GradientSetup,
    logs: RatedLogs,
    learning: LearningPolicy,
    data: Dataset,
    signals: OutputDependence,
) -> FeedbackObjective | None:
    if setup.options.published or not signals.screened_feedback:
        return None
    kinds = [screened.for_views(logs.logs) for screened in signals.screened_feedback]
    return FeedbackObjective(learning.feedback_loss, kinds, setup.seen, data.reward_deviation)
