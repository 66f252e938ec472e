"""k nearest neighbours."""

import torch
from torch import Tensor

from pc_completion_plugins.nearest_neighbours import cpu, cuda, reference
from pc_completion_plugins.registry import register


def _allocate_output(query: Tensor, support: Tensor, neighbour_count: int) -> Tensor:
    return query.new_empty((*query.shape[:2], neighbour_count), dtype=torch.int32)


_run = register(
    "nearest_neighbours(Tensor query, Tensor support, int count) -> Tensor",
    reference=reference.nearest_neighbours,
    cpu=cpu.nearest_neighbours,
    cuda=cuda.LAUNCHER,
    allocate_output=_allocate_output,
)


def nearest_neighbours(query: Tensor, support: Tensor, neighbour_count: int) -> Tensor:
    """Find the exact k nearest support points of every query.

    Args:
        query: (B, Q, 3).
        support: (B, S, 3).
        neighbour_count: k, between 1 and S.

    Returns:
        (B, Q, k) int32 indices into `support`, by ascending distance. Ties resolve to the lowest index.
    """
    if not 1 <= neighbour_count <= support.shape[1]:
        raise ValueError(
            f"neighbour_count must be between 1 and the {support.shape[1]} points of support, "
            f"got {neighbour_count}"
        )
    return _run(query.detach(), support.detach(), neighbour_count)
