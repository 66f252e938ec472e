"""Farthest point sampling in plain PyTorch."""

import torch
from torch import Tensor

from pc_completion_plugins.indexing import compute_squared_norm, gather_rows

ORIGIN_SQUARED_RADIUS = 1e-3


def farthest_point_sampling(points: Tensor, sample_count: int, skip_origin: bool) -> Tensor:
    min_distances = torch.full_like(points[..., 0], torch.inf)
    if skip_origin:
        min_distances = min_distances.masked_fill(compute_squared_norm(points) <= ORIGIN_SQUARED_RADIUS, -1.0)
    sample_indices = [points.new_zeros((points.shape[0], 1), dtype=torch.int64)]
    for _ in range(sample_count - 1):
        min_distances = torch.minimum(
            min_distances, compute_squared_norm(points - gather_rows(points, sample_indices[-1]))
        )
        sample_indices.append(min_distances.argmax(dim=1, keepdim=True))
    return torch.cat(sample_indices, dim=1).int()
