"""The segmenter's entry point."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pc_completion.errors import CompletionError
from pc_completion.geometry.points import compute_directions, compute_squared_norms
from pc_completion.geometry.viewpoint import estimate_viewpoint
from pc_completion.preprocessing import validation
from pc_completion.segmentation.clustering import split_at_concave_edges
from pc_completion.segmentation.graph import (
    SurfaceGraph,
    build_surface_graph,
    find_adjacent_voxels,
    label_components,
    label_planar_regions,
    propagate_labels,
)
from pc_completion.segmentation.sampling import gather_labels, sample_view, select_probes
from pc_completion.segmentation.supports import Support, find_ground, find_supports
from pc_completion.segmentation.walls import find_walls

MAX_POINT_COUNT = 10_000_000
MIN_OBJECT_POINT_COUNT = 20
MIN_OBJECT_VOXEL_COUNT = 8
# For a cluster over a secondary support that it does not touch: distant clutter breaks into fragments.
MIN_FLOATING_VOXEL_COUNT = 50
# A camera samples surfaces at a lower cosine to its rays so sparsely that they break into slivers.
MIN_INCIDENCE_COSINE = 0.35
# In plane thicknesses. A lower cluster is unevenness of the support.
MIN_OBJECT_HEIGHT = 2.0


def _find_support_voxels(graph: SurfaceGraph, support: Support) -> np.ndarray:
    """Return (V,) whether a voxel is on `support`, or on a rim or leg that extends down from it."""
    is_level = support.is_inlier | (np.abs(support.heights) < support.thickness)
    indices = np.flatnonzero(is_level & ~support.is_inlier)
    is_level[indices] = support.plane.contains_projections(graph.points.take(indices, axis=0))
    is_below = (support.heights < 0) & ~is_level
    is_rim = find_adjacent_voxels(graph, is_below, support.is_inlier)
    return is_level | (propagate_labels(graph, is_rim.astype(np.int32), is_below, len(is_rim)) > 0)


def _select_standing_components(
    graph: SurfaceGraph, components: np.ndarray, supports: list[Support]
) -> np.ndarray:
    """Return, per label of `components` (V,), whether it stands on one of `supports`."""
    is_foreground = components > 0
    indices = np.flatnonzero(is_foreground)
    labels, points = components[indices], graph.points.take(indices, axis=0)
    sizes = np.bincount(labels, minlength=1).clip(1)

    def compute_fractions(mask: np.ndarray) -> np.ndarray:
        return np.bincount(labels, mask, len(sizes)) / sizes

    ranges = np.sqrt(compute_squared_norms(points))
    is_standing = np.zeros(len(sizes), bool)
    for support in supports:
        is_raised = compute_fractions(support.heights[indices] > MIN_OBJECT_HEIGHT * support.thickness) > 0.1
        # An object may hide the support's far edge, or its base may be occluded or outside the view.
        is_touching = (
            compute_fractions(find_adjacent_voxels(graph, is_foreground, support.is_inlier)[indices]) > 0
        )
        is_nearer = ranges < np.linalg.norm(support.plane.origin)
        is_over = compute_fractions(is_nearer | support.plane.contains_projections(points)) > 0.5
        if support is not supports[0]:
            is_over &= sizes >= MIN_FLOATING_VOXEL_COUNT
        is_standing |= is_raised & (is_touching | is_over)
    return is_standing


def _find_object_components(
    graph: SurfaceGraph, up: np.ndarray | None, scan_axis: np.ndarray | None, is_oriented: bool
) -> np.ndarray:
    """Remove supports and walls, and label (V,) the connected components that stand on a support.

    Unless `is_oriented`, the viewpoint may be under the supports, so objects on both sides are kept.
    """
    regions = label_planar_regions(graph)
    supports = find_supports(graph, regions, up) if scan_axis is None else []
    if not supports and (axis := scan_axis if up is None else up) is not None:
        supports = find_ground(graph, axis, is_up=up is not None)
    if not is_oriented:
        supports = [support._replace(heights=np.abs(support.heights)) for support in supports]
    if up is None:
        up = supports[0].plane.normal if supports else scan_axis
    is_background = np.zeros(len(graph.points), bool)
    for support in supports:
        is_background |= _find_support_voxels(graph, support)
    if up is not None:
        is_support = supports[0].is_inlier if supports else is_background
        is_background |= find_walls(graph, regions, up, is_support, scan_axis is not None)
    components = label_components(graph, ~is_background)
    if supports and is_oriented:
        components *= _select_standing_components(graph, components, supports)[components]
    return components


def _remove_slivers(graph: SurfaceGraph, labels: np.ndarray) -> np.ndarray:
    """Return `labels` (V,) without the clusters that have almost no voxel facing the sensor."""
    cosines = -np.einsum("ij,ij->i", graph.normals, compute_directions(graph.points))
    return (
        labels * (np.bincount(labels, cosines > MIN_INCIDENCE_COSINE) >= MIN_OBJECT_VOXEL_COUNT / 2)[labels]
    )


def _number_by_size(labels: np.ndarray, voxel_point_counts: np.ndarray) -> np.ndarray:
    """Renumber voxel `labels` (V,) from 1 by descending point count. Tiny clusters become background."""
    point_counts = np.bincount(labels, voxel_point_counts)
    point_counts[(np.bincount(labels) < MIN_OBJECT_VOXEL_COUNT) | (point_counts < MIN_OBJECT_POINT_COUNT)] = 0
    point_counts[0] = 0
    order = np.argsort(-point_counts, kind="stable")[: np.count_nonzero(point_counts)]
    numbers = np.zeros(len(point_counts), np.int32)
    numbers[order] = np.arange(1, len(order) + 1)
    return numbers[labels]


def segment_objects(points: ArrayLike, sensor: Any = None, up: Any = None) -> np.ndarray:
    """Label the objects that stand on a table, a floor or the ground. No setting depends on the scale.

    Args:
        points: (n, 3) or organised (height, width, 3) coordinates of one view, in any order and unit, with
            n <= MAX_POINT_COUNT. Invalid points, such as NaN, are background.
        sensor: (3,) the sensor's position in the points' frame. With None, the origin is used if the cloud
            is consistent with a view from there. If it is not, touching objects are not split.
        up: (3,) the direction against gravity. With None, it is the normal of the main support.

    Returns:
        (n,) int32 labels: 0 for background, and 1, 2, ... for the objects by descending point count.

    Raises:
        CompletionError: An argument has the wrong shape or type, or there are too many points.
    """
    cloud = validation.validate_cloud(points, "points")
    if len(cloud) > MAX_POINT_COUNT:
        raise CompletionError(
            f"points has {len(cloud):,} points, expected at most {MAX_POINT_COUNT:,}: downsample it"
        )
    position, up = validation.validate_position(sensor, "sensor"), validation.validate_direction(up, "up")
    if position is not None and np.abs(position).max() >= validation.MAX_COORDINATE:
        raise CompletionError(
            f"sensor must have coordinates below {validation.MAX_COORDINATE:g}, not {sensor!r}"
        )
    cloud = np.require(cloud, np.float32 if cloud.dtype == np.float32 else np.float64, ["C", "A", "W"])
    is_valid = validation.compute_valid_mask(cloud)
    probes = select_probes(cloud, is_valid)
    if len(probes) < MIN_OBJECT_POINT_COUNT:
        return np.zeros(len(cloud), np.int32)
    position, has_sensor = estimate_viewpoint(probes, up) if position is None else (position, True)

    view = sample_view(cloud, is_valid, probes, position)
    graph = build_surface_graph(view)
    voxel_labels = _find_object_components(graph, up, view.scan_axis, has_sensor or up is not None)
    # Concavity requires dense samples, and normals that face out of the objects.
    if has_sensor and view.scan_axis is None:
        voxel_labels = _remove_slivers(graph, split_at_concave_edges(graph, voxel_labels))
    labels = view.voxel_indices
    gather_labels(_number_by_size(voxel_labels, view.point_counts), labels, 0)
    return labels
