"""Detects points that are detached from an object, such as mask bleed onto a distant background."""

import numpy as np

from pc_completion.geometry.arrays import (
    count_true,
    create_filled,
    find_indices,
    find_ranked_value,
    invert_mask,
    mark_below,
    put_values,
    select_rows,
    subsample_points,
    take_rows,
    take_values,
)
from pc_completion.geometry.points import (
    compute_bounds,
    compute_nearest_distances,
    compute_principal_axes,
    compute_squared_distances,
)
from pc_completion.geometry.selection import convert_to_float64
from pc_completion.geometry.transform import (
    SimilarityTransform,
    map_position_to_model,
    map_to_model,
    project_points,
)
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Vector,
    apply_transposed,
    compute_cross,
    compute_dot,
    compute_length,
    convert_to_vector,
    is_known,
    load_matrix,
    load_row,
    load_vector,
    scale_vector,
    store_row,
    subtract_vectors,
)
from pc_completion.geometry.voxels import Voxels, sum_per_voxel, voxelise
from pc_completion_plugins import jit

# The core is the ball that contains this fraction of the points. The lengths below are in core radii.
CORE_FRACTION = 0.85
CORE_SAMPLE_COUNT = 1024
VOXEL_SIZE = 0.2
MAX_LINK_DISTANCE = 0.75
BACKGROUND_DISTANCE = 1.0
MAX_NEGLIGIBLE_FRACTION = 0.01
# A voxel with less than this fraction of the typical point count holds flying pixels, and is not a seed.
SPARSE_VOXEL_FRACTION = 0.07
MAX_SPARSE_LINK_DISTANCE = 0.5
# Mask bleed is adjacent to the silhouette. A cluster that is clear of it, and at about the main cluster's
# range or directly below it, is a part of the object: the foot of a chair whose seat occludes its column.
MIN_SILHOUETTE_DISTANCE = 0.3
MAX_PART_DISTANCE = 2.5
RANGE_MARGIN = 0.25
FAR_RANGE_MARGIN = 0.75
MIN_PART_VOXEL_POINT_COUNT = 3

_LINK_DISTANCES = MAX_SPARSE_LINK_DISTANCE, MAX_LINK_DISTANCE


@jit.compile_serial
def _grow_region(
    voxels: np.ndarray, is_dense: np.ndarray, link_distances: tuple[float, float], mask: np.ndarray
) -> None:
    """Add to `mask`, in place, each voxel near a dense voxel in `mask`.

    `link_distances` are the limits for a sparse voxel and for a dense one.
    """
    frontier, pending = np.zeros(len(voxels), np.int64), np.zeros(len(voxels), np.int64)
    frontier_size = pending_size = 0
    for i in range(len(voxels)):
        if not mask[i]:
            pending[pending_size] = i
            pending_size += 1
        elif is_dense[i]:
            frontier[frontier_size] = i
            frontier_size += 1
    while frontier_size and pending_size:
        frontier_size -= 1
        source = load_row(voxels, frontier[frontier_size])
        for slot in range(pending_size - 1, -1, -1):
            i = pending[slot]
            offset, limit = subtract_vectors(load_row(voxels, i), source), link_distances[int(is_dense[i])]
            if compute_dot(offset, offset) <= limit * limit:
                mask[i] = True
                pending_size -= 1
                pending[slot] = pending[pending_size]
                frontier[frontier_size] = i
                frontier_size += is_dense[i]


@jit.compile_serial
def _find_core(points: np.ndarray) -> SimilarityTransform:
    """Return the PCA frame of the core of `points`, whose scale is its radius. That may be 0."""
    samples = subsample_points(points, CORE_SAMPLE_COUNT)
    centre, axes, _ = compute_principal_axes(samples)
    for _round in range(2):
        squared_distances = compute_squared_distances(samples, load_vector(centre))
        limit = find_ranked_value(squared_distances, int(CORE_FRACTION * len(samples)))
        centre, axes, _ = compute_principal_axes(select_rows(samples, mark_below(squared_distances, limit)))
    return SimilarityTransform(centre, axes, np.sqrt(limit))


@jit.compile_serial
def _compute_dense_mask(point_counts: np.ndarray, is_reference: np.ndarray) -> np.ndarray:
    total = squared_total = 0.0
    for i in range(len(point_counts)):
        total += is_reference[i] * point_counts[i]
        squared_total += is_reference[i] * point_counts[i] ** 2
    return invert_mask(mark_below(point_counts, SPARSE_VOXEL_FRACTION * squared_total / total))


@jit.compile_serial
def _find_connected_points(voxels: Voxels, link_distances: tuple[float, float]) -> np.ndarray:
    mask = mark_below(compute_squared_distances(voxels.means, ZERO), 1.0)
    if not count_true(mask):
        return create_filled(len(voxels.of_point), True)
    is_dense = _compute_dense_mask(voxels.counts, create_filled(len(mask), True))
    _grow_region(voxels.means, is_dense, link_distances, mask)
    return take_values(mask, voxels.of_point)


