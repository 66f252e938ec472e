"""Tensor helpers shared by the references and the networks."""

import torch
from torch import Tensor


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Gather rows from every cloud of a batch.

    Args:
        values: (B, N, C).
        indices: (B, ...) integers in [0, N).

    Returns:
        (B, ..., C).
    """
    batch_size, row_count, channel_count = values.shape
    first_rows = torch.arange(batch_size, dtype=torch.int64, device=indices.device)[:, None] * row_count
    rows = values.flatten(0, 1).index_select(0, (indices.flatten(1) + first_rows).flatten())
    return rows.view(*indices.shape, channel_count)


def compute_squared_norm(offsets: Tensor) -> Tensor:
    """Compute (x*x + y*y) + z*z. All operator implementations sum in this order, so their ties agree.

    Args:
        offsets: (..., 3).

    Returns:
        (...) squared Euclidean norms.
    """
    x, y, z = offsets.unbind(-1)
    return (x * x + y * y) + z * z
