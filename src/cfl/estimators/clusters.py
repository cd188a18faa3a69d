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
    """What each bucket adds to an estimate's error. All are [K, G], for K ways of grouping."""

    influence: Tensor
    """How far the estimate would move without the bucket."""
    rows: Tensor
    share: Tensor
    """Of the rows, in the log where it is largest."""

    @classmethod
    def of(cls, linear: Tensor, rows: Tensor, weights: Tensor | None = None) -> "ClusterErrors":
        """From the delta method's terms. A large bucket pulls the estimate toward itself and so
        hides its own deviation, which the jackknife's factor restores."""
        share = leverage = rows / rows.sum(1, keepdim=True)
        if weights is not None:
            leverage = share.maximum((weights / weights.sum(1, keepdim=True)).nan_to_num(0.0))
        return cls(linear / (1 - leverage).clamp(min=1e-3), rows, share)

    def __sub__(self, other: "ClusterErrors") -> "ClusterErrors":
        """Buckets that both hold are paired, so their difficulty cancels."""
        rows, share = self.rows.maximum(other.rows), self.share.maximum(other.share)
        return ClusterErrors(self.influence - other.influence, rows, share)

    def clusters(self, grouping: int) -> int:
        return int((self.rows[grouping] > 0).sum())

    def variance(self, grouping: int) -> float:
        if self.share[grouping].max() >= 1:
            return math.inf
        return (self.influence[grouping].square() @ (1 - self.share[grouping])).item()

    def margin(self, tail: float) -> float:
        """The half-width that leaves this chance on each side, allowing for every grouping."""
        squares = [self._square_margin(grouping, tail) for grouping in range(len(self.rows))]
        if len(squares) <= ROWS + 1:
            return math.sqrt(squares[SOURCES])
        # The last grouping counts whole, and each other by what it adds to independent rows.
        others = {squares[SOURCES], *squares[ROWS + 1 : -1]} - {squares[-1]}
        return math.sqrt(squares[-1] + sum(max(one - squares[ROWS], 0) for one in others))

    @property
    def skew(self) -> float:
        """The third moment of the error over its second."""
        influence = self.influence[min(ROWS, len(self.rows) - 1)]
        return (influence.pow(3).sum() / influence.square().sum()).nan_to_num(0.0).item()

    def _square_margin(self, grouping: int, tail: float) -> float:
        """Satterthwaite's degrees of freedom, from the variance that each cluster should have."""
        variance = self.variance(grouping)
        if not 0 < variance < math.inf:
            return variance
        present = self.rows[grouping] > 0
        influence, rows, share = (part[grouping, present] for part in vars(self).values())
        independent = self.variance(min(ROWS, len(self.rows) - 1))
        noise = max(min(independent, 1e30), 1e-30) * share / share.sum()
        common = share.square() * (1 - 1 / rows)
        precision = (
            common / (noise + PRIOR_CORRELATION * noise.sum() * rows.sum() * common).square()
        )
        excess = (precision @ (influence.square() * (1 - share) - noise)) / (precision @ common)
        expected = (noise + excess.nan_to_num(0.0).clamp(min=0) * common) / (1 - share)
        freedom = (expected.sum().square() / expected.square().sum()).item() - 1
        return float(stdtrit(max(freedom, 1.0), 1 - tail)) ** 2 * variance
