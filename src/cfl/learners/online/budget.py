"""Counting the ratings that are asked of users, and keeping them so that none is asked twice."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from cfl.learners.loop import Metrics
from cfl.records import Input
from cfl.rewards.asking import ask
from cfl.rewards.protocol import Reward
from cfl.runtime import ranks
from cfl.storage.folder import Folder
from cfl.storage.jobs import contents

Rating = tuple[str, str, float]
"""A source, an output and its reward."""
RATINGS_FILE = "ratings.jsonl"


class StoredRatings:
    """Every rating that was paid for, stored as it comes: one file for each request."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.ratings: list[Rating] = ranks.from_first(self._read)

    def _read(self) -> list[Rating]:
        stored = (json.loads(self.folder.read(name)) for name in contents(self.folder))
        return [(source, output, reward) for some in stored for source, output, reward in some]

    def add(self, ratings: Sequence[Rating]) -> None:
        if ranks.rank() == 0:
            self.folder.write_json(f"{len(self.ratings):012d}.json", ratings)
        self.ratings += ratings

    def keep_in(self, folder: Folder) -> None:
        """Write one file that `cfl import` reads."""
        if ranks.rank() == 0:
            rows = (dict(zip(("x", "y", "reward"), one, strict=True)) for one in self.ratings)
            folder.write(RATINGS_FILE, "".join(json.dumps(row) + "\n" for row in rows).encode())


class RatingBudget:
    """A resumed run repeats the steps since its checkpoint, with the journal's ratings."""

    def __init__(
        self, feedback: Reward, budget: int | None, journal: StoredRatings | None = None
    ) -> None:
        self.feedback, self.budget, self.journal = feedback, budget, journal
        names = ("ratings", "held_out_ratings", "cumulative_reward")
        self.state = {name: torch.zeros((), dtype=torch.float64) for name in names}
        self._unused: dict[tuple[str, str], deque[float]] | None = None
        self._has_asked = False

    def rate(
        self, inputs: Sequence[Input], outputs: Sequence[str], held_out: bool = False
    ) -> NDArray[np.float64]:
        rewards = np.array(list(map(self._stored, inputs, outputs)), dtype=float)
        # Only a run that has strayed from its first course can need more than is left.
        affordable = int(min(len(inputs), max((self.budget or np.inf) - self.paid, 0)))
        if new := np.flatnonzero(np.isnan(rewards))[:affordable].tolist():
            rewards[new] = self._ask([inputs[row] for row in new], [outputs[row] for row in new])
        known = rewards[~np.isnan(rewards)]
        self.state["ratings"] += len(known)
        self.state["held_out_ratings"] += held_out * len(known)
        self.state["cumulative_reward"] += known.sum()
        mean = self.state["cumulative_reward"] / self.state["ratings"].clamp(min=1)
        return np.nan_to_num(rewards, nan=mean.item())

    def _stored(self, item: Input, output: str) -> float:
        if self._unused is None:
            self._unused = defaultdict(deque)
            for source, text, reward in self.journal.ratings[self._used :] if self.journal else ():
                self._unused[source, text].append(reward)
        waiting = self._unused.get((item.text, output))
        return waiting.popleft() if waiting else np.nan

    def _ask(self, inputs: Sequence[Input], outputs: Sequence[str]) -> list[float]:
        self._has_asked = True
        rewards = ranks.divided(
            lambda part: ask(self.feedback, inputs[part], outputs[part]).tolist(), len(inputs)
        )
        if self.journal:
            self.journal.add(list(zip([i.text for i in inputs], outputs, rewards, strict=True)))
        return rewards

    @property
    def _used(self) -> int:
        return round(self.state["ratings"].item())

    @property
    def paid(self) -> int:
        """Also counts stored ratings that a resumed run found no use for."""
        return len(self.journal.ratings) if self.journal else self._used

    @property
    def remaining(self) -> float:
        return (self.budget or np.inf) - (self.paid if self._has_asked else self._used)

    def totals(self) -> Metrics:
        return {name: value.item() for name, value in self.state.items()}
