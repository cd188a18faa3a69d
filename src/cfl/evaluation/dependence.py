"""Do the ratings depend on the output, and not only on the source? Without that, none is better.

The reward model rates each logged output above or below the others for its source, without having
seen that source's ratings. If the ratings follow those contrasts, they depend on the output.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from scipy.special import stdtr
from torch import Tensor

from cfl.evaluation.agreement import predicted_leads
from cfl.evaluation.terms import Observed
from cfl.logging.feedback.survey import Survey
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.storage.folds import BUCKETS

# Each rating also trains the model that predicts the others, which can double the variance.
CROSS_FITTING = math.sqrt(2)
CONTRAST, RATING = 0, -1


def contrasts(rows: Observed, log_probs: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
    """For `dependence_p_value`, from the start's log-probabilities [N] and the predictions [N]."""
    # Of a text that is listed twice, the model was fitted on the first entry.
    shown = predicted[rows.lists.argmax(rows.shown.double())]
    mean = rows.lists.sum(log_probs.exp() * predicted)
    spread = rows.lists.sum(log_probs.exp() * (predicted - mean[rows.row]).square()).sqrt()
    # The list's mean and spread stand for all that the model knows of the source.
    of_source = (torch.ones_like(mean), mean, mean.square(), spread)
    return torch.stack([shown - mean, *of_source, rows.reward], 1), rows.bucket


def dependence_p_value(parts: Iterable[tuple[Tensor, Tensor]], columns: int = 6) -> float:
    """One-sided. Each part has rows [B, columns] and their buckets [B].

    A row holds the contrast, then 1 and whatever else describes the source, and last the rating.
    """
    products = torch.zeros(BUCKETS, columns, columns, dtype=torch.float64)
    for z, buckets in parts:
        products.index_add_(0, buckets, z[:, :, None] * z[:, None, :])
    products = ranks.total(products)
    total, sources = products.sum(0), int((products[:, 1, 1] > 0).sum())
    inverse = torch.linalg.pinv(total[:RATING, :RATING], rtol=1e-12, hermitian=True)
    slopes = inverse @ total[:RATING, RATING]
    scores = products[:, :RATING, RATING] - products[:, :RATING, :RATING] @ slopes
    error, freedom = (scores @ inverse[CONTRAST]).norm().item(), sources - len(slopes)
    if freedom < 1 or total[CONTRAST, CONTRAST] < 1e-12:
        return 1.0
    statistic = slopes[CONTRAST].item() / max(error * math.sqrt(sources / freedom), 1e-9)
    return float(stdtr(freedom, -statistic / CROSS_FITTING))


def pairs_p_value(survey: Survey, model: RewardModel, seed: int) -> float:
    """The same for other feedback: does it choose the text that the reward model would?"""
    parts = []
    for block, lead, is_tie in predicted_leads(survey, model, seed):
        # Either text may come first, or the side that won would be a constant.
        side = np.resize([1.0, -1.0], len(lead))
        z = np.c_[side * lead, np.ones(len(lead)), side * ~is_tie] * np.sqrt(block.weights)[:, None]
        parts.append((torch.tensor(z), torch.tensor(block.rows.buckets)))
    return dependence_p_value(parts, 3)
