"""What a server's engines cost so far, and what it may spend on the next requests."""

import numpy as np

from cfl.policies.routed.engines import Engines
from cfl.ridge import Vector

# What was spent beyond the budget is made up for over about so many requests.
HORIZON = 50
# A budget that could not be met is not made up for without end. This is in requests.
MAX_DEBT = 1000
# Aiming a little lower keeps chance from taking the mean above the budget.
AIM = 0.98
# An engine's price is that of about so many of its latest requests.
LATEST = 200


class Spending:
    def __init__(self, engines: Engines, budget: float) -> None:
        self.budget, self._debt = budget, 0.0
        prices = [engine.price for engine in engines.by_name.values() if engine.price]
        self._per_token = np.array([[p.of_tokens(1, 0), p.of_tokens(0, 1)] for p in prices])
        self._tokens, self._calls = np.zeros((len(prices), 2)), np.zeros(len(prices))

    @property
    def allowed(self) -> float:
        """The mean price that the next requests may have."""
        return AIM * self.budget - self._debt / HORIZON

    @property
    def is_far_over(self) -> bool:
        return self.allowed < self.budget / 2

    def prices(self, guessed_tokens: float) -> Vector:
        """Give each engine's mean price, [E]. One that is seldom called is like the others."""
        typical = np.full(2, guessed_tokens)
        if self._calls.any():
            typical = self._tokens.sum(0) / self._calls.sum()
        tokens = (self._tokens + typical) / (self._calls + 1)[:, None]
        return (tokens * self._per_token).sum(1)

    def note(self, engine: int, tokens: tuple[float, float]) -> None:
        self._tokens[engine] += tokens - self._tokens[engine] / LATEST
        self._calls[engine] += 1 - self._calls[engine] / LATEST
        # A quiet spell saves up only a little, so that the cap holds for any long stretch.
        excess = self._per_token[engine] @ tokens - AIM * self.budget
        self._debt = min(max(self._debt + excess, -HORIZON * self.budget), MAX_DEBT * self.budget)
