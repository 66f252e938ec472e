"""Farthest point sampling on the CPU: vectorised over points, parallel over clouds."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from pc_completion_plugins import jit, simd
from pc_completion_plugins.farthest_point_sampling import cpu_pruned
from pc_completion_plugins.farthest_point_sampling.reference import ORIGIN_SQUARED_RADIUS
from pc_completion_plugins.simd import LANES


@jit.compile_serial
def sample_cloud(points: np.ndarray, skip_origin: bool, sample_indices: np.ndarray) -> None:
    """Write (sample_count,) int32 `sample_indices` for one (N, 3) float32 cloud."""
    padded_count = -(-len(points) // LANES) * LANES
    x, y, z = (
        np.zeros(padded_count, np.float32),
        np.zeros(padded_count, np.float32),
        np.zeros(padded_count, np.float32),
    )
    min_distances = np.zeros(padded_count, np.float32)
    for i in range(padded_count):
        min_distances[i] = -1
    for i in range(len(points)):
        x[i], y[i], z[i] = points[i, 0], points[i, 1], points[i, 2]
        if not (
            skip_origin and (x[i] * x[i] + y[i] * y[i]) + z[i] * z[i] <= np.float32(ORIGIN_SQUARED_RADIUS)
        ):
            min_distances[i] = np.inf

    selected_index = 0
    for step in range(len(sample_indices)):
        sample_indices[step] = selected_index
        sample_x, sample_y, sample_z = (
            simd.splat(x[selected_index]),
            simd.splat(y[selected_index]),
            simd.splat(z[selected_index]),
        )
        max_distances = simd.splat(-1.0)
        max_offsets = simd.splat(0.0)
        for start in range(0, padded_count, LANES):
            squared_distances = simd.compute_squared_norm(
                simd.load(x, start) - sample_x, simd.load(y, start) - sample_y, simd.load(z, start) - sample_z
            )
            squared_distances = simd.minimum(squared_distances, simd.load(min_distances, start))
            simd.store(min_distances, start, squared_distances)
            max_offsets = simd.select_where_less(
                max_distances, squared_distances, simd.splat(start), max_offsets
            )
            max_distances = simd.maximum(max_distances, squared_distances)
        indices = max_offsets + simd.create_range(0.0)
        tied_indices = simd.select_where_less(
            max_distances, simd.splat(simd.reduce_max(max_distances)), simd.splat(np.inf), indices
        )
        selected_index = int(simd.reduce_min(tied_indices))


@jit.compile_serial
def sample_farthest_indices(points: np.ndarray, sample_count: int) -> np.ndarray:
    """Run farthest point sampling on one cloud, on the calling thread.

    Args:
        points: (N, 3) contiguous float32, N >= 1.
        sample_count: The number of samples. The first is index 0.

    Returns:
        (sample_count,) int32 indices into `points`.
    """
    sample_indices = np.empty(sample_count, np.int32)
    if cpu_pruned.should_use_pruning(len(points), sample_count):
        cpu_pruned.sample_cloud(points, False, sample_indices)
    else:
        sample_cloud(points, False, sample_indices)
    return sample_indices


@jit.compile_parallel
def _sample_batch(points: np.ndarray, skip_origin: bool, sample_indices: np.ndarray) -> None:
    for cloud in prange(len(points)):
        sample_cloud(points[cloud], skip_origin, sample_indices[cloud])


def farthest_point_sampling(points: Tensor, sample_count: int, skip_origin: bool) -> Tensor:
    sample_indices = np.empty((len(points), sample_count), np.int32)
    sample = (
        cpu_pruned.sample_batch
        if cpu_pruned.should_use_pruning(points.shape[1], sample_count)
        else _sample_batch
    )
    sample(points.numpy(), skip_origin, sample_indices)
    return torch.from_numpy(sample_indices)
