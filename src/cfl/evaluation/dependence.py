"""Do the ratings depend on the output, and not only on the source? Without that, none is better.

The reward model rates each logged output above or below the others for its source, without having
seen that source's ratings. If the ratings follow those contrasts, they depend on the output.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import stdtr
from torch import Tensor

from cfl.evaluation.agreement import predicted_leads
from cfl.evaluation.terms import RatedBatch
from cfl.feedback.base import FeedbackItem
from cfl.feedback.screened import ScreenedFeedback
from cfl.records import Input
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.storage.folds import BUCKETS

# Each rating also trains the model that predicts the others, which can double the variance.
CROSS_FITTING = math.sqrt(2)
CONTRAST, RATING = 0, -1
ERROR_RATE = 0.05


def contrasts(rows: RatedBatch, log_probs: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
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


def prequential_p_value(scores: NDArray[np.float64], buckets: NDArray[np.int64]) -> float:
    """One-sided, that the mean score is 0. A score is a rating's residual times its prediction.

    The predictions must come from earlier rows alone. Rows of one bucket count as one.
    """
    totals = np.bincount(buckets, scores)
    count, size = np.count_nonzero(totals), np.linalg.norm(totals)
    return float(stdtr(count - 1, -totals.sum() / size)) if count > 1 else 1.0


def pairs_p_value(screened: ScreenedFeedback, model: RewardModel, seed: int) -> float:
    """The same for other feedback: does it choose the text that the reward model would?

    Each pair is taken in the order in which it stood, so that the constant takes up any liking
    for the first place.
    """
    leads, orders, buckets, weights, won = [], [], [], [], []
    for block, lead, is_tie in predicted_leads(screened, model, seed):
        leads.append(lead)
        won.append(~is_tie)
        orders.append(
            [
                _winners_place(*one)
                for one in zip(block.feedback_items, block.rows.inputs, strict=True)
            ]
        )
        buckets.append(block.rows.buckets)
        weights.append(block.weights)
    lead, side, bucket, weight, is_won = (
        np.concatenate([[], *parts]) for parts in (leads, orders, buckets, weights, won)
    )
    if ranks.total(float(side @ is_won)) <= 0:
        side[:] = 0
    # Where the order is unknown, either text may come first, or the winner would be a constant.
    side = np.where(side, side, np.resize([1.0, -1.0], len(side)))
    z = np.c_[side * lead, np.ones(len(lead)), side * is_won] * np.sqrt(weight)[:, None]
    return dependence_p_value([(torch.tensor(z), torch.tensor(bucket).long())], 3)


def _winners_place(feedback_item: FeedbackItem, item: Input) -> int:
    """1 if the chosen text stood first, -1 if the other did, and 0 if that is unknown."""
    first = feedback_item.stood_first([candidate.text for candidate in item.candidates])
    if first is None or feedback_item.pair is None:
        return 0
    return 1 if first == feedback_item.pair.chosen else -1
