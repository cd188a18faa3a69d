"""Scoring with T5 on packed prefix trees.

T5 knows positions only through the attention bias that each stack's first layer hands on to the
others. Replacing those biases lets one row hold several sources and all their candidates.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cfl.policies.network import Ids
from cfl.policies.prefix_trees import HIDDEN, PrefixTrees, packed

MODEL_TYPES = ("t5", "mt5")


def fuse_norms(model: nn.Module) -> None:
    """On a GPU, PyTorch's own is one kernel where T5's takes six."""
    for module in model.modules():
        if type(module).__name__ in ("T5LayerNorm", "MT5LayerNorm"):
            module.forward = partial(_rms_norm, module)


def _rms_norm(norm: Any, hidden: Tensor) -> Tensor:
    return nn.functional.rms_norm(
        hidden.float(), norm.weight.shape, norm.weight, norm.variance_epsilon
    )


def hidden_of_trees(
    model: Any,
    run_decoder: Callable[[Tensor, None, Tensor], Tensor],
    sources: Sequence[Ids],
    trees: PrefixTrees,
) -> Tensor:
    """Give the hidden state [T, H] that predicts each of the trees' target tokens, in order."""
    ids, owners = packed(sources, trees.members, trees.tokens.device)
    encoding = model.get_encoder().block[0].layer[0].SelfAttention
    first = model.get_decoder().block[0].layer
    decoding, crossing = first[0].SelfAttention, first[1].EncDecAttention
    width = trees.tokens.shape[1]
    by_distance = decoding.compute_bias(width, width)[0, :, -1].flip(1)
    distance = (trees.depths[:, :, None] - trees.depths[:, None, :]).clamp(min=0)
    source_bias = encoding.compute_bias(ids.shape[1], ids.shape[1])
    with (
        _biased(encoding, source_bias + _separating_bias(owners, owners)),
        _biased(decoding, by_distance[:, distance].transpose(0, 1) + trees.attention_bias()),
        _biased(crossing, _separating_bias(trees.sources, owners)),
    ):
        hidden = run_decoder(model.get_encoder()(input_ids=ids)[0], None, trees.tokens)
    return hidden.flatten(0, 1).index_select(0, trees.predictors)


def _separating_bias(queries: Tensor, keys: Tensor) -> Tensor:
    """From owners [R, Q] and [R, K], a bias [R, 1, Q, K] that keeps sources apart."""
    return torch.where(queries[:, None, :, None] == keys[:, None, None, :], 0.0, HIDDEN)


def _biased(attention: nn.Module, bias: Tensor) -> Any:
    bias = bias.contiguous()

    def replace_bias(_: nn.Module, given: Any, named: dict[str, Any]) -> tuple[Any, Any]:
        return given, named | {"position_bias": bias}

    return attention.register_forward_pre_hook(replace_bias, with_kwargs=True)
