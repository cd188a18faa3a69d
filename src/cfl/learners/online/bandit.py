"""The online learner's steps, and its choice of an iterate by feedback on held-out sources."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr

from cfl.evaluation.output_dependence.p_values import ERROR_RATE
from cfl.features.space import Features
from cfl.learners.acceptance import FitEvidence
from cfl.learners.anchor import Anchor
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import Epochs, History, Metrics, Validator, optimise, restore
from cfl.learners.online.budget import RatingBudget
from cfl.learners.online.objectives import Control, SignalTest, duel, losses
from cfl.learners.recipes import Schedule, TrainingOptions, recipe_for
from cfl.learners.training import best_outputs
from cfl.policies.policy import Policy
from cfl.policies.trainable import Drawn, Encoded
from cfl.records import Input
from cfl.runtime import ranks
from cfl.runtime.progress import chunks, tracked
from cfl.runtime.seeds import derive_seed
from cfl.storage.spool import Spool


@dataclass(frozen=True, kw_only=True)
class BanditOptions(TrainingOptions):
    """The user's options for `bandit`."""

    objective: str
    control: str
    samples: int | None
    published: bool
    held_out: int | None


class RatingValidator:
    """Scores by the mean gain in rating on held-out inputs. Only outputs that changed are rated."""

    def __init__(self, policy: Policy, inputs: Sequence[Input], budget: RatingBudget) -> None:
        self.inputs, self.budget = inputs, budget
        self._best_outputs = best_outputs(policy, inputs)
        self._start_outputs = self._best_outputs()
        self.state = {
            name: torch.full((len(inputs),), torch.nan, dtype=torch.float64)
            for name in ("first_reward", "last_reward", "last_checksum")
        }

    @property
    def most_ratings(self) -> int:
        """What the next validation could cost."""
        return len(self.inputs) + int(self.state["first_reward"].isnan().sum())

    def __call__(self) -> Metrics:
        # These arrays share the state's memory.
        start_rewards = self.state["first_reward"].numpy()
        rewards, checksums = self.state["last_reward"].numpy(), self.state["last_checksum"].numpy()
        outputs = self._best_outputs()
        changed = np.array([a != b for a, b in zip(outputs, self._start_outputs, strict=True)])
        new_checksums = np.array([zlib.crc32(output.encode()) for output in outputs])
        unrated = changed & np.isnan(start_rewards)
        start_rewards[unrated] = self._rate(self._start_outputs, unrated)
        unrated = changed & (new_checksums != checksums)
        rewards[unrated] = self._rate(outputs, unrated)
        checksums[changed] = new_checksums[changed]
        gains = np.where(changed, rewards - start_rewards, 0.0)
        # Taken about zero, so that a few equal gains do not look certain.
        error = float(np.linalg.norm(gains)) / len(gains)
        return {"score": float(gains.mean()), "score_error": error, **self.budget.totals()}

    def _rate(self, outputs: Sequence[str], wanted: NDArray[np.bool_]) -> NDArray[np.float64]:
        rows = np.flatnonzero(wanted).tolist()
        inputs = [self.inputs[row] for row in rows]
        return self.budget.rate(inputs, [outputs[row] for row in rows], held_out=True)


