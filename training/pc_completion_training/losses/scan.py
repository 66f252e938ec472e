"""The loss on simulated views: a differentiable estimate of the scan score, and the confidence loss."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from pc_completion_plugins.farthest_point_sampling import farthest_point_sampling
from pc_completion_plugins.indexing import gather_rows
from pc_completion_training.losses.chamfer import compute_distances
from pc_completion_training.metrics.scan import HIT_DISTANCE

# A prime, so that every position in a patch is sampled.
STRIDE = 11
TRUTH_SAMPLE_COUNT = 1024
DENSITY_VOXEL_SIZE = 0.025
DENSITY_SLOT_COUNT = 2**15
PRECISION_WEIGHT = 0.4
SEED_WEIGHT = 0.2
UNIFORMITY_WEIGHT = 0.06
MAX_PATCH_RADIUS = 0.11
PATCH_RADIUS_WEIGHT = 10.0
TRANSPORT_BLUR = 0.015
SINKHORN_STEP_COUNT = 20
CONFIDENCE_WEIGHT = 0.01


def _compute_inverse_density(points: Tensor) -> Tensor:
    """Return 1 / the point count of each point's voxel, so that duplicates do not lower the loss."""
    x, y, z = (points / DENSITY_VOXEL_SIZE).floor().long().unbind(-1)
    slots = (x * 1031 + y * 33 + z) & (DENSITY_SLOT_COUNT - 1)
    counts = points.new_zeros(len(points), DENSITY_SLOT_COUNT).scatter_add_(
        1, slots, torch.ones_like(points[..., 0])
    )
    return 1 / counts.gather(1, slots)


def _compute_distance_cost(distances: Tensor) -> Tensor:
    """The second term has its largest gradient near the F-score's threshold."""
    return distances + 2 * HIT_DISTANCE * torch.tanh(distances / (2 * HIT_DISTANCE))


def _compute_transport_distance(points: Tensor, targets: Tensor) -> Tensor:
    """Return the mean distance from `points` to their barycentres under a Sinkhorn plan to `targets`.

    With nearest neighbours alone, points concentrate on the observed side.
    """
    with torch.no_grad():
        affinity = torch.cdist(points, targets).div_(-TRANSPORT_BLUR).clamp_min_(-40).exp_()
        reverse, target_scale = affinity.mT.contiguous(), torch.ones_like(targets[..., :1]).mT
        for _ in range(SINKHORN_STEP_COUNT):
            target_scale = 1 / ((1 / (target_scale @ reverse)) @ affinity)
        plan = affinity * target_scale
        destinations = plan @ targets / plan.sum(dim=2, keepdim=True)
    return (points - destinations).norm(dim=-1).mean()


def compute_scan_loss(stages: list[Tensor], truth: Tensor, step: int | Tensor) -> Tensor:
    """Compute the loss. Distances are from a subset of one cloud to all of the other.

    Args:
        stages: The network's stages. The last has an equal run of adjacent points per point of the first.
        truth: (B, n, 3) true surface in the model frame, in random order.
        step: The training step, which selects the subset.

    Returns:
        A scalar, in percent of the true diagonal.
    """
    diagonal = (truth.amax(dim=1) - truth.amin(dim=1)).norm(dim=-1)[:, None, None]
    truth = truth / diagonal
    dense = stages[-1][..., :3] / diagonal
    indices = torch.arange(dense.shape[1] // STRIDE, device=dense.device) * STRIDE + step % STRIDE

    errors = compute_distances(dense[:, indices], truth)
    weights = _compute_inverse_density(dense.detach())[:, indices]
    precision = ((_compute_distance_cost(errors) * weights).sum(dim=1) / weights.sum(dim=1)).mean()
    recall = _compute_distance_cost(compute_distances(truth[:, :TRUTH_SAMPLE_COUNT], dense)).mean()
    loss = PRECISION_WEIGHT * precision + (1 - PRECISION_WEIGHT) * recall

    coarse_truth = truth[:, :TRUTH_SAMPLE_COUNT]
    targets = gather_rows(coarse_truth, farthest_point_sampling(coarse_truth, stages[0].shape[1]))
    patches = dense.unflatten(1, (targets.shape[1], -1))
    centres = patches.mean(dim=2)
    loss = loss + SEED_WEIGHT * _compute_transport_distance(stages[0] / diagonal, targets)
    loss = loss + UNIFORMITY_WEIGHT * _compute_transport_distance(centres, targets)
    # A few widely scattered points lower the Chamfer distance, but are useless to a planner.
    radii = (patches - centres[:, :, None]).flatten(1, 2)[:, indices].norm(dim=-1)
    loss = loss + PATCH_RADIUS_WEIGHT * (radii - MAX_PATCH_RADIUS).relu().square().mean()
    if stages[-1].shape[-1] == 4:
        hits = (errors < HIT_DISTANCE).to(errors.dtype)
        loss = loss + CONFIDENCE_WEIGHT * binary_cross_entropy_with_logits(stages[-1][:, indices, 3], hits)
    return 100 * loss
