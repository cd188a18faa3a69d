"""The error of an estimate whose rows come in clusters, which may be few and of unequal size."""

import math
from dataclasses import dataclass

from scipy.special import stdtrit
from torch import Tensor

from cfl.estimators.moments import ROWS, SOURCES

# A guess at how alike a cluster's rows are. It only weights the clusters' evidence about that.
PRIOR_CORRELATION = 0.1


@dataclass(frozen=True)
class ClusterErrors:
    """What each of G buckets adds to an estimate's error. All are [K, G], for K groupings."""

    influence: Tensor
    """How far the estimate would move without the bucket."""
    rows: Tensor
    share: Tensor
    """The bucket's share of the rows, in the log where that is largest."""

    @classmethod
    def by_jackknife(
        cls, linear: Tensor, rows: Tensor, weights: Tensor | None = None
    ) -> "ClusterErrors":
        """Take each bucket's term of the delta method, its rows and its weight, all [K, G].

        A large bucket pulls the estimate toward itself and so hides its own deviation, which the
        jackknife's factor restores.
        """
        share = leverage = rows / rows.sum(1, keepdim=True)
        if weights is not None:
            leverage = share.maximum((weights / weights.sum(1, keepdim=True)).nan_to_num(0.0))
        return cls(linear / (1 - leverage).clamp(min=1e-3), rows, share)

    def __sub__(self, other: "ClusterErrors") -> "ClusterErrors":
        """Buckets that both have are paired, so their difficulty cancels."""
        rows, share = self.rows.maximum(other.rows), self.share.maximum(other.share)
        return ClusterErrors(self.influence - other.influence, rows, share)

    def variance(self, grouping: int) -> float:
        """Return the estimate's variance if this grouping's buckets are independent."""
        if self.share[grouping].max() >= 1:
            return math.inf
        return (self.influence[grouping].square() @ (1 - self.share[grouping])).item()

    def margin(self, tail: float) -> float:
        """Return the half-width that leaves this chance in each tail, given every grouping."""
        squares = [self._square_margin(grouping, tail) for grouping in range(len(self.rows))]
        if len(squares) <= ROWS + 1:
            return math.sqrt(squares[SOURCES])
        # The last grouping counts whole, and each other by what it adds to independent rows.
        others = {squares[SOURCES], *squares[ROWS + 1 : -1]} - {squares[-1]}
        return math.sqrt(squares[-1] + sum(max(square - squares[ROWS], 0) for square in others))

    @property
    def skew(self) -> float:
        """The third moment of the error over its second."""
        influence = self.influence[self._finest_grouping]
        return (influence.pow(3).sum() / influence.square().sum()).nan_to_num(0.0).item()

    @property
    def _finest_grouping(self) -> int:
        return min(ROWS, len(self.rows) - 1)

    def _square_margin(self, grouping: int, tail: float) -> float:
        variance = self.variance(grouping)
        if not 0 < variance < math.inf:
            return variance
        freedom = max(self._degrees_of_freedom(grouping), 1.0)
        return float(stdtrit(freedom, 1 - tail)) ** 2 * variance

    def _degrees_of_freedom(self, grouping: int) -> float:
        """Satterthwaite's, from the variance that each cluster should have.

        That is the noise of its rows, plus an estimated multiple of what they have in common.
        """
        present = self.rows[grouping] > 0
        influence = self.influence[grouping, present]
        rows, share = self.rows[grouping, present], self.share[grouping, present]
        independent = self.variance(self._finest_grouping)
        noise = max(min(independent, 1e30), 1e-30) * share / share.sum()
        common = share.square() * (1 - 1 / rows)
        prior = noise + PRIOR_CORRELATION * noise.sum() * rows.sum() * common
        precision = common / prior.square()
        excess = (precision @ (influence.square() * (1 - share) - noise)) / (precision @ common)
        expected = (noise + excess.nan_to_num(0.0).clamp(min=0) * common) / (1 - share)
        return (expected.sum().square() / expected.square().sum()).item() - 1
