"""Standard errors, with the rows of one source counted as one observation."""

import math

from torch import Tensor

from cfl.estimators.moments import ONE, Moments
from cfl.estimators.table import Estimator


def influence(estimator: Estimator, moments: Moments) -> Tensor:
    """What each occupied bucket adds to the estimate's error, by the delta method.

    The normaliser varies with the rows too, so a constant reward has no error when reweighted.
    """
    occupied = moments.by_bucket[moments.by_bucket[:, ONE] > 0]
    return occupied @ estimator.slope(moments)


def standard_error(influences: Tensor) -> float:
    groups = len(influences)
    if groups < 2:
        return math.inf
    return math.sqrt(influences.square().sum().item() * groups / (groups - 1))
