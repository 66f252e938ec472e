"""Chamfer distance and F-score of a completed scan, invariant to its scale and point density."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

# As fractions of the ground truth's bounding box diagonal.
VOXEL_SIZE = 0.01
HIT_DISTANCE = 0.02


class ScanScore(NamedTuple):
    """`chamfer` is in % of the ground truth's diagonal, and `f_score` is at `HIT_DISTANCE` of it."""

    chamfer: float
    f_score: float


def _downsample_by_voxel(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Keep the first point of each voxel. The grid is part of the metric, so it is not the library's."""
    points = np.asarray(points, np.float64)
    voxels = np.floor(points / voxel_size).astype(np.int64)
    # The key wraps after 2**21 voxels, so a distant outlier cannot overflow it.
    keys = (voxels & (2**21 - 1)) @ (2**42, 2**21, 1)
    return points[np.unique(keys, return_index=True)[1]]


def _compute_distances(points: np.ndarray, targets: np.ndarray, max_distance: float = np.inf) -> np.ndarray:
    """Return the distance from each of `points` to `targets`, or infinity beyond `max_distance`."""
    tree = KDTree(targets, leafsize=32, compact_nodes=False, balanced_tree=False)
    return tree.query(points, distance_upper_bound=max_distance)[0]


def compute_true_diagonal(ground_truth: np.ndarray) -> float:
    """Return the diagonal of the axis-aligned bounding box of `ground_truth` (M, 3)."""
    return float(np.linalg.norm(np.ptp(ground_truth, axis=0)))


def compute_scan_score(points: np.ndarray, ground_truth: np.ndarray) -> ScanScore:
    """Score a cloud against the true surface, after downsampling both to one point per voxel.

    Args:
        points: (N, 3) cloud to score, N > 0.
        ground_truth: (M, 3) points of the true surface, in the same frame and unit.

    Returns:
        The mean of the two mean nearest-neighbour distances, and the F-score.
    """
    diagonal = compute_true_diagonal(ground_truth)
    points = _downsample_by_voxel(points, VOXEL_SIZE * diagonal)
    ground_truth = _downsample_by_voxel(ground_truth, VOXEL_SIZE * diagonal)
    forward = _compute_distances(points, ground_truth) / diagonal
    backward = _compute_distances(ground_truth, points) / diagonal
    precision, recall = np.mean(forward < HIT_DISTANCE), np.mean(backward < HIT_DISTANCE)
    f_score = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return ScanScore(float(50 * (forward.mean() + backward.mean())), float(f_score))


def compute_hit_mask(points: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return (N,) bool: whether each of `points` (N, 3) is within `HIT_DISTANCE` of `ground_truth` (M, 3)."""
    radius = HIT_DISTANCE * compute_true_diagonal(ground_truth)
    return _compute_distances(points, ground_truth, radius) < radius
