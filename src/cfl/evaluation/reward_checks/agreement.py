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
    """The kind of feedback that gave the pairs."""
    pairs: int
    """Without the ties."""
    accuracy: float


def predicted_leads(
    screened: ScreenedFeedback, model: RewardModel, seed: int
) -> Iterator[tuple[FeedbackBatch, NDArray[np.float64], NDArray[np.bool_]]]:
    """Yield this rank's feedback that has a pair of texts, block by block.

    With each block come how far the model puts each chosen text ahead, and the ties, both [B].
    """
    for log in screened.logs:
        for block in screened.batches(log, SAMPLED_PAIRS, seed):
            with_pair = [row for row, feedback in enumerate(block.feedback_items) if feedback.pair]
            block = block.take(with_pair[ranks.share(len(with_pair))])
            pairs = [feedback.pair for feedback in block.feedback_items if feedback.pair]
            if not pairs:
                continue
            inputs = list(map(_input_for_both, block.rows.inputs, pairs))
            texts = [pair.chosen for pair in pairs] + [pair.rejected for pair in pairs]
            chosen, rejected = np.split(model(inputs + inputs, texts), 2)
            yield block, chosen - rejected, np.array([pair.tie for pair in pairs])


def _input_for_both(item: Input, pair: Preference) -> Input:
    """Give a list that has both texts. As bare texts, their odd looks would outweigh the rest."""
    texts = sorted((pair.chosen, pair.rejected))
    listed = {canonical(candidate.text) for candidate in item.candidates}
    if listed.issuperset(texts):
        return item
    return replace(item, candidates=list(map(Candidate, texts)))


def agreement(screened: ScreenedFeedback, model: RewardModel) -> Agreement | None:
    """Measure how often the model prefers the chosen text. It is None if every pair is a tie."""
    blocks = [lead[~is_tie] for _, lead, is_tie in predicted_leads(screened, model, 0)]
    leads = np.concatenate([[], *blocks])
    if not len(leads):
        return None
    return Agreement(screened.kind.name, len(leads), float(np.sign(leads).mean() + 1) / 2)
