"""k nearest neighbours in plain PyTorch."""

from torch import Tensor

from pc_completion_plugins.indexing import compute_squared_norm


def nearest_neighbours(query: Tensor, support: Tensor, neighbour_count: int) -> Tensor:
    squared_distances = compute_squared_norm(query[:, :, None] - support[:, None])
    return squared_distances.argsort(dim=-1, stable=True)[..., :neighbour_count].int()
