"""Whether the policy that learning starts from is the system that wrote the log."""

from dataclasses import dataclass, replace

import numpy as np

from cfl.logging.scale import Scale
from cfl.logging.schema import Rows
from cfl.policies.policy import Policy
from cfl.rewards.base import RewardModel
from cfl.rewards.simulated import SentenceMetric
from cfl.texts import canonical

# Below this share of logged outputs in its own lists, the start is another system.
MIN_LISTED = 0.5
# A predicted shortfall counts from this share of the rewards' standard deviation.
NOTABLE_SHORTFALL = 0.1


@dataclass(frozen=True)
class StartComparison:
    listed: float
    """The share of logged outputs that the start's lists hold."""
    chrf: float
    """Of its best outputs against the logged ones, in [0, 1]."""
    predicted_gain: float
    """Of its best outputs over the logged ones, by the reward model."""
    warning: str | None


def compare_start_with_log(
    policy: Policy, rows: Rows, model: RewardModel, scale: Scale
) -> StartComparison:
    """`rows` have the lists that the policy will learn on."""
    firsts = [item.candidates[0].text for item in rows.inputs]
    best = (
        policy.best(rows.inputs) if policy.chooses_from_lists or rows.have_outside_lists else firsts
    )
    pairs = zip(rows.inputs, rows.texts, strict=True)
    listed = float(
        np.mean([canonical(y) in {canonical(c.text) for c in item.candidates} for item, y in pairs])
    )
    chrf = float(np.mean(list(map(SentenceMetric("chrf"), best, rows.texts))))
    texts = [replace(item, candidates=()) for item in rows.inputs]
    gains = model(texts, best) - model(texts, rows.texts)
    error = gains.std() / np.sqrt(len(gains))
    faults = []
    if listed < MIN_LISTED:
        faults.append(
            f"is unlike the system that wrote the log: its lists hold {listed:.0%} of the logged "
            f"outputs, and its best outputs have a chrF of {100 * chrf:.0f} against them"
        )
    if -gains.mean() > max(2 * error, NOTABLE_SHORTFALL * rows.rewards.std()):
        shortfall = scale.gain(-gains.mean()).lstrip("+")
        faults.append(f"is rated below the logged outputs, by a predicted {shortfall} ({scale})")
    warning = (
        f"The starting policy {'; and it '.join(faults)}. A gain over it may still be a loss "
        "against what is in production. Check --policy and --prefix."
    )
    return StartComparison(listed, chrf, float(gains.mean()), warning if faults else None)
