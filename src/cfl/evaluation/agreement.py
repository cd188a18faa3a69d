"""Whether a reward model picks the same of two texts as the users did."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cfl.feedback.screened import FeedbackBatch, ScreenedFeedback
from cfl.records import Candidate, Input, Preference
from cfl.rewards.base import RewardModel
from cfl.runtime import ranks
from cfl.texts import canonical

SAMPLED_PAIRS = 5000


@dataclass(frozen=True)
class Agreement:
    kind: str
    pairs: int
    """Without the ties."""
    accuracy: float


def predicted_leads(
    screened: ScreenedFeedback, model: RewardModel, seed: int
) -> Iterator[tuple[FeedbackBatch, NDArray[np.float64], NDArray[np.bool_]]]:
    """This rank's lessons with a pair, how far the model puts its winner ahead, and the ties."""
    for block in (b for log in screened.logs for b in screened.blocks(log, SAMPLED_PAIRS, seed)):
        block = block.take([k for k, one in enumerate(block.feedback_items) if one.pair])
        block = block.take(range(len(block))[ranks.share(len(block))])
        if pairs := [
            feedback_item.pair for feedback_item in block.feedback_items if feedback_item.pair
        ]:
            texts = [pair.chosen for pair in pairs] + [pair.rejected for pair in pairs]
            chosen, rejected = np.split(
                model(2 * list(map(_alike, block.rows.inputs, pairs)), texts), 2
            )
            yield block, chosen - rejected, np.array([pair.tie for pair in pairs])


def _alike(item: Input, pair: Preference) -> Input:
    """Both texts must be judged in one way: as entries of a list, or as bare texts."""
    texts = sorted((pair.chosen, pair.rejected))
    if not item.candidates:
        return replace(item, candidates=list(map(Candidate, texts)))
    listed = {canonical(candidate.text) for candidate in item.candidates}
    return item if listed.issuperset(texts) else replace(item, candidates=())


def agreement(screened: ScreenedFeedback, model: RewardModel) -> Agreement | None:
    leads = np.concatenate(
        [[], *(lead[~tie] for _, lead, tie in predicted_leads(screened, model, 0))]
    )
    if not len(leads):
        return None
    return Agreement(screened.kind.name, len(leads), float(np.sign(leads).mean() + 1) / 2)
