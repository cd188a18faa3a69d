"""Checks on the policy that learns: is it the one that wrote the log, and can it still write?"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from cfl.logging.scale import Scale
from cfl.logging.schema import Rows
from cfl.policies.neural import NeuralDecoder
from cfl.policies.policy import Policy
from cfl.records import Input, Output
from cfl.rewards.base import RewardModel
from cfl.rewards.simulated import SentenceMetric
from cfl.texts import canonical

# Below this share of logged outputs in its own lists, the start is another system.
MIN_LISTED = 0.5
# A predicted shortfall counts from this share of the rewards' standard deviation.
NOTABLE_SHORTFALL = 0.1
DRIFT_ROWS = 128
# A network runs on if, of so many sources, this share more than before reach the length limit.
RUN_ON_SOURCES = 64
RUN_ON_RISE = 0.25


@dataclass(frozen=True)
class StartComparison:
    """How the starting policy's outputs compare with the logged ones."""

    listed: float
    """The share of logged outputs that the start's lists contain."""
    chrf: float
    """The chrF of its best outputs against the logged ones, in [0, 1]."""
    predicted_gain: float
    """The reward model's gain for its best outputs over the logged ones."""
    warning: str | None


def compare_start_with_log(
    policy: Policy, rows: Rows, reward_model: RewardModel, scale: Scale
) -> StartComparison:
    """Compare the policy with some logged rows, which have the lists that it will learn on."""
    if policy.chooses_from_lists or rows.have_outside_lists:
        outputs = policy.best(rows.inputs)
    else:
        outputs = [item.candidates[0].text for item in rows.inputs]
    listed = float(np.mean(list(map(_is_listed, rows.texts, rows.inputs))))
    chrf = float(np.mean(list(map(SentenceMetric("chrf"), outputs, rows.texts))))
    sources = [replace(item, candidates=()) for item in rows.inputs]
    gains = reward_model(sources, outputs) - reward_model(sources, rows.texts)
    gain, error = float(gains.mean()), gains.std() / np.sqrt(len(gains))
    faults = []
    if listed < MIN_LISTED:
        faults.append(
            f"is unlike the system that wrote the log: its lists hold {listed:.0%} of the logged "
            f"outputs, and its best outputs have a chrF of {100 * chrf:.0f} against them"
        )
    if -gain > max(2 * error, NOTABLE_SHORTFALL * rows.rewards.std()):
        shortfall = scale.gain(-gain).lstrip("+")
        faults.append(f"is rated below the logged outputs, by a predicted {shortfall} ({scale})")
    warning = (
        f"The starting policy {'; and it '.join(faults)}. A gain over it may still be a loss "
        "against what is in production. Check --policy and --prefix."
    )
    return StartComparison(listed, chrf, gain, warning if faults else None)


def _is_listed(text: str, item: Input) -> bool:
    return canonical(text) in {canonical(candidate.text) for candidate in item.candidates}


@dataclass(frozen=True)
class Drift:
    """How far a network's log-probabilities are from the logged ones: mean gaps, in nats."""

    per_token: float
    per_output: float


@torch.no_grad()
def measure_drift(decoder: NeuralDecoder, blocks: Iterable[Rows]) -> Drift | None:
    """Rescore the first block's logged outputs, or give None if the log has no scores of them.

    A quantised decoder's error compounds from token to token.
    """
    rows = next(iter(blocks))
    with_tokens = [row for row, output in enumerate(rows.outputs) if output.token_ids]
    if not with_tokens:
        return None
    rows = rows.take(with_tokens[:DRIFT_ROWS])
    if rows.sampled_by_token:
        logged = rows.log_propensities.tolist()
        rescored = decoder.log_prob(rows.inputs, rows.outputs).tolist()
    else:
        logged = list(map(_listed_log_prob, rows.inputs, rows.outputs))
        candidates = decoder.as_candidates(rows.inputs, rows.outputs)
        rescored = [candidate.features["log_prob"] for candidate in candidates]
    gaps = (torch.tensor(rescored) - torch.tensor(logged)).abs()
    known = gaps.isfinite() & torch.tensor([bool(item.text.strip()) for item in rows.inputs])
    if not known.any():
        return None
    tokens = torch.tensor([len(output.token_ids or ()) for output in rows.outputs])
    return Drift((gaps[known].sum() / tokens[known].sum()).item(), gaps[known].mean().item())


def _listed_log_prob(item: Input, output: Output) -> float:
    for candidate in item.candidates:
        if candidate.token_ids == output.token_ids:
            return candidate.features.get("log_prob", math.nan)
    return math.nan


def watch_for_running_on(
    policy: Policy, inputs: Sequence[Input], reward_model: RewardModel
) -> Callable[[], bool]:
    """Decode some inputs now, before learning, and give a check to call after it.

    The check is true if many more outputs reach the length limit, and are predicted to be worse.
    Scores on lists cannot show that.
    """
    limit = None if policy.chooses_from_lists else policy.decoder.length_limit
    if limit is None:
        return lambda: False
    sources = [replace(item, candidates=()) for item in inputs[:RUN_ON_SOURCES]]

    def cut_share_and_rating() -> tuple[float, float]:
        outputs = [candidates[0] for candidates in policy.candidates(sources)]
        cut_share = np.mean([len(output.token_ids or ()) >= limit for output in outputs])
        ratings = reward_model(sources, [output.text for output in outputs])
        return float(cut_share), float(ratings.mean())

    start_cut_share, start_rating = cut_share_and_rating()

    def runs_on() -> bool:
        cut_share, rating = cut_share_and_rating()
        # Under a tight limit, longer outputs may be just what the ratings ask for.
        return cut_share - start_cut_share >= RUN_ON_RISE and rating < start_rating

    return runs_on
