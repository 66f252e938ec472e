"""Three-neighbour interpolation."""

from torch import Tensor

from pc_completion_plugins.interpolation import cpu, cuda, reference
from pc_completion_plugins.registry import register


def _allocate_output(query: Tensor, support: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
    return features.new_empty((*query.shape[:2], features.shape[2]))


_run = register(
    "interpolate(Tensor query, Tensor support, Tensor features, Tensor neighbours) -> Tensor",
    reference=reference.interpolate,
    cpu=cpu.interpolate,
    cuda=cuda.LAUNCHER,
    allocate_output=_allocate_output,
)


def interpolate(query: Tensor, support: Tensor, features: Tensor, neighbours: Tensor) -> Tensor:
    """Interpolate features from three neighbours, weighted by inverse squared distance.

    Args:
        query: (B, Q, 3).
        support: (B, S, 3).
        features: (B, S, C), one row per support point.
        neighbours: (B, Q, 3) indices from `nearest_neighbours`. Several layers can share one search.

    Returns:
        (B, Q, C), with the dtype of `features`.
    """
    if neighbours.shape[2] != 3:
        raise ValueError(f"neighbours must have shape (B, Q, 3), got {tuple(neighbours.shape)}")
    return _run(query, support, features, neighbours)
