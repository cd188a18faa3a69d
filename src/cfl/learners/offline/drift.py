"""How far the network that learns is from the one that wrote the log."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from cfl.logging.schema import Rows
from cfl.policies.neural import NeuralDecoder

DRIFT_ROWS = 128


@dataclass(frozen=True)
class Drift:
    """Mean absolute differences in log-probability, in nats."""

    per_token: float
    per_output: float


@torch.no_grad()
def measure_drift(policy: NeuralDecoder, blocks: Iterable[Rows]) -> Drift | None:
    """Rescore some logged outputs. A quantised decoder's error compounds from token to token."""
    rows = next(iter(blocks))
    rows = rows.take([row for row, o in enumerate(rows.outputs) if o.token_ids][:DRIFT_ROWS])
    if not len(rows):
        return None
    if rows.sampled_by_token:
        stored, now = (
            rows.log_propensities.tolist(),
            policy.log_prob(rows.inputs, rows.outputs).tolist(),
        )
    else:
        listed = [
            next((c for c in item.candidates if c.token_ids == output.token_ids), None)
            for item, output in zip(rows.inputs, rows.outputs, strict=True)
        ]
        stored = [c.features.get("log_prob", torch.nan) if c else torch.nan for c in listed]
        now = [c.features["log_prob"] for c in policy.as_candidates(rows.inputs, rows.outputs)]
    gaps = (torch.tensor(now) - torch.tensor(stored)).abs()
    known = gaps.isfinite() & torch.tensor([bool(item.text.strip()) for item in rows.inputs])
    if not known.any():
        return None
    tokens = torch.tensor([len(output.token_ids or ()) for output in rows.outputs])
    return Drift((gaps[known].sum() / tokens[known].sum()).item(), gaps[known].mean().item())
