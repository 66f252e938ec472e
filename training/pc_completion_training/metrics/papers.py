"""Metrics of the public benchmarks, in each data set's units."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import Tensor

from pc_completion_plugins.indexing import gather_rows
from pc_completion_plugins.nearest_neighbours import nearest_neighbours
from pc_completion_training.datasets.samples import downsample_farthest

F_SCORE_DISTANCE = 0.01
# The exact assignment takes cubic time in the point count.
MAX_EARTH_MOVER_POINTS = 2048
MAX_POINTS_PER_CHUNK = 2**20


def _compute_squared_errors(points: Tensor, targets: Tensor) -> Tensor:
    """Return the (B, N) float64 squared distances from `points` (B, N, 3) to the nearest of `targets`."""
    nearest_targets = gather_rows(targets, nearest_neighbours(points, targets, 1)[..., 0])
    return (points - nearest_targets).double().square().sum(dim=-1)


def compute_chamfer_metrics(output: Tensor, ground_truth: Tensor) -> dict[str, Tensor]:
    """Compute Chamfer L1, Chamfer L2 and F-score as the benchmarks define them.

    Args:
        output: (B, N, 3) completed clouds.
        ground_truth: (B, M, 3) complete clouds.

    Returns:
        (B,) float64 values under `chamfer_l1`, `chamfer_l2` and `f_score`.
    """
    forward, backward = (
        _compute_squared_errors(output, ground_truth),
        _compute_squared_errors(ground_truth, output),
    )
    precision, recall = (
        (squared_distances < F_SCORE_DISTANCE**2).double().mean(dim=1)
        for squared_distances in (forward, backward)
    )
    return {
        "chamfer_l1": (forward.sqrt().mean(dim=1) + backward.sqrt().mean(dim=1)) / 2,
        "chamfer_l2": forward.mean(dim=1) + backward.mean(dim=1),
        "f_score": (2 * precision * recall / (precision + recall)).nan_to_num(0.0),
    }


def compute_earth_mover_distance(output: np.ndarray, ground_truth: np.ndarray) -> float:
    """Compute the mean distance under the optimal one-to-one matching of two clouds.

    Args:
        output: (N, 3) completed cloud.
        ground_truth: (M, 3) complete cloud. Both are downsampled to min(N, M, `MAX_EARTH_MOVER_POINTS`).
    """
    point_count = min(len(output), len(ground_truth), MAX_EARTH_MOVER_POINTS)
    distances = cdist(
        downsample_farthest(output, point_count), downsample_farthest(ground_truth, point_count)
    )
    return float(distances[linear_sum_assignment(distances)].mean())


def compute_fidelity(partial: Tensor, output: Tensor) -> Tensor:
    """Return the (B,) mean squared distances from `partial` (B, N, 3) to `output` (B, M, 3)."""
    return _compute_squared_errors(partial, output).mean(dim=1)


def compute_minimal_matching_distance(output: Tensor, references: Tensor) -> float:
    """Return the minimum Chamfer L2 between `output` (1, N, 3) and any of `references` (R, M, 3)."""
    min_distance = torch.inf
    for chunk in references.split(max(1, MAX_POINTS_PER_CHUNK // references.shape[1])):
        forward = compute_fidelity(output.expand(len(chunk), -1, -1), chunk)
        # The forward term is a lower bound on the sum.
        is_candidate = forward < min_distance
        if is_candidate.any():
            backward = compute_fidelity(chunk[is_candidate], output.expand(int(is_candidate.sum()), -1, -1))
            min_distance = min(min_distance, float((forward[is_candidate] + backward).min()))
    return min_distance
