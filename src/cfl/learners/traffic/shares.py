"""From beliefs about E engines to each one's share of the traffic. All vectors are [E]."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfl.learners.traffic.beliefs import NARROWING
from cfl.ridge import Vector

# Until it has so many ratings, a new engine gets up to half of an even share.
TRIAL_RATINGS, TRIAL_SHARE = 40, 0.5
# With fewer ratings in all, every engine is new, and the rest of the traffic is the incumbent's.
FIRST_RATINGS = 20
# An engine is new, too, if so many ratings an engine came before its first.
RATINGS_BEFORE_NEW = 25
# Where the floor alone would exceed the budget, at least this much of it stays.
LEAST_FLOOR = 0.01
BISECTIONS = 20
# The leader's closest rival keeps this part of an even share, until it trails by so many standard
# deviations. At the floor alone, even a wide lead would take many thousands of ratings to prove.
RIVAL_SHARE, CLEAR_LEAD = 0.3, 5.0


def trial_shares(rated: NDArray[np.intp], engine_count: int) -> Vector:
    """Give the shares that new engines are owed, from the engine of each rating so far."""
    counts = np.bincount(rated, minlength=engine_count)
    is_new = np.bincount(rated[: RATINGS_BEFORE_NEW * engine_count], minlength=engine_count) == 0
    is_new |= len(rated) < FIRST_RATINGS
    return is_new * (1 - counts / TRIAL_RATINGS).clip(min=0) * TRIAL_SHARE / engine_count


@dataclass(frozen=True)
class Sharing:
    """Thompson sampling above a floor."""

    draws: NDArray[np.float64]
    """[S, E]: some draws of the engines' quality."""
    floor: Vector
    is_up: NDArray[np.bool_]
    """An engine that is down keeps only its floor, which finds out when it is back."""

    def shares(self, handicaps: Vector | float = 0.0) -> Vector:
        """Give each engine its floor, and of the rest its chance of being the best."""
        values = (self.draws - handicaps)[:, self.is_up]
        wins = np.bincount(values.argmax(1), minlength=values.shape[1])
        rest, rival, least = wins / wins.sum(), _closest_rival(values), RIVAL_SHARE / len(wins)
        if rival is not None and rest[rival] < least:
            rest *= (1 - least) / (1 - rest[rival])
            rest[rival] = least
        shares = self.floor.copy()
        shares[self.is_up] += (1 - self.floor.sum()) * rest
        return shares

    def within(self, budget: float, prices: Vector) -> Vector:
        """Give the best shares whose mean price is at most the budget, or else the cheapest."""
        dear = self.shares()
        if dear @ prices <= budget:
            return dear
        cheapest = np.eye(len(prices))[np.where(self.is_up, prices, np.inf).argmin()]
        cheap = self.floor + (1 - self.floor.sum()) * cheapest
        if cheap @ prices > budget:
            dear, cheap = cheap, cheapest + LEAST_FLOOR * (cheap - cheapest)
        else:
            # The multiplier turns a price into quality, and is searched for on a scale of logs.
            low, high = -15.0, 15.0
            for _ in range(BISECTIONS):
                middle = (low + high) / 2
                shares = self.shares(np.exp(middle) * prices / prices.max())
                if shares @ prices > budget:
                    low, dear = middle, shares
                else:
                    high, cheap = middle, shares
        of_dear = (budget - cheap @ prices) / max((dear - cheap) @ prices, 1e-300)
        return cheap + min(max(of_dear, 0.0), 1.0) * (dear - cheap)


def _closest_rival(values: NDArray[np.float64]) -> int | None:
    """From [S, E] draws, give the engine that is least sure to trail, unless all clearly do."""
    leader = values.mean(0).argmax()
    gaps = values[:, [leader]] - values
    leads = gaps.mean(0) / (gaps.std(0) / NARROWING).clip(min=1e-12)
    leads[leader] = np.inf
    return int(leads.argmin()) if len(values) > 1 and leads.min() < CLEAR_LEAD else None