class BanditLearner:
    """Algorithm 1 of Kreutzer, Sokolov and Riezler (2017): sample, ask for ratings, and descend."""

    def __init__(
        self,
        policy: Policy,
        budget: RatingBudget,
        validator: Validator | None,
        options: BanditOptions,
    ) -> None:
        self.policy, self.budget, self.validator, self.options = policy, budget, validator, options
        self.paid_validator = validator if isinstance(validator, RatingValidator) else None
        recipe = recipe_for("online", policy.trainable, options)
        if options.published:
            recipe = replace(recipe, samples=1, duels=False, pull_to_start=0.0)
        has_baseline = options.objective == "el" and options.control == "baseline"
        self.samples = options.samples or (recipe.samples if has_baseline else 1)
        # From here on, a batch is counted in sources.
        self.recipe = replace(recipe, batch_rows=max(1, recipe.batch_rows // self.samples))
        self.ratings_per_row = 1 if options.objective == "el" else 2
        self.signal = SignalTest(policy.trainable.parameters())

    def affordable_rows(self) -> float:
        """Count the rows that the budget still pays for, beside one more validation."""
        reserved = self.paid_validator.most_ratings if self.paid_validator else 0
        return (self.budget.remaining - reserved) / self.ratings_per_row

    def run(
        self, inputs: Sequence[Input], checkpoints: Checkpoints, anchor: Anchor | None
    ) -> History:
        """Learn until the steps or the budget end, and leave the selected iterate in the policy."""
        parameters, seed = self.policy.trainable.parameters(), self.options.seed
        batches = self._batches(inputs)
        epochs = Epochs(len(batches), len(batches), seed)
        control = Control(self.options.control, parameters, self.samples)

        def step(index: int) -> Metrics:
            [place] = epochs.at(index)
            batch, encoded = batches[place]
            part = ranks.share(len(batch))
            drawn = self._draw(batch[part], encoded, derive_seed(seed, index, ranks.rank()))
            outputs = [ranks.total(list(texts)) for texts in drawn.texts]
            rows = int(min(len(batch), self.affordable_rows()))
            rewards = [torch.tensor(self.budget.rate(batch[:rows], ys[:rows])) for ys in outputs]
            log_prob = drawn.log_prob[: max(rows - part.start, 0)]
            control.backward(losses(self.options.objective, rewards), log_prob, part)
            # A later pass could show mere memory, but a few sources have nothing else to go by.
            if index < len(batches) or self.validator is None:
                self.signal.observe()
            return {"reward": torch.cat(rewards).mean().item(), **self.budget.totals()}

        state = control.state | self.budget.state | self.signal.state
        if self.paid_validator:
            state |= self.paid_validator.state
        return optimise(
            parameters,
            anchor.with_pull(step) if anchor else step,
            self._schedule(len(inputs)),
            validator=self.validator,
            checkpoints=checkpoints,
            state=state,
            is_exhausted=lambda: self.affordable_rows() < 1,
        )

    def evidence(self, history: History) -> FitEvidence:
        """Weigh a finished run. The ratings that taught or the held-out ones may show a signal."""
        p_values = [self.signal.p_value]
        if self.paid_validator:
            p_values.append(_held_out_p_value(history))
        p_value = min(len(p_values) * min(p_values), 1.0)
        has_references = self.validator is not None and self.paid_validator is None
        is_waived = self.options.published or self.options.held_out == 0 or has_references
        gain = history.best_score - history.metrics[0]["score"] if self.validator else None
        return FitEvidence(is_waived or p_value < ERROR_RATE, p_value, gain, "the starting policy")

    def go_back(self) -> None:
        """Put the starting parameters back."""
        restore(self.policy.trainable.parameters(), self.signal.start_weights)

    def _schedule(self, sources: int) -> Schedule:
        options, recipe = self.options, self.recipe
        steps = recipe.steps(sources, options)
        if self.budget.limit and not (options.steps or options.epochs):
            # Rounded up to whole batches, since the run stops at the budget itself.
            paid_sources = math.ceil(self.budget.limit / (self.ratings_per_row * self.samples))
            passes, rest = divmod(paid_sources, sources)
            steps_per_pass = math.ceil(sources / recipe.batch_rows)
            steps = passes * steps_per_pass + math.ceil(rest / recipe.batch_rows) + 1
        # A falling rate leaves the last weights the least noisy, and noisy scores would miss that.
        prefers_last = recipe.decays and self.paid_validator is not None
        return recipe.schedule(steps, options.seed, prefers_last)

    def _draw(self, inputs: Sequence[Input], encoded: Encoded, seed: int) -> Drawn:
        if not inputs:
            return Drawn([[]] * self.ratings_per_row, torch.zeros(0, requires_grad=True))
        draw = partial(self.policy.trainable.draw, inputs, encoded, self.policy.generator(seed))
        pairs = self.options.objective != "el"
        if pairs and self.recipe.duels:
            return duel(draw(pairs=False), draw(pairs=False))
        return draw(pairs=pairs)

    def _batches(self, inputs: Sequence[Input]) -> Spool[tuple[list[Input], Encoded]]:
        """Each batch has all the ranks' inputs, once for each sample, and this rank's encoded."""
        batches: Spool[tuple[list[Input], Encoded]] = Spool()
        order = np.random.default_rng(self.options.seed).permutation(len(inputs)).tolist()
        size = self.recipe.batch_rows
        for rows in tracked(
            chunks(order, size), "preparing", math.ceil(len(order) / size), "batch"
        ):
            batch = [inputs[row] for row in rows for _ in range(self.samples)]
            rank_inputs = batch[ranks.share(len(batch))]
            encoded = self.policy.trainable.encode(Features(rank_inputs)) if rank_inputs else {}
            batches.append((batch, encoded))
        return batches


def _held_out_p_value(history: History) -> float:
    """The chance of so high a score from a `RatingValidator` by noise, among all its tries."""
    tries = sum("score" in row for row in history.metrics[1:])
    error = history.metrics[history.best_step]["score_error"]
    return min(tries * float(ndtr(-history.best_score / error)), 1.0) if error else 1.0
