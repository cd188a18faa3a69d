"""The verdict that learning ends with."""

from collections.abc import Callable
from functools import partial

import torch

from cfl.estimators.intervals import Level
from cfl.evaluation.edits import Corrected, Edits
from cfl.evaluation.judge import Judge
from cfl.evaluation.seen_rows import SeenRows
from cfl.evaluation.sums import Evidence
from cfl.evaluation.targets import PolicyTarget
from cfl.evaluation.verdict import TO_SETTLE_DETERMINISTIC, Assessment, no_estimate
from cfl.logging.rated_logs import RatedLogs
from cfl.policies.base import Policy

ERROR_RATE = 0.05
CANNOT_JUDGE = (
    "can teach a model but cannot judge one, since how often an output wins depends on what it "
    "was put beside. Have a few hundred outputs rated with cfl review."
)


def verdict_on_held_out(
    policy: Policy, evidence: Evidence, rows: int, seed: int, has_start: bool = True
) -> Callable[[int], Assessment]:
    """Measure the start now. The result judges what was learned, after so many iterates.

    Without a start, it is judged against the logged ratings.
    """
    if not evidence.logs.are_stochastic:
        reason = "A deterministic log cannot show how other outputs would be rated."
        return lambda _: no_estimate(f"{reason} {TO_SETTLE_DETERMINISTIC}")
    if (kind := evidence.logs.stand_in) and not kind.can_judge:
        return lambda _: no_estimate(f"{kind.name.capitalize()} {CANNOT_JUDGE}")
    if not rows:
        return lambda _: no_estimate("No rows were held out. Evaluate the model on a new log.")
    by_token = all(log.is_sampled_from_network for log in evidence.logs)
    target = PolicyTarget(policy, by_token and not policy.takes_lists, seed)
    before, level = evidence.sums(target) if has_start else None, Level(1 - ERROR_RATE)
    # These rows also chose among the iterates, so the error rate is divided among them all.
    return lambda tried: Judge(evidence, level.shared_by(tried)).off_policy(target, before).whole


def edits_on_held_out(
    policy: Policy, logs: RatedLogs, seen: SeenRows
) -> Callable[[], Edits | None]:
    """Likewise for the distance to held-out corrections."""
    if (corrected := Corrected.of(logs, policy, seen, held_out_only=True)) is None:
        return lambda: None
    best = torch.no_grad()(partial(policy.best, corrected.inputs))
    before = best()
    return lambda: corrected.edits(before, best(), Level(1 - ERROR_RATE))
