"""The candidates of one source as a tree, so that a prefix they share is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cfl.policies.network import Ids, pad
from cfl.runtime.devices import send

# Wider rows waste less on padding, and more on attention between unrelated nodes.
ROW_NODES = 192
# Finite in bfloat16 too, and when a model adds a mask of its own.
HIDDEN = -1e30


@dataclass(frozen=True)
class PrefixTrees:
    """One tree a source, packed several to a row so that little padding is left.

    A node is a token that the decoder reads. Parents come before their children.
    """

    members: Sequence[Sequence[int]]
    """The sources of each row."""
    tokens: Tensor
    sources: Tensor
    depths: Tensor
    """These three are [R, L]: each node's token, its source and its distance from the root."""
    visible: Tensor
    """[R, L, L]: at [r, i, j], whether node j is node i or one of its ancestors."""
    predictors: Tensor
    """[T]: for each target token in order, the node that predicts it, in the flattened rows."""

    @classmethod
    def of(
        cls, openings: Sequence[Ids], targets: Sequence[Sequence[Ids]], device: torch.device
    ) -> "PrefixTrees":
        tokens, parents, predictors = zip(*map(_grow, openings, targets), strict=True)
        members = _pack([len(nodes) for nodes in tokens])
        ids, sources = packed(tokens, members, device)
        width, starts = ids.shape[1], {}
        visible = np.tile(np.eye(width, dtype=bool), (len(members), 1, 1))
        for row, packed_sources in enumerate(members):
            start = 0
            for source in packed_sources:
                starts[source] = row * width + start
                for node, parent in enumerate(parents[source][1:], 1):
                    visible[row, start + node] |= visible[row, start + parent]
                start += len(tokens[source])
        flat = [starts[source] + node for source, nodes in enumerate(predictors) for node in nodes]
        arrays = (visible.sum(2) - 1, visible, flat)
        return cls(members, ids, sources, *(send(torch.tensor(a), device) for a in arrays))

    def attention_bias(self) -> Tensor:
        """[R, 1, L, L]."""
        return torch.where(self.visible, 0.0, HIDDEN)[:, None]


def packed(
    sequences: Sequence[Ids], members: Sequence[Sequence[int]], device: torch.device
) -> tuple[Tensor, Tensor]:
    """Each row's sequences end to end, and each token's sequence or -1 for padding: [R, L]."""
    ids, real = pad([[token for i in row for token in sequences[i]] for row in members], device)
    owners, _ = pad([[i for i in row for _ in sequences[i]] for row in members], device)
    return ids, owners.masked_fill(~real, -1)


def _pack(sizes: Sequence[int]) -> list[list[int]]:
    """Put each tree, largest first, in the emptiest row."""
    count = max(1, sum(sizes) // max(ROW_NODES, *sizes))
    rows: list[list[int]] = [[] for _ in range(count)]
    loads = np.zeros(count)
    for index in sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True):
        row = loads.argmin()
        rows[row].append(index)
        loads[row] += sizes[index]
    return rows


def _grow(opening: Ids, targets: Sequence[Ids]) -> tuple[list[int], list[int], list[int]]:
    tokens, parents, predictors = list(opening), list(range(-1, len(opening) - 1)), []
    children: dict[tuple[int, int], int] = {}
    for target in targets:
        node = len(opening) - 1
        predictors.append(node)
        for token in target[:-1]:
            if (node, token) not in children:
                children[node, token] = len(tokens)
                tokens.append(token)
                parents.append(node)
            node = children[node, token]
            predictors.append(node)
    return tokens, parents, predictors


def distinct_steps(targets: Sequence[Sequence[Ids]]) -> tuple[list[int], list[int]]:
    """Among all target tokens: the first place of each (prefix, token), and each one's number."""
    numbers: dict[tuple[int, int], int] = {}
    first_places: list[int] = []
    number_at: list[int] = []
    for source, group in enumerate(targets):
        for target in group:
            step = -1 - source
            for token in target:
                step = numbers.setdefault((step, token), len(numbers))
                if step == len(first_places):
                    first_places.append(len(number_at))
                number_at.append(step)
    return first_places, number_at
