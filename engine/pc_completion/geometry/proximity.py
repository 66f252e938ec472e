"""Dense voxel grids, which test in linear time which points are near another cloud."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import take_values
from pc_completion.geometry.points import compute_bounds
from pc_completion.geometry.vectors import (
    ONES,
    Vector,
    add_scaled,
    compute_length,
    scale_vector,
    subtract_vectors,
)
from pc_completion_plugins import jit


class VoxelGrid(NamedTuple):
    """The layout of a dense grid of at most 2**24 voxels, by its lowest corner and its voxel counts."""

    corner: Vector
    voxel_size: float
    shape: tuple[int, int, int]


class VoxelSet(NamedTuple):
    """A grid with a flat mask of its occupied voxels. Voxel 0 is padding."""

    grid: VoxelGrid
    is_occupied: np.ndarray


@jit.compile_serial
def compute_voxel_indices(grid: VoxelGrid, points: np.ndarray) -> np.ndarray:
    """Return the (n,) flat int32 voxel indices of `points` (n, 3), or 0 outside the grid."""
    # Arithmetic in float32 lets the compiler vectorise.
    values, indices, zero = points.ravel(), np.empty(len(points), np.int32), np.float32(0)
    (low_x, low_y, low_z), scale = grid.corner, 1 / grid.voxel_size
    size_x, size_y, size_z = np.float32(grid.shape[0]), np.float32(grid.shape[1]), np.float32(grid.shape[2])
    for i in range(len(indices)):
        x = np.floor(np.float32((values[3 * i] - low_x) * scale))
        y = np.floor(np.float32((values[3 * i + 1] - low_y) * scale))
        z = np.floor(np.float32((values[3 * i + 2] - low_z) * scale))
        is_inside = (x >= zero) & (x < size_x) & (y >= zero) & (y < size_y) & (z >= zero) & (z < size_z)
        indices[i] = np.int32((x * size_y + y) * size_z + z if is_inside else zero)
    return indices


@jit.compile_serial
def mark_voxels(grid: VoxelGrid, indices: np.ndarray) -> VoxelSet:
    """Return the set of the voxels at the flat `indices`."""
    is_occupied = np.zeros(grid.shape[0] * grid.shape[1] * grid.shape[2], np.bool_)
    for i in range(len(indices)):
        is_occupied[np.uint32(indices[i])] = True
    return VoxelSet(grid, is_occupied)


@jit.compile_serial
def mark_contained_points(voxels: VoxelSet, points: np.ndarray) -> np.ndarray:
    """Return whether each of `points` (n, 3) is in an occupied voxel, as (n,) bool."""
    return take_values(voxels.is_occupied, compute_voxel_indices(voxels.grid, points))


@jit.compile_serial
def _dilate_voxels(voxels: VoxelSet) -> None:
    mask, (_, size_y, size_z) = voxels.is_occupied, voxels.grid.shape
    # The padding keeps a shift of the flat array from wrapping onto an occupied voxel.
    for stride in (size_y * size_z, size_z, 1):
        previous = mask.copy()
        following, target = previous[2 * stride :], mask[stride:]
        for i in range(len(following)):
            target[i] |= previous[i] | following[i]


@jit.compile_serial
def create_voxel_set(points: np.ndarray, voxel_fraction: float, include_adjacent: bool) -> VoxelSet:
    """Find the voxels that a cloud occupies.

    Args:
        points: (n, 3) coordinates, n >= 1.
        voxel_fraction: The voxel size, as a fraction of the diagonal of `points`. At least 0.005.
        include_adjacent: Whether the 26 adjacent voxels count too.

    Returns:
        The voxels.
    """
    low, high = compute_bounds(points)
    extent = subtract_vectors(high, low)
    voxel_size = max(voxel_fraction * compute_length(extent), 1e-6)
    x, y, z = scale_vector(extent, 1 / voxel_size)
    corner = add_scaled(low, -2.5 * voxel_size, ONES)
    grid = VoxelGrid(corner, voxel_size, (int(x) + 6, int(y) + 6, int(z) + 6))
    voxels = mark_voxels(grid, compute_voxel_indices(grid, points))
    if include_adjacent:
        _dilate_voxels(voxels)
    return voxels


def compute_proximity_mask(
    points: np.ndarray, others: np.ndarray, voxel_fraction: float, *, include_adjacent: bool = False
) -> np.ndarray:
    """Return whether each of `points` (n, 3) is in the `create_voxel_set` of `others`, as (n,) bool."""
    return mark_contained_points(create_voxel_set(others, voxel_fraction, include_adjacent), points)
