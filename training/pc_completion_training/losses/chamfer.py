"""Differentiable nearest-neighbour distances. Gradients flow through the matched pairs, not the search."""

from torch import Tensor

from pc_completion_plugins.indexing import compute_squared_norm, gather_rows
from pc_completion_plugins.nearest_neighbours import nearest_neighbours


def compute_squared_distances(points: Tensor, targets: Tensor) -> Tensor:
    """Compute the squared distance from each point to its nearest target.

    Args:
        points: (B, N, 3) coordinates.
        targets: (B, M, 3) coordinates in the same frame.

    Returns:
        (B, N) squared distances.
    """
    return compute_squared_norm(points - gather_rows(targets, nearest_neighbours(points, targets, 1)[..., 0]))


def compute_distances(points: Tensor, targets: Tensor) -> Tensor:
    """Return the square root of `compute_squared_distances`, clamped so that its gradient is finite at 0."""
    return compute_squared_distances(points, targets).clamp_min(1e-9).sqrt()
