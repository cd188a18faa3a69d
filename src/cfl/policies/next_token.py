"""The one definition of a network's next-token distribution, for sampling and for scoring."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from cfl.policies.network import Ids, Network
from cfl.policies.prefix_trees import distinct_steps
from cfl.policies.prompts import Decoding
from cfl.runtime.devices import autocast, send, summing_device

# Logits exist for only this many (token, vocabulary entry) pairs at a time.
LOGITS_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 27, "mps": 1 << 25}


class NextToken:
    def __init__(self, network: Network, decoding: Decoding) -> None:
        self.network, self.decoding = network, decoding
        self.max_length = min(decoding.max_length, network.max_target_length)
        self._banned = send(torch.tensor(network.banned_ids, dtype=torch.long), network.device)
        self._ends = send(torch.tensor(network.end_ids, dtype=torch.long), network.device)

    def is_end(self, tokens: Tensor) -> Tensor:
        return (tokens[..., None] == self._ends).any(-1)

    def log_probs(self, hidden: Tensor, sign: Tensor | None = None) -> Tensor:
        """Hidden states [T, H] to log-probabilities [T, V] in float32.

        Where `sign`, [T], is -1, they are those of p⁻.
        """
        with autocast(self.network.device):
            logits = self.network.project(hidden).float()
        if self.decoding.temperature != 1:
            logits = logits / self.decoding.temperature
        if sign is not None:
            logits = logits * sign[:, None]
        if len(self._banned):
            logits = logits.index_fill(1, self._banned, -torch.inf)
        if self.decoding.truncates:
            logits = logits.masked_fill(self._truncated(logits.detach()), -torch.inf)
        return logits.log_softmax(1)

    def log_probs_at(self, position: int, hidden: Tensor) -> Tensor:
        """As `log_probs`, but the last position allows only the end token."""
        log_probs = self.log_probs(hidden)
        if position == self.max_length - 1:
            return torch.full_like(log_probs, -torch.inf).index_fill(1, self._ends[:1], 0.0)
        return log_probs

    def _truncated(self, logits: Tensor) -> Tensor:
        """[T, V]: which tokens top-k and top-p leave out."""
        ranked = logits.sort(1, descending=True).values[:, : self.decoding.top_k]
        probabilities = ranked.softmax(1)
        inside = probabilities.cumsum(1) - probabilities < (self.decoding.top_p or torch.inf)
        return logits < ranked.gather(1, inside.sum(1, keepdim=True) - 1)

    def of_tokens(self, hidden: Tensor, tokens: Tensor, sign: Tensor | None = None) -> Tensor:
        """The log-probability [T] of `tokens` [T] after `hidden` [T, H], a few at a time."""
        size = LOGITS_AT_ONCE[hidden.device.type] // self.network.vocabulary_size
        parts = []
        for start in range(0, len(hidden), size):
            span = slice(start, start + size)
            arguments = (hidden[span], tokens[span], None if sign is None else sign[span])
            if not torch.is_grad_enabled() or len(hidden) <= size:
                parts.append(self._gather(*arguments))
            elif self.network.projection_is_frozen:
                parts.append(self._linearised(*arguments))
            else:
                parts.append(checkpoint(self._gather, *arguments, use_reentrant=False))
        return torch.cat(parts)

    def _gather(self, hidden: Tensor, tokens: Tensor, sign: Tensor | None) -> Tensor:
        return self.log_probs(hidden, sign).gather(1, tokens[:, None])[:, 0]

    def _linearised(self, hidden: Tensor, tokens: Tensor, sign: Tensor | None) -> Tensor:
        """Take the gradient at once and keep only that, which spares computing logits twice."""
        point = hidden.detach().requires_grad_()
        values = self._gather(point, tokens, sign)
        gradient = torch.autograd.grad(values.sum(), point)[0]
        return values.detach() + ((hidden - hidden.detach()) * gradient).sum(1)

    def of_sequences(self, sources: Sequence[Ids], targets: Sequence[Sequence[Ids]]) -> Tensor:
        """log p of all N targets of all the sources, in order, as [N] in float64."""
        values = self.of_steps(sources, targets)
        lengths = torch.tensor([len(target) for group in targets for target in group])
        owner = send(torch.repeat_interleave(lengths), values.device)
        return values.new_zeros(len(lengths)).index_add(0, owner, values)

    def of_steps(self, sources: Sequence[Ids], targets: Sequence[Sequence[Ids]]) -> Tensor:
        """The same for each of their T tokens, as [T]."""
        flat = [target for group in targets for target in group]
        device = self.network.device
        with autocast(device):
            hidden = self.network.hidden_states(sources, targets)
        tokens = torch.tensor([token for target in flat for token in target])
        places, numbers = (torch.tensor(part) for part in distinct_steps(targets))
        forced = torch.tensor([i == self.max_length - 1 for t in flat for i in range(len(t))])
        values = self.of_tokens(
            hidden.index_select(0, send(places, device)), send(tokens[places], device)
        )
        exact = summing_device(device)
        values = values.to(exact).double().index_select(0, send(numbers, exact))
        return values.masked_fill(send(forced, exact), 0.0)
