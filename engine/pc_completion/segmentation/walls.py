"""Finds walls: vertical planar regions that bound the view."""

import numpy as np

from pc_completion.geometry.points import compute_directions, compute_principal_axes
from pc_completion.geometry.vectors import create_basis
from pc_completion.segmentation.graph import MAX_PLANE_DISTANCE, SurfaceGraph, label_components

MAX_VERTICAL_SINE = float(np.sin(np.radians(25)))
MIN_REGION_VOXEL_COUNT = 40
# Azimuth spans in radians, for a region that reaches the top of a LiDAR sweep, the top of a camera's
# view, or neither.
MIN_SWEEP_WALL_SPAN = 0.1
MIN_TALL_WALL_SPAN = 0.3
MIN_LOW_WALL_SPAN = 0.8
# The top of the view is this fraction of its range of elevations.
TOP_FRACTION = 0.1
# A region with a larger fraction of the support behind it is free-standing.
MAX_FRACTION_BEHIND = 0.05
# So is a region that ends below the top of the view, with a larger fraction of all voxels behind it.
MAX_VIEW_FRACTION_BEHIND = 0.15


def find_walls(
    graph: SurfaceGraph, regions: np.ndarray, up: np.ndarray, is_support: np.ndarray, is_sweep: bool
) -> np.ndarray:
    """Find the voxels on walls.

    Args:
        graph: The view.
        regions: (V,) labels from `label_planar_regions`.
        up: (3,) unit vector.
        is_support: (V,) whether a voxel is on the main support.
        is_sweep: Whether the view is a LiDAR sweep.

    Returns:
        (V,) bool.
    """
    basis = create_basis(up).astype(np.float32)
    x, y, elevations = (compute_directions(graph.points) @ basis).T
    is_at_top = elevations > elevations.max() - TOP_FRACTION * np.ptp(elevations)
    sizes, lengths = np.bincount(regions).clip(1), np.hypot(x, y).clip(1e-6)
    # Azimuths spread evenly over a span have a mean unit vector of length about 1 - span**2 / 24.
    resultants = np.hypot(np.bincount(regions, x / lengths), np.bincount(regions, y / lengths)) / sizes
    spans = np.sqrt(24 * (1 - resultants).clip(0))
    is_tall = np.bincount(regions, is_at_top) > 0
    min_spans = np.where(is_tall, MIN_SWEEP_WALL_SPAN if is_sweep else MIN_TALL_WALL_SPAN, MIN_LOW_WALL_SPAN)

    is_wall = np.zeros(len(regions), bool)
    for region in np.flatnonzero(((spans >= min_spans) & (sizes >= MIN_REGION_VOXEL_COUNT))[1:]) + 1:
        is_member = regions == region
        origin, axes, _ = compute_principal_axes(graph.points.compress(is_member, axis=0))
        normal = (axes[:, 0] if axes[:, 0] @ origin < 0 else -axes[:, 0]).astype(np.float32)
        if abs(normal @ up) > MAX_VERTICAL_SINE:
            continue
        heights = (graph.points @ normal - np.float32(origin @ normal)) / graph.voxel_sizes
        is_behind = heights < -2 * MAX_PLANE_DISTANCE
        hides_support = np.count_nonzero(is_behind & is_support) > MAX_FRACTION_BEHIND * np.count_nonzero(
            is_support
        )
        if is_tall[region]:
            is_free_standing = hides_support and not is_sweep
        else:
            is_free_standing = hides_support or is_behind.mean() > MAX_VIEW_FRACTION_BEHIND
        if not is_free_standing:
            # Coplanar voxels that connect to the region belong to it, whatever their normals.
            components = label_components(graph, is_member | (np.abs(heights) < MAX_PLANE_DISTANCE))
            is_wall |= components == components[is_member.argmax()]
    return is_wall
