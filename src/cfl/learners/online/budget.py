"""Counting the ratings that are asked of users, and storing them so that none is asked twice."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from cfl.learners.loop import Metrics
from cfl.records import Input
from cfl.rewards.asking import ask
from cfl.rewards.protocol import Reward
from cfl.runtime import ranks
from cfl.storage.folder import Folder
from cfl.storage.jobs import stored_names

Rating = tuple[str, str, float]
"""A source, an output and its reward."""
RATINGS_FILE = "ratings.jsonl"


class StoredRatings:
    """Every rating that was paid for, stored as it comes: one file for each request."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.ratings: list[Rating] = ranks.from_first(self._read)

    def _read(self) -> list[Rating]:
        requests = (json.loads(self.folder.read(name)) for name in stored_names(self.folder))
        return [tuple(rating) for request in requests for rating in request]

    def add(self, ratings: Sequence[Rating]) -> None:
        if ranks.rank() == 0:
            self.folder.write_json(f"{len(self.ratings):012d}.json", ratings)
        self.ratings += ratings

    def export(self, folder: Folder) -> None:
        """Write one file that `cfl import` reads."""
        if ranks.rank() == 0:
            rows = ({"x": x, "y": y, "reward": reward} for x, y, reward in self.ratings)
            folder.write(RATINGS_FILE, "".join(json.dumps(row) + "\n" for row in rows).encode())


class RatingBudget:
    """Asks `feedback` for at most `limit` ratings.

    A resumed run repeats the steps since its checkpoint, and takes their ratings from `stored`.
    """

    def __init__(self, feedback: Reward, limit: int | None, stored: StoredRatings | None) -> None:
        self.feedback, self.limit, self.stored = feedback, limit, stored
        names = ("ratings", "held_out_ratings", "cumulative_reward")
        self.state = {name: torch.zeros((), dtype=torch.float64) for name in names}
        self._has_asked = False

    def rate(
        self, inputs: Sequence[Input], outputs: Sequence[str], held_out: bool = False
    ) -> NDArray[np.float64]:
        """Give each output's reward. Past the limit, it is the mean of those so far."""
        rewards = np.array(list(map(self._take_stored, inputs, outputs)), dtype=float)
        rows = np.flatnonzero(np.isnan(rewards)).tolist()
        if self.limit:
            # Only a run that has strayed from its first attempt can need more than is left.
            rows = rows[: max(self.limit - self.paid, 0)]
        if rows:
            rewards[rows] = self._ask([inputs[row] for row in rows], [outputs[row] for row in rows])
        known = rewards[~np.isnan(rewards)]
        self.state["ratings"] += len(known)
        if held_out:
            self.state["held_out_ratings"] += len(known)
        self.state["cumulative_reward"] += known.sum()
        mean = self.state["cumulative_reward"] / self.state["ratings"].clamp(min=1)
        return np.nan_to_num(rewards, nan=mean.item())

    @cached_property
    def _unused(self) -> dict[tuple[str, str], deque[float]]:
        """The ratings that were stored after the checkpoint, which is loaded before this is."""
        unused = defaultdict[tuple[str, str], deque[float]](deque)
        if self.stored:
            for source, output, reward in self.stored.ratings[self._used :]:
                unused[source, output].append(reward)
        return unused

    def _take_stored(self, item: Input, output: str) -> float:
        rewards = self._unused.get((item.text, output))
        return rewards.popleft() if rewards else np.nan

    def _ask(self, inputs: Sequence[Input], outputs: Sequence[str]) -> list[float]:
        self._has_asked = True
        rewards = ranks.divided(
            lambda part: ask(self.feedback, inputs[part], outputs[part]).tolist(), len(inputs)
        )
        if self.stored:
            sources = [item.text for item in inputs]
            self.stored.add(list(zip(sources, outputs, rewards, strict=True)))
        return rewards

    @property
    def _used(self) -> int:
        return round(self.state["ratings"].item())

    @property
    def paid(self) -> int:
        """The ratings asked for, with any stored ones that a resumed run found no use for."""
        return len(self.stored.ratings) if self.stored else self._used

    @property
    def remaining(self) -> float:
        return (self.limit or np.inf) - (self.paid if self._has_asked else self._used)

    def totals(self) -> Metrics:
        return {name: value.item() for name, value in self.state.items()}