@jit.compile_serial
def _find_main_cluster(points: np.ndarray, voxels: Voxels) -> np.ndarray:
    mask = _find_connected_points(voxels, _LINK_DISTANCES)
    if count_true(mask) == len(points):
        return mask
    foreground = _find_connected_points(voxels, (BACKGROUND_DISTANCE, BACKGROUND_DISTANCE))
    if len(points) - count_true(foreground) <= MAX_NEGLIGIBLE_FRACTION * len(points):
        return mask
    # Distant background biases the core, and so the borderline decisions. They are repeated without it.
    indices = find_indices(foreground)
    points = take_rows(points, indices)
    core = _find_core(points)
    if core.scale > 0:
        mask = _find_connected_points(voxelise(map_to_model(core, points), VOXEL_SIZE), _LINK_DISTANCES)
        put_values(foreground, indices, mask)
    return foreground


@jit.compile_serial
def _find_part_candidates(rays: np.ndarray, in_cluster: np.ndarray, up: Vector) -> np.ndarray:
    """Return which of the voxels' `rays` end at about the main cluster's range, or directly below it."""
    # The columns are the range and its horizontal component.
    ranges, is_candidate = np.zeros((len(rays), 3), np.float32), np.empty(len(rays), np.bool_)
    for i in range(len(rays)):
        ray = load_row(rays, i)
        ranges[i, 0], ranges[i, 1] = compute_length(ray), compute_length(compute_cross(ray, up))
    low, high = compute_bounds(select_rows(ranges, in_cluster))
    for i in range(len(rays)):
        distance, horizontal_distance, _ = load_row(ranges, i)
        is_below = distance > low[0] and low[1] - RANGE_MARGIN < horizontal_distance < high[1] + RANGE_MARGIN
        is_candidate[i] = is_below or low[0] - RANGE_MARGIN < distance < high[0] + FAR_RANGE_MARGIN
    return is_candidate


@jit.compile_serial
def _add_detached_parts(voxels: Voxels, sensor: Vector, up: Vector, mask: np.ndarray) -> None:
    """Add to the main cluster's point `mask`, in place. `sensor` and `up` are in the voxels' frame."""
    in_cluster = invert_mask(mark_below(sum_per_voxel(voxels, mask), 0.0))
    is_dense = _compute_dense_mask(voxels.counts, in_cluster)
    rays = project_points(voxels.means, sensor, IDENTITY_MATRIX)
    is_part, bearings = _find_part_candidates(rays, in_cluster, up), rays.copy()
    for i in range(len(rays)):
        is_dense[i] &= not in_cluster[i]
        is_part[i] &= is_dense[i] and voxels.counts[i] >= MIN_PART_VOXEL_POINT_COUNT
        store_row(
            bearings, i, scale_vector(load_row(rays, i), 1 / max(compute_length(load_row(rays, i)), 1e-6))
        )
    indices = find_indices(is_part)
    angles = compute_nearest_distances(take_rows(bearings, indices), select_rows(bearings, in_cluster))
    distances = compute_nearest_distances(
        take_rows(voxels.means, indices), select_rows(voxels.means, in_cluster)
    )
    for i in range(len(indices)):
        silhouette_distance = angles[i] * compute_length(load_row(rays, indices[i]))
        is_part[indices[i]] = (
            silhouette_distance > MIN_SILHOUETTE_DISTANCE and distances[i] < MAX_PART_DISTANCE
        )
    _grow_region(voxels.means, is_dense, _LINK_DISTANCES, is_part)
    for i in range(len(mask)):
        mask[i] |= is_part[voxels.of_point[i]]


@jit.compile_serial
def mark_inliers(points: np.ndarray, sensor: Vector, up: Vector) -> np.ndarray:
    """`compute_inlier_mask`, for float64 `points` in a kernel."""
    core = _find_core(points)
    if core.scale == 0:
        return create_filled(len(points), True)
    voxels = voxelise(map_to_model(core, points), VOXEL_SIZE)
    mask = _find_main_cluster(points, voxels)
    if is_known(sensor) and count_true(mask) < len(mask):
        local_up = apply_transposed(load_matrix(core.axes), up)
        _add_detached_parts(voxels, map_position_to_model(core, sensor), local_up, mask)
    return mask


def compute_inlier_mask(points: np.ndarray, sensor: np.ndarray | None, up: np.ndarray | None) -> np.ndarray:
    """Find the object's core, the points connected to it, and, with a known sensor, its detached parts.

    Args:
        points: (n, 3) valid points of one object.
        sensor: (3,) position in the points' frame, or None.
        up: (3,) unit vector in the points' frame, or None.

    Returns:
        (n,) bool, False for outliers.
    """
    return mark_inliers(convert_to_float64(points), convert_to_vector(sensor), convert_to_vector(up))
