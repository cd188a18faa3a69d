"""Do the ratings depend on the output, and not only on the source? Without that, none is better.

The reward model rates each logged output above or below the others for its source, without having
seen that source's ratings. If the ratings follow those contrasts, they depend on the output.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr
from torch import Tensor

from cfl.evaluation.reward_checks.agreement import predicted_leads
from cfl.evaluation.weighting.terms import RatedBatch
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
    """Return the rows [B, 6] and the buckets [B] that `dependence_p_value` takes.

    They come from each entry's log-probability before learning, and its prediction, both [N].
    """
    # Of a text that is listed twice, the model was fitted on the first entry.
    shown = predicted[rows.lists.argmax(rows.shown.double())]
    mean = rows.lists.sum(log_probs.exp() * predicted)
    spread = rows.lists.sum(log_probs.exp() * (predicted - mean[rows.row]).square()).sqrt()
    # The list's mean and spread stand for all that the model knows of the source.
    of_source = (torch.ones_like(mean), mean, mean.square(), spread)
    return torch.stack([shown - mean, *of_source, rows.reward], 1), rows.bucket


def dependence_p_value(parts: Iterable[tuple[Tensor, Tensor]], columns: int = 6) -> float:
    """Test, one-sidedly, whether the ratings rise with the contrast, in a linear regression.

    Each part has rows [B, columns] and their buckets [B], which are the independent units. A row
    holds the contrast, then 1 and whatever else describes the source, and last the rating.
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
    """Test, one-sidedly, whether the mean of the scores [B] is above 0.

    A score is a rating's residual times its prediction, which must come from earlier rows alone.
    Rows that have the same of the buckets [B] count as one.
    """
    totals = np.bincount(buckets, scores)
    count, size = np.count_nonzero(totals), np.linalg.norm(totals)
    return float(stdtr(count - 1, -totals.sum() / size)) if count > 1 else 1.0


def pairs_p_value(screened: ScreenedFeedback, model: RewardModel, seed: int) -> float:
    """Test whether pairs of texts are decided as the reward model would decide them.

    Each pair is taken in the order in which it stood, so that the constant takes up any liking
    for the first place.
    """
    leads, places, buckets, weights, decided = [], [], [], [], []
    for block, lead, is_tie in predicted_leads(screened, model, seed):
        leads.append(lead)
        places.append(list(map(_winners_place, block.feedback_items, block.rows.inputs)))
        buckets.append(block.rows.buckets)
        weights.append(block.weights)
        decided.append(~is_tie)
    lead, place, is_decided = _joined(leads), _joined(places), _joined(decided)
    if ranks.total(float(place @ is_decided)) <= 0:
        place[:] = 0
    # Where the order is unknown, either text may come first, or the winner would be a constant.
    place = np.where(place, place, np.resize([1.0, -1.0], len(place)))
    z = np.c_[place * lead, np.ones(len(lead)), place * is_decided]
    z *= np.sqrt(_joined(weights))[:, None]
    return dependence_p_value([(torch.tensor(z), torch.tensor(_joined(buckets)).long())], 3)


def _joined(blocks: Iterable[ArrayLike]) -> NDArray[np.float64]:
    return np.concatenate([[], *blocks])


def _winners_place(feedback_item: FeedbackItem, item: Input) -> int:
    """1 if the chosen text stood first, -1 if the other did, and 0 if that is unknown."""
    first = feedback_item.first_seen([candidate.text for candidate in item.candidates])
    if first is None or feedback_item.pair is None:
        return 0
    return 1 if first == feedback_item.pair.chosen else -1
