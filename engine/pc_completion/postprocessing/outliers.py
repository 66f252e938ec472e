"""Finds the flying pixels and the scattered predictions that must not stretch a box or a mesh."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import (
    compute_subsample_indices,
    count_true,
    find_indices,
    invert_mask,
    mark_below,
    select_rows,
    take_rows,
    take_values,
)
from pc_completion.geometry.points import compute_principal_axes
from pc_completion.geometry.vectors import compute_length, load_vector
from pc_completion.geometry.voxels import sum_per_voxel, voxelise
from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

# A weight of 1 is the least evidence of a surface. Up to this many observed points, each has that weight.
# Beyond it, the number of points needed grows with the square root of their count.
SPARSE_POINT_COUNT = 144
# Total weight of the inferred points at a confidence of 1.
INFERRED_WEIGHT = 300.0
# In standard deviations of the cloud, which are about a third of its diagonal.
VOXEL_SIZE = 0.13
SEARCH_RADIUS = 0.19
MAX_OBSERVED_SAMPLE_COUNT = 6144
# A voxel with fewer points, relative to the mean, holds the tail of the noise.
MIN_RELATIVE_COUNT = 0.25


class SurfaceSupport(NamedTuple):
    """Which of a completed cloud's N points are evidence of a surface. The box and the grid share it.

    Attributes:
        weights: (N,) result of `weigh_points`.
        is_supported: (N,) False for an outlier, and for a point that is not sampled.
        dense_samples: (V, 3) float32 centroids of the supported voxels, without the tail of the noise.
        mean: (3,) mean of the sampled points.
        axes: (3, 3) their principal axes.
        deviation: Their root mean square distance from the mean, or 1 if they coincide.
    """

    weights: np.ndarray
    is_supported: np.ndarray
    dense_samples: np.ndarray
    mean: np.ndarray
    axes: np.ndarray
    deviation: float


@jit.compile_serial
def weigh_points(observed: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Downsample a dense observation, and weigh each point as evidence of a surface.

    Args:
        observed: (N,) bool, False for inferred points.
        confidence: (N,) probabilities.

    Returns:
        (N,) float32 weights, of which a total of 1 is significant. All but MAX_OBSERVED_SAMPLE_COUNT observed
        points are not sampled, and get -1.
    """
    indices, weights = find_indices(observed), np.empty(len(observed), np.float32)
    inferred_weight = np.float32(INFERRED_WEIGHT / max(len(observed) - len(indices), 1))
    for i in range(len(observed)):
        weights[i] = np.float32(-1) if observed[i] else confidence[i] * inferred_weight
    indices = take_values(indices, compute_subsample_indices(len(indices), MAX_OBSERVED_SAMPLE_COUNT))
    for index in indices:
        weights[index] = np.sqrt(SPARSE_POINT_COUNT / max(len(indices), SPARSE_POINT_COUNT))
    return weights


@jit.compile_serial
def _sum_within_radius(points: np.ndarray, values: np.ndarray, radius: float) -> np.ndarray:
    """Return for each of `points` the sum of the `values` of all points within `radius`."""
    size = -(-len(points) // LANES) * LANES
    columns = np.zeros((5, size), np.float32)
    x, y, z, weights, sums = columns[0], columns[1], columns[2], columns[3], columns[4]
    for i in range(len(points)):
        x[i], y[i], z[i], weights[i] = points[i, 0], points[i, 1], points[i, 2], values[i]
    limit = simd.splat(radius * radius)
    for start in range(0, len(x), LANES):
        query_x, query_y, query_z = simd.load(x, start), simd.load(y, start), simd.load(z, start)
        total = simd.splat(0.0)
        for index in range(len(points)):
            squared = simd.compute_squared_norm(
                query_x - simd.load_splat(x, index),
                query_y - simd.load_splat(y, index),
                query_z - simd.load_splat(z, index),
            )
            total = simd.select_where_less(squared, limit, total + simd.load_splat(weights, index), total)
        simd.store(sums, start, total)
    return sums[: len(points)]


@jit.compile_serial
def find_surface_support(points: np.ndarray, weights: np.ndarray) -> SurfaceSupport:
    """Run a weighted radius outlier removal on a voxelised cloud.

    A voxel is supported by a total weight of 1 or more within SEARCH_RADIUS. If none is, all are.

    Args:
        points: (N, 3) float32 coordinates, N >= 1.
        weights: (N,) result of `weigh_points`.

    Returns:
        The supported points.
    """
    indices = find_indices(invert_mask(mark_below(weights, -1.0)))
    samples = take_rows(points, indices)
    mean, axes, deviations = compute_principal_axes(samples)
    deviation = compute_length(load_vector(deviations)) or 1.0
    voxels = voxelise(samples, VOXEL_SIZE * deviation)
    voxel_weights = sum_per_voxel(voxels, take_values(weights, indices))
    sums = _sum_within_radius(voxels.means, voxel_weights, SEARCH_RADIUS * deviation)
    mask = invert_mask(mark_below(sums, 1 - 1e-6))
    if not count_true(mask):
        mask = invert_mask(mask)
    is_supported = np.zeros(len(points), np.bool_)
    for i in range(len(indices)):
        is_supported[np.uint32(indices[i])] = mask[np.uint32(voxels.of_point[i])]
    min_count = MIN_RELATIVE_COUNT * count_true(is_supported) / count_true(mask)
    for voxel in range(len(mask)):
        mask[voxel] &= voxels.counts[voxel] >= min_count
    return SurfaceSupport(weights, is_supported, select_rows(voxels.means, mask), mean, axes, deviation)
