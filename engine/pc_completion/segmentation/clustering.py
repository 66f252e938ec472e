"""Splits connected voxels into objects at concave edges."""

import numpy as np

from pc_completion.segmentation.graph import SurfaceGraph, label_components, propagate_labels
from pc_completion_plugins import jit

# The concave angle between the normals of two neighbours that marks a boundary between objects.
MIN_CONCAVE_ANGLE = 22.0
# In voxel sizes: a neighbour this far above the tangent plane marks a step.
MIN_STEP_HEIGHT = 0.9
# A smaller region between boundaries is no object, and joins an adjacent one.
MIN_CORE_VOXEL_COUNT = 12


@jit.compile_serial
def _find_boundaries(graph: SurfaceGraph, mask: np.ndarray, max_cosine: float, step: float) -> np.ndarray:
    """Mark (V,) the voxels of `mask` that have no normal, or meet a neighbour in a concave edge or a step."""
    points, voxel_sizes, normals, neighbours, degrees = graph
    is_boundary = np.zeros(len(mask), np.bool_)
    for i in range(len(mask)):
        if not mask[i]:
            continue
        nx, ny, nz = normals[i, 0], normals[i, 1], normals[i, 2]
        is_boundary[i] = nx == 0 and ny == 0 and nz == 0
        for slot in range(degrees[i]):
            j = neighbours[i, slot]
            if not mask[j]:
                continue
            x, y, z = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
            mx, my, mz = normals[j, 0], normals[j, 1], normals[j, 2]
            height, cosine = nx * x + ny * y + nz * z, nx * mx + ny * my + nz * mz
            is_concave = height > mx * x + my * y + mz * z
            if height > step * voxel_sizes[i] or (is_concave and cosine != 0 and cosine < max_cosine):
                is_boundary[i] = True
                break
    return is_boundary


def split_at_concave_edges(graph: SurfaceGraph, components: np.ndarray) -> np.ndarray:
    """Split connected components into locally convex regions.

    Args:
        graph: The view.
        components: (V,) int32 labels, 0 for background.

    Returns:
        (V,) int32 labels, not consecutive, and 0 exactly where `components` is 0.
    """
    mask = components > 0
    is_boundary = _find_boundaries(graph, mask, float(np.cos(np.radians(MIN_CONCAVE_ANGLE))), MIN_STEP_HEIGHT)
    labels = label_components(graph, mask & ~is_boundary)
    labels[np.bincount(labels)[labels] < MIN_CORE_VOXEL_COUNT] = 0
    labels = propagate_labels(graph, labels, mask, len(labels))
    return np.where(mask & (labels == 0), components + labels.max(), labels)
