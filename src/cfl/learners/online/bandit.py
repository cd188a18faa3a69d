"""The online learner's steps, and its choice of an iterate by feedback on held-out sources."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.special import ndtr

from cfl.features.space import Features
from cfl.learners.anchor import Anchor
from cfl.learners.checkpoint import Checkpoints
from cfl.learners.loop import Epochs, History, Metrics, Schedule, Validator, optimise
from cfl.learners.offline.selection import best_outputs
from cfl.learners.online.budget import RatingBudget
from cfl.learners.online.objectives import Control, duel, losses
from cfl.learners.online.signal import SignalTest
from cfl.learners.recipes import TrainingOptions, recipe_for
from cfl.policies.policy import Policy
from cfl.policies.trainable import Drawn, Encoded
from cfl.records import Input
from cfl.runtime import ranks
from cfl.runtime.progress import chunks, tracked
from cfl.runtime.seeds import derive_seed
from cfl.storage.spool import Spool


class FeedbackValidator:
    """The mean gain in reward over the starting policy. Only outputs that changed are rated."""

    def __init__(self, policy: Policy, inputs: Sequence[Input], meter: RatingBudget) -> None:
        self.inputs, self.meter = inputs, meter
        self._best = best_outputs(policy, inputs)
        self._first = self._best()
        self.state = {
            name: torch.full((len(inputs),), torch.nan, dtype=torch.float64)
            for name in ("first_reward", "last_reward", "last_checksum")
        }

    @property
    def most_ratings(self) -> int:
        """What the next validation could cost."""
        return len(self.inputs) + int(self.state["first_reward"].isnan().sum())

    def __call__(self) -> Metrics:
        first, last, checksums = (tensor.numpy() for tensor in self.state.values())
        outputs = self._best()
        changed = np.array([new != old for new, old in zip(outputs, self._first, strict=True)])
        current = np.array([zlib.crc32(output.encode()) for output in outputs])
        unrated = ((first, self._first, np.isnan(first)), (last, outputs, current != checksums))
        for rewards, texts, unknown in unrated:
            rows = np.flatnonzero(changed & unknown).tolist()
            rewards[rows] = self.meter.rate(
                [self.inputs[r] for r in rows], [texts[r] for r in rows], True
            )
        checksums[changed] = current[changed]
        gains = np.where(changed, last - first, 0.0)
        # Taken about zero, so that a few equal gains do not look certain.
        error = float(np.linalg.norm(gains)) / len(gains)
        return {"score": float(gains.mean()), "score_error": error, **self.meter.totals()}


def held_out_p_value(history: History) -> float:
    """That the kept iterate's score from a `FeedbackValidator` is noise, among all those tried."""
    tries = sum("score" in row for row in history.metrics[1:])
    error = history.metrics[history.best_step]["score_error"]
    return min(tries * float(ndtr(-history.best_score / error)), 1.0) if error else 1.0


class BanditLearner:
    def __init__(
        self,
        policy: Policy,
        objective: str,
        control: str,
        meter: RatingBudget,
        user: TrainingOptions,
        samples: int | None = None,
        published: bool = False,
    ) -> None:
        self.policy, self.objective, self.control, self.meter = policy, objective, control, meter
        self.user, recipe = user, recipe_for("online", policy.trainable, user)
        recipe = recipe.as_published() if published else recipe
        usual = recipe.samples if (objective, control) == ("el", "baseline") else 1
        self.samples = samples or usual
        # From here on, a batch is counted in sources.
        self.recipe = replace(recipe, batch_rows=max(1, recipe.batch_rows // self.samples))
        self.ratings_a_row = 1 if objective == "el" else 2
        self.signal = SignalTest(policy.trainable.parameters())

    def _schedule(self, sources: int) -> Schedule:
        user, size = self.user, self.recipe.batch_rows
        if self.meter.budget and not (user.steps or user.epochs):
            # Rounded up to whole batches; the meter stops the run at the budget itself.
            asked = -(-self.meter.budget // (self.ratings_a_row * self.samples))
            passes, rest = divmod(asked, sources)
            user = replace(user, steps=passes * -(-sources // size) + -(-rest // size) + 1)
        return self.recipe.schedule(sources, user)

    def run(
        self,
        inputs: Sequence[Input],
        validator: Validator | None,
        checkpoints: Checkpoints | None,
        anchor: Anchor | None = None,
    ) -> History:
        schedule = self._schedule(len(inputs))
        batches = self._batches(inputs, self.recipe.batch_rows, schedule.seed)
        epochs = Epochs(len(batches), len(batches), schedule.seed)
        control = Control(self.control, self.policy.trainable.parameters(), self.samples)
        paid_validator = validator if isinstance(validator, FeedbackValidator) else None
        if paid_validator:
            # A falling rate leaves the last weights the least noisy; the scores would miss that.
            schedule = replace(schedule, keeps_last=schedule.decays)

        def affordable_rows() -> float:
            reserved = paid_validator.most_ratings if paid_validator else 0
            return (self.meter.remaining - reserved) / self.ratings_a_row

        def step(index: int) -> Metrics:
            asked, encoded = batches[epochs.at(index)[0]]
            generator = self.policy.generator(derive_seed(schedule.seed, index, ranks.rank()))
            part = ranks.share(len(asked))
            drawn = Drawn([[]] * self.ratings_a_row, torch.zeros(0, requires_grad=True))
            if asked[part]:
                drawn = self._draw(asked[part], encoded, generator)
            sides = [ranks.total(list(texts)) for texts in drawn.texts]
            rows = int(min(len(asked), affordable_rows()))
            rewards = [torch.tensor(self.meter.rate(asked[:rows], t[:rows])) for t in sides]
            control.backward(
                losses(self.objective, rewards), drawn.log_prob[: max(rows - part.start, 0)], part
            )
            # A later pass could show mere memory, but a few sources have nothing else to go by.
            if index < len(batches) or validator is None:
                self.signal.observe()
            return {"reward": torch.cat(rewards).mean().item(), **self.meter.totals()}

        state = control.state | self.meter.state | self.signal.state
        state |= paid_validator.state if paid_validator else {}
        return optimise(
            self.policy.trainable.parameters(),
            anchor.holding(step) if anchor else step,
            schedule,
            validator,
            checkpoints,
            state,
            lambda: affordable_rows() < 1,
        )

    def _draw(self, inputs: Sequence[Input], encoded: Encoded, generator: torch.Generator) -> Drawn:
        draw, pairs = (
            partial(self.policy.trainable.draw, inputs, encoded, generator),
            self.objective != "el",
        )
        return duel(draw(False), draw(False)) if pairs and self.recipe.duels else draw(pairs)

    def _batches(
        self, inputs: Sequence[Input], rows: int, seed: int
    ) -> Spool[tuple[list[Input], Encoded]]:
        batches: Spool[tuple[list[Input], Encoded]] = Spool()
        order = np.random.default_rng(seed).permutation(len(inputs)).tolist()
        for members in tracked(chunks(order, rows), "preparing", -(-len(order) // rows), "batch"):
            asked = [inputs[index] for index in members for _ in range(self.samples)]
            own = asked[ranks.share(len(asked))]
            batches.append((asked, self.policy.trainable.encode(Features(own)) if own else {}))
        return batches
