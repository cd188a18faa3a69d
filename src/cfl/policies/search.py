"""Batched beam search and sampling. Neither reads from the device at every token."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from cfl.policies.network import Hypothesis, Ids
from cfl.policies.next_token import NextToken
from cfl.runtime.devices import autocast, summing_device
from cfl.runtime.fast_linear import fixed_weights

# How many tokens pass between looks at which outputs have ended.
CHECK_EVERY = {"cpu": 1, "cuda": 8, "mps": 1}


def sample_tokens(log_probs: Tensor, generator: Generator) -> Tensor:
    """Draw a token [B] from each row of log-probabilities [B, V].

    It inverts the cumulative sum in float64, so that rare tokens get their true share.
    """
    exact = summing_device(log_probs.device)
    cumulative = log_probs.exp().to(exact).cumsum(1, dtype=torch.float64)
    uniform = torch.rand(len(log_probs), 1, generator=generator, device=exact, dtype=torch.float64)
    tokens = torch.searchsorted(cumulative, (1 - uniform) * cumulative[:, -1:])[:, 0]
    return tokens.to(log_probs.device)


@fixed_weights()
def generate(
    model: NextToken, sources: Sequence[Ids], generator: Generator | None
) -> list[Hypothesis]:
    """Sample one output a source (Algorithm 2 of Kreutzer et al.), or search greedily."""
    device, count = model.network.device, len(sources)
    written = torch.zeros(count, model.max_length, dtype=torch.long, device=device)
    lengths = torch.zeros(count, dtype=torch.long, device=device)
    steps = torch.zeros(count, model.max_length, device=device)
    rows = torch.arange(count, device=device)
    running = torch.ones(count, dtype=torch.bool, device=device)
    tokens = None
    with autocast(device):
        state = model.network.start(sources)
        for position in range(model.max_length):
            log_probs = model.log_probs_at(position, state.next_hidden(tokens))
            if generator is None:
                tokens = log_probs.argmax(1)
            else:
                tokens = sample_tokens(log_probs, generator)
            written[rows, position] = tokens
            steps[rows, position] = log_probs.gather(1, tokens[:, None])[:, 0] * running
            lengths[rows] += running
            running = running & ~model.is_end(tokens)
            if (position + 1) % CHECK_EVERY[device.type] == 0 and not running.all():
                unfinished = running.nonzero()[:, 0]
                if not len(unfinished):
                    break
                state.select(unfinished)
                rows, running, tokens = rows[unfinished], running[unfinished], tokens[unfinished]
    return _hypotheses(written, lengths, steps.cpu().double().sum(1))


@fixed_weights()
def beam_search(model: NextToken, sources: Sequence[Ids], width: int) -> list[list[Hypothesis]]:
    """Give each source `width` outputs, best first by mean token log-probability.

    A search ends once so many outputs have ended, and no running one has a better mean than all.
    """
    if width == 1:
        return [[hypothesis] for hypothesis in generate(model, sources, None)]
    device, count = model.network.device, len(sources)
    finished = _Finished(count, width, model.max_length, device)
    rows = torch.arange(count, device=device)
    totals = torch.zeros(count, 1, device=device)
    written = torch.zeros(count, 1, 0, dtype=torch.long, device=device)
    tokens = None
    with autocast(device):
        state = model.network.start(sources)
        for position in range(model.max_length):
            log_probs = model.log_probs_at(position, state.next_hidden(tokens))
            shape, beams, vocabulary = totals.shape, totals.shape[1], log_probs.shape[1]
            extended = (totals.view(-1, 1) + log_probs).view(len(rows), -1)
            wanted = (1 + len(model.network.end_ids)) * width
            totals, flat = extended.topk(min(wanted, extended.shape[1]))
            parent, tokens = flat // vocabulary, flat % vocabulary
            written = torch.cat([_take(written, parent), tokens[..., None]], 2)
            is_end = model.is_end(tokens)
            ending = totals.masked_fill(~is_end, -torch.inf)
            finished.add(rows, written[:, :width], ending[:, :width])
            totals, best = totals.masked_fill(is_end, -torch.inf).topk(min(width, flat.shape[1]))
            written, tokens = _take(written, best), tokens.gather(1, best)
            first_beam = beams * torch.arange(len(rows), device=device)[:, None]
            parent = first_beam + parent.gather(1, best)
            finished.close(rows, totals[:, 0] / (position + 1))
            if (position + 1) % CHECK_EVERY[device.type] == 0:
                unfinished = (~finished.closed[rows] & totals[:, 0].isfinite()).nonzero()[:, 0]
                if not len(unfinished):
                    break
                rows, totals, written = rows[unfinished], totals[unfinished], written[unfinished]
                tokens, parent = tokens[unfinished], parent[unfinished]
            if parent.shape == shape:
                state.reorder(parent.flatten())
            else:
                state.select(parent.flatten())
            tokens = tokens.flatten()
    return finished.lists()


class _Finished:
    """The finished hypotheses of each source."""

    def __init__(self, count: int, width: int, max_length: int, device: torch.device) -> None:
        self.written = torch.zeros(count, width, max_length, dtype=torch.long, device=device)
        self.lengths = torch.ones(count, width, dtype=torch.long, device=device)
        self.totals = torch.full((count, width), -torch.inf, device=device)
        self.closed = torch.zeros(count, dtype=torch.bool, device=device)

    def close(self, rows: Tensor, best_running: Tensor) -> None:
        # Unlikely early endings can fill a list before the likeliest output is complete.
        leads = self.totals[rows, 0] / self.lengths[rows, 0] >= best_running
        self.closed[rows] |= self.totals[rows, -1].isfinite() & leads

    def add(self, rows: Tensor, written: Tensor, totals: Tensor) -> None:
        # A closed list stays as it is, so it does not depend on when its row leaves the batch.
        totals = totals.masked_fill(self.closed[rows, None], -torch.inf)
        length = written.shape[2]
        lengths = torch.cat([self.lengths[rows], torch.full_like(written[..., 0], length)], 1)
        totals = torch.cat([self.totals[rows], totals], 1)
        best = (totals / lengths).topk(self.totals.shape[1]).indices
        pooled = torch.cat([self.written[rows, :, :length], written], 1)
        self.written[rows, :, :length] = _take(pooled, best)
        self.lengths[rows], self.totals[rows] = lengths.gather(1, best), totals.gather(1, best)

    def lists(self) -> list[list[Hypothesis]]:
        parts = zip(self.written.cpu(), self.lengths.cpu(), self.totals.cpu(), strict=True)
        return [[h for h in _hypotheses(*part) if h.log_prob > -torch.inf] for part in parts]


def _take(written: Tensor, beams: Tensor) -> Tensor:
    """From tokens [B, K, L], those of the chosen `beams` [B, J], as [B, J, L]."""
    return written.gather(1, beams[..., None].expand(-1, -1, written.shape[2]))


def _hypotheses(written: Tensor, lengths: Tensor, totals: Tensor) -> list[Hypothesis]:
    rows = zip(written.tolist(), lengths.tolist(), totals.tolist(), strict=True)
    return [Hypothesis(ids[:length], total) for ids, length, total in rows]
