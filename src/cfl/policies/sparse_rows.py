"""A sparse matrix as plain tensors, and its product with weights that learn."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor


def as_tensors(matrix: csr_array, prefix: str = "") -> dict[str, Tensor]:
    """Give a compressed sparse matrix's arrays, by name.

    Only the columns in use are numbered, so that their weights fit in the processor's cache.
    """
    column, used = pd.factorize(matrix.indices)
    tensors = {
        "used_columns": torch.tensor(used, dtype=torch.int32),
        "row_starts": torch.tensor(matrix.indptr, dtype=torch.int32),
        "column": torch.tensor(column, dtype=torch.int32),
        "value": torch.tensor(matrix.data, dtype=torch.float32),
    }
    return {prefix + name: tensor for name, tensor in tensors.items()}


def product(matrix: Mapping[str, Tensor], weights: Tensor, prefix: str = "") -> Tensor:
    """Multiply an [N, D] matrix from `as_tensors` by weights [D], which gives [N]."""
    value, column, starts = (matrix[prefix + name] for name in ("value", "column", "row_starts"))
    rows, weights = len(starts) - 1, weights.index_select(0, matrix[prefix + "used_columns"])
    if weights.is_cpu and len(weights):
        arrays = value.numpy(), column.numpy(), starts.numpy()
        return _OnCpu.apply(weights, csr_array(arrays, shape=(rows, len(weights))))
    row = torch.repeat_interleave(starts.diff(), output_size=len(value))
    return weights.new_zeros(rows).index_add(0, row, weights.index_select(0, column) * value)


class _OnCpu(torch.autograd.Function):
    """There, SciPy's loops are several times as fast as gathering and scattering."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, matrix: csr_array) -> Tensor:
        ctx.matrix = matrix
        return torch.from_numpy(matrix @ weights.detach().numpy())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.matrix.T @ gradient.numpy()), None
