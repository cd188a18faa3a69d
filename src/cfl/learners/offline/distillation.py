"""Teaching a network the reward model's order within each list.

A counterfactual objective moves only outputs that are likely already. This term moves them all.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cfl.learners.offline.batches import Batch
from cfl.learners.offline.lessons.networks import SHARPNESS, NetworkTutor

# In standard deviations of the rewards: a lead of this much makes an output a clear favourite.
CLEAR_LEAD = 0.15
# The shown output's own rating counts for this share, beside the prediction of it.
OWN_RATING = 0.2


@dataclass(frozen=True)
class Distillation:
    reward_deviation: float

    def loss(self, batch: Batch, log_probs: Tensor, predicted: Tensor) -> Tensor:
        """Summed over the rows, in the rewards' units. Both tensors are [N]."""
        merit = predicted + OWN_RATING * batch.shown * (batch.reward[batch.row] - predicted)
        moved = log_probs - batch.start_log_probs
        one, other = (batch.row[:, None] == batch.row).triu(1).nonzero(as_tuple=True)
        chance = ((merit[one] - merit[other]) / (CLEAR_LEAD * self.reward_deviation)).sigmoid()
        odds = SHARPNESS * (moved[one] - moved[other])
        losses = binary_cross_entropy_with_logits(odds, chance.to(odds), reduction="none")
        pairs_of_row = batch.row[one].bincount()[batch.row[one]]
        return NetworkTutor.weight * self.reward_deviation * (losses / pairs_of_row).sum()
