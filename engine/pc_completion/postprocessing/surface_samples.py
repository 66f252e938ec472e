"""Lays out an object's occupancy grid, and samples its completed cloud on it."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import (
    find_indices,
    invert_mask,
    mark_below,
    select_rows,
    take_rows,
    take_values,
)
from pc_completion.geometry.grids import Shape
from pc_completion.geometry.points import compute_bounds
from pc_completion.geometry.transform import SimilarityTransform, create_transform, map_to_model
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    add_scaled,
    compute_length,
    compute_midpoint,
    load_row,
    scale_vector,
    subtract_vectors,
)
from pc_completion.geometry.voxels import sum_per_voxel, voxelise
from pc_completion.postprocessing.outliers import SurfaceSupport
from pc_completion_plugins import jit

CELLS_PER_DIAGONAL = 48
# In diagonals. The grid extends this far towards scattered inferred points, where more of the object may be.
MAX_EXTENSION = 0.2
# In cells.
PADDING = 2


class SurfaceSamples(NamedTuple):
    """A completed cloud in grid coordinates, with one sample per occupied cell.

    Attributes:
        positions: (S, 3) float32 centroids, without outliers.
        observed: (S,) bool, True if the cell contains an observed point.
        confidence: (S,) mean confidence, or 1 if observed.
        weights: (S,) total weight of the cell's points, as in `weigh_points`.
        scatter: (K, 3) float32 inferred points that are too isolated to be samples.
    """

    positions: np.ndarray
    observed: np.ndarray
    confidence: np.ndarray
    weights: np.ndarray
    scatter: np.ndarray


@jit.compile_serial
def _compute_grid_layout(
    points: np.ndarray, scatter: np.ndarray, min_diagonal: float
) -> tuple[SimilarityTransform, Shape]:
    low, high = compute_bounds(points)
    diagonal = max(compute_length(subtract_vectors(high, low)), min_diagonal)
    if len(scatter):
        (scatter_low, scatter_high), corners, extension = (
            compute_bounds(scatter),
            np.empty((2, 3)),
            MAX_EXTENSION * diagonal,
        )
        for axis in range(3):
            corners[0, axis] = max(min(low[axis], scatter_low[axis]), low[axis] - extension)
            corners[1, axis] = min(max(high[axis], scatter_high[axis]), high[axis] + extension)
        low, high = load_row(corners, 0), load_row(corners, 1)
    extent = subtract_vectors(high, low)
    cell_size = np.sqrt(diagonal * max(diagonal, compute_length(extent))) / CELLS_PER_DIAGONAL
    x, y, z = scale_vector(extent, 0.5 / cell_size)
    x, y, z = np.ceil(x + PADDING), np.ceil(y + PADDING), np.ceil(z + PADDING)
    origin = add_scaled(compute_midpoint(low, high), -cell_size, (x, y, z))
    return create_transform(origin, IDENTITY_MATRIX, cell_size), (
        2 * int(x) + 1,
        2 * int(y) + 1,
        2 * int(z) + 1,
    )


@jit.compile_serial
def sample_surface(
    points: np.ndarray, observed: np.ndarray, confidence: np.ndarray, support: SurfaceSupport
) -> tuple[SimilarityTransform, Shape, SurfaceSamples]:
    """Sample a completed cloud.

    Args:
        points: (N, 3) float32 coordinates in the model frame.
        observed: (N,) bool, False for inferred points.
        confidence: (N,) float32 probabilities.
        support: The points' evidence.

    Returns:
        The transform between the model frame and grid coordinates, the grid's odd shape, and the samples.
    """
    indices, is_scatter = find_indices(support.is_supported), np.empty(len(points), np.bool_)
    for i in range(len(points)):
        is_scatter[i] = not (support.is_supported[i] | observed[i])
    scatter, supported = select_rows(points, is_scatter), take_rows(points, indices)
    transform, shape = _compute_grid_layout(supported, scatter, 0.1 * support.deviation)
    voxels = voxelise(map_to_model(transform, supported), 1.0)
    has_observation = invert_mask(mark_below(sum_per_voxel(voxels, take_values(observed, indices)), 0.0))
    mean_confidence = sum_per_voxel(voxels, take_values(confidence, indices))
    for voxel in range(len(mean_confidence)):
        mean_confidence[voxel] = (
            1.0 if has_observation[voxel] else mean_confidence[voxel] / voxels.counts[voxel]
        )
    weights = sum_per_voxel(voxels, take_values(support.weights, indices))
    samples = SurfaceSamples(
        voxels.means, has_observation, mean_confidence, weights, map_to_model(transform, scatter)
    )
    return transform, shape, samples


@jit.compile_serial
def compute_fit_weights(samples: SurfaceSamples) -> np.ndarray:
    """Return the (S,) weight of each sample in fitting a surface to them."""
    weights = samples.confidence.copy()
    for i in range(len(weights)):
        weights[i] *= weights[i]
    return weights
