"""Three-neighbour interpolation in plain PyTorch."""

from torch import Tensor

from pc_completion_plugins.indexing import compute_squared_norm, gather_rows

EPSILON = 1e-8


def interpolate(query: Tensor, support: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
    inverse_distances = 1 / (
        compute_squared_norm(query[:, :, None] - gather_rows(support, neighbours)) + EPSILON
    )
    weights = inverse_distances / inverse_distances.sum(dim=-1, keepdim=True)
    return (gather_rows(features, neighbours) * weights[..., None]).sum(dim=2).to(features.dtype)
