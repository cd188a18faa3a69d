"""Pairs of outputs for preference feedback: Algorithm 3 of Kreutzer et al."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from cfl.policies.network import Ids
from cfl.policies.next_token import NextToken
from cfl.policies.search import generate, sample_tokens
from cfl.runtime.devices import autocast, summing_device

POSITIONS_AT_ONCE = 256


def sample_pairs(
    model: NextToken, sources: Sequence[Ids], generator: Generator
) -> tuple[list[list[Ids]], Tensor]:
    """For B sources, give the first and the second outputs, and each pair's log-probability [B].

    Every token is drawn after the greedy output's history. The second output takes the token at
    one random position from p⁻. An output ends at its own end token, or with the greedy one.
    """
    device = model.network.device
    greedy = [hypothesis.ids for hypothesis in generate(model, sources, None)]
    with autocast(device):
        hidden = model.network.hidden_states(sources, [[ids] for ids in greedy])
    lengths = torch.tensor([len(ids) for ids in greedy], device=device)
    owner = torch.repeat_interleave(lengths, output_size=len(hidden))
    starts = lengths.cumsum(0) - lengths
    forced = torch.arange(len(hidden), device=device) - starts[owner] == model.max_length - 1
    free = lengths.clamp(max=max(model.max_length - 1, 1))
    exact = summing_device(device)
    flipped = (torch.rand(len(sources), generator=generator, device=exact).to(device) * free).long()
    positive = torch.ones(len(hidden), device=device)
    sides, log_prob = [], torch.zeros(len(sources), dtype=torch.float64, device=exact)
    for sign in (positive, positive.index_fill(0, starts + flipped, -1.0)):
        with torch.no_grad():
            parts = zip(hidden.split(POSITIONS_AT_ONCE), sign.split(POSITIONS_AT_ONCE), strict=True)
            tokens = torch.cat([sample_tokens(model.log_probs(*p), generator) for p in parts])
        tokens = tokens.masked_fill(forced, model.network.end_ids[0])
        ends = model.is_end(tokens).long()
        ends_before = ends.cumsum(0) - ends
        shown = ends_before == ends_before[starts][owner]
        values = model.of_tokens(hidden, tokens, sign).masked_fill(~shown | forced, 0.0)
        log_prob = log_prob.index_add(0, owner.to(exact), values.to(exact).double())
        counts = torch.zeros_like(lengths).index_add(0, owner, shown.long()).tolist()
        flat = tokens.tolist()
        side: list[Ids] = [flat[s : s + n] for s, n in zip(starts.tolist(), counts, strict=True)]
        sides.append(side)
    return sides, log_prob
