"""The training losses of CRA-PCN and ShapeFormer."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pc_completion.networks.point_cache import PointCache
from pc_completion.networks.shapeformer.network import Routing
from pc_completion_plugins.indexing import compute_squared_norm, gather_rows
from pc_completion_plugins.nearest_neighbours import nearest_neighbours
from pc_completion_training.losses.chamfer import compute_distances, compute_squared_distances

CHAMFER_WEIGHT, PART_WEIGHT, ROUTING_WEIGHT = 1000, 100, 1
# Assigned to the points outside a region, which excludes them from that region's neighbour search.
MASKED_COORDINATE = 1e9


def _downsample_ground_truth(stages: list[Tensor], ground_truth: Tensor) -> list[Tensor]:
    """Downsample `ground_truth` to each stage's size, with a single farthest point sampling."""
    full_count = ground_truth.shape[1]
    point_counts = [min(stage.shape[1], full_count) for stage in stages]
    cache = PointCache(ground_truth, max((size for size in point_counts if size < full_count), default=None))
    return [cache.downsample_values(ground_truth, point_count) for point_count in point_counts]


def _sum_chamfer_distances(
    distance_function: Callable[[Tensor, Tensor], Tensor], stages: list[Tensor], targets: list[Tensor]
) -> Tensor:
    distances = [
        distance_function(stage, target).mean() + distance_function(target, stage).mean()
        for stage, target in zip(stages, targets, strict=True)
    ]
    return CHAMFER_WEIGHT * torch.stack(distances).sum()


def compute_cra_pcn_loss(stages: list[Tensor], ground_truth: Tensor) -> dict[str, Tensor]:
    """Compute CRA-PCN's loss: Chamfer L1, summed over the stages.

    Args:
        stages: The network's (B, n, 3) outputs, from coarse to dense.
        ground_truth: (B, M, 3) complete clouds in the same frame.

    Returns:
        The scalar term `chamfer`, weighted.
    """
    targets = _downsample_ground_truth(stages, ground_truth)
    return {"chamfer": _sum_chamfer_distances(compute_distances, stages, targets) / 2}


def compute_part_loss(points: Tensor, ground_truth: Tensor, routing: Routing) -> Tensor:
    """Compute Chamfer L2 between each region's points and their nearest ground-truth points.

    Args:
        points: (B, N, 3) predicted points.
        ground_truth: (B, M, 3) complete clouds in the same frame.
        routing: The region of each of `points`.

    Returns:
        The scalar sum over the regions, averaged over the batch.
    """
    matches = gather_rows(ground_truth, nearest_neighbours(points, ground_truth, 1)[..., 0])
    # A point's nearest match is its own, so only the direction from matches to points needs a search.
    membership = one_hot(routing.region, routing.probabilities.shape[-1]).mT.bool()
    supports = torch.where(membership[..., None], points.detach()[:, None], MASKED_COORDINATE).flatten(0, 1)
    queries = matches[:, None].expand(-1, membership.shape[1], -1, -1).flatten(0, 1)
    indices_by_region = nearest_neighbours(queries, supports, 1).view(membership.shape)
    nearest_points = gather_rows(points, indices_by_region.gather(1, routing.region[:, None])[:, 0])
    errors = compute_squared_norm(points - matches) + compute_squared_norm(nearest_points - matches)
    return (errors / membership.sum(dim=2).gather(1, routing.region)).sum(dim=1).mean()


def compute_routing_loss(routings: list[Routing]) -> Tensor:
    """Return the scalar load-balancing loss, which is minimal when the regions are equal in size."""
    losses = []
    for region, probabilities in routings:
        selected_probabilities = probabilities * one_hot(region, probabilities.shape[-1])
        losses.append(selected_probabilities.mean(dim=1).square().sum(dim=1).mean())
    return torch.stack(losses).mean()


def compute_shapeformer_loss(
    stages: list[Tensor], routings: list[Routing], ground_truth: Tensor
) -> dict[str, Tensor]:
    """Compute ShapeFormer's loss.

    Args:
        stages: The network's (B, n, 3) outputs, from coarse to dense.
        routings: The regions of each stage after the first.
        ground_truth: (B, M, 3) complete clouds in the same frame.

    Returns:
        The scalar terms `chamfer` (L2, summed over the stages), `part` and `routing`, weighted.
    """
    targets = _downsample_ground_truth(stages, ground_truth)
    return {
        "chamfer": _sum_chamfer_distances(compute_squared_distances, stages, targets),
        "part": PART_WEIGHT * compute_part_loss(stages[-1], targets[-1], routings[-1]),
        "routing": ROUTING_WEIGHT * compute_routing_loss(routings),
    }
