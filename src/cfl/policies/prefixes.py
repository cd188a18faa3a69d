"""The candidates of one source as a tree, so that a prefix they share is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cfl.policies.network import Ids, pad


@dataclass(frozen=True)
class PrefixTrees:
    """One row a source. A node is a token that the decoder reads; parents come before children."""

    tokens: Tensor
    depths: Tensor
    visible: Tensor
    """`visible[b, i, j]`: whether node j is node i or one of its ancestors."""
    predictors: Tensor
    """For each target token in order, the node that predicts it, in the flattened rows."""

    @classmethod
    def of(
        cls, openings: Sequence[Ids], targets: Sequence[Sequence[Ids]], device: torch.device
    ) -> "PrefixTrees":
        trees = [_grow(*pair) for pair in zip(openings, targets, strict=True)]
        width = max(len(tokens) for tokens, _, _ in trees)
        visible = np.tile(np.eye(width, dtype=bool), (len(trees), 1, 1))
        for row, (_, parents, _) in enumerate(trees):
            for node, parent in enumerate(parents[1:], 1):
                visible[row, node] |= visible[row, parent]
        predictors = [row * width + node for row, tree in enumerate(trees) for node in tree[2]]
        return cls(
            pad([tokens for tokens, _, _ in trees], device)[0],
            torch.tensor(visible.sum(2) - 1, device=device),
            torch.tensor(visible, device=device),
            torch.tensor(predictors, device=device),
        )

    def attention_bias(self) -> Tensor:
        # Finite in bfloat16 too, and when a model adds a mask of its own.
        return torch.where(self.visible, 0.0, -1e30)[:, None]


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
