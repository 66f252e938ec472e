"""Detects mask bleed: points of an object's segment that continue the support plane or a neighbour.

Lengths are in object diagonals.
"""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import (
    count_true,
    create_filled,
    find_indices,
    invert_mask,
    mark_below,
    select_rows,
    take_rows,
)
from pc_completion.geometry.half_spaces import compute_signed_distances, fit_half_spaces
from pc_completion.geometry.planes import Plane, compute_plane_heights
from pc_completion.geometry.points import (
    compute_bounds,
    find_farthest_index,
)
from pc_completion.geometry.proximity import VoxelGrid, VoxelSet, compute_voxel_indices, mark_voxels
from pc_completion.geometry.vectors import (
    ONES,
    add_scaled,
    compute_length,
    load_row,
    scale_vector,
    subtract_vectors,
)
from pc_completion_plugins import jit

MIN_VOXEL_SIZE = 0.022
# A sparse object's voxels must still cover its surface: their size is at least this / sqrt(point count).
VOXEL_SIZE_FACTOR = 1.3
# In voxels: the half-width of the cube in which object and scene voxels are counted.
VOTE_RADIUS = 3
# Each round counts the previous round's bleed as scene.
VOTE_ROUND_COUNT = 3
# A vote that rejects more than this fraction shows that the scene covers the object itself.
MAX_VOTE_FRACTION = 0.3
PLANE_BAND_DEVIATIONS = 2.5
MIN_PLANE_BAND, MAX_PLANE_BAND = 0.004, 0.03
# An object is indistinguishable from its plane unless this fraction of it is two bands above the plane.
MIN_RAISED_FRACTION = 0.15

# A sum over a cube holds both counts.
_OBJECT, _SCENE = 1, 1024


@jit.compile_serial
def _relabel_by_vote(grid: np.ndarray, shape: tuple[int, int, int], voxels: np.ndarray) -> None:
    """Relabel as scene each of the object's `voxels` whose cube of `grid` has more scene than object."""
    is_outvoted, is_contested = np.zeros(len(voxels), np.bool_), create_filled(len(voxels), True)
    for _ in range(VOTE_ROUND_COUNT):
        for i in range(len(voxels)):
            if not is_contested[i]:
                continue
            total = 0
            for x in range(-VOTE_RADIUS, VOTE_RADIUS + 1):
                for y in range(-VOTE_RADIUS, VOTE_RADIUS + 1):
                    start = np.uint64(voxels[i] + (x * shape[1] + y) * shape[2] - VOTE_RADIUS)
                    for z in range(2 * VOTE_RADIUS + 1):
                        total += grid[start + np.uint64(z)]
            is_outvoted[i] = total // _SCENE > total % _SCENE
            is_contested[i] = total >= _SCENE and not is_outvoted[i]
        for i in range(len(voxels)):
            if is_outvoted[i]:
                grid[voxels[i]] = _SCENE


@jit.compile_inline
def _get_band(plane: Plane) -> float:
    return min(max(PLANE_BAND_DEVIATIONS * plane.deviation, MIN_PLANE_BAND), MAX_PLANE_BAND)


@jit.compile_serial
def _mark_raised_points(plane: Plane, points: np.ndarray) -> np.ndarray:
    return invert_mask(mark_below(compute_plane_heights(plane, points), 2 * _get_band(plane)))


@jit.compile_serial
def compute_plane_band_mask(plane: Plane, points: np.ndarray) -> np.ndarray:
    """Return whether each of the float32 `points` (n, 3) is within the noise of `plane`."""
    heights, mask, band = (
        compute_plane_heights(plane, points),
        np.empty(len(points), np.bool_),
        _get_band(plane),
    )
    for i in range(len(points)):
        mask[i] = (heights[i] < band) & (heights[i] > -2 * MAX_PLANE_BAND)
    return mask


class ObjectGrid(NamedTuple):
    """A dense voxel grid over an object, padded by VOTE_RADIUS.

    Attributes:
        voxels: Those that the object occupies.
        point_voxels: (n,) the flat voxel index of each of its points.
        radius: The distance from the origin beyond which scene points do not vote.
    """

    voxels: VoxelSet
    point_voxels: np.ndarray
    radius: float


@jit.compile_serial
def create_object_grid(points: np.ndarray) -> ObjectGrid:
    """Voxelise the (n, 3) float32 `points` of an object, which are centred on it."""
    size, (low, high) = max(MIN_VOXEL_SIZE, VOXEL_SIZE_FACTOR / np.sqrt(len(points))), compute_bounds(points)
    first = np.rint(low[0] / size), np.rint(low[1] / size), np.rint(low[2] / size)
    last = np.rint(high[0] / size), np.rint(high[1] / size), np.rint(high[2] / size)
    x, y, z = add_scaled(subtract_vectors(last, first), 2.0 * VOTE_RADIUS + 3, ONES)
    corner = scale_vector(add_scaled(first, -VOTE_RADIUS - 1.5, ONES), size)
    grid = VoxelGrid(corner, size, (int(x), int(y), int(z)))
    indices = compute_voxel_indices(grid, points)
    radius = compute_length(load_row(points, find_farthest_index(points))) + (VOTE_RADIUS + 2) * size
    return ObjectGrid(mark_voxels(grid, indices), indices, radius)


@jit.compile_serial
def _compute_outvoted_mask(grid: ObjectGrid, is_voter: np.ndarray, scene_voxels: np.ndarray) -> np.ndarray:
    """Return which of the object's points in `is_voter` (n,) are outnumbered by `scene_voxels`."""
    is_object, point_voxels = grid.voxels.is_occupied, grid.point_voxels
    labels, is_voting = np.zeros(len(is_object), np.int32), np.zeros(len(is_object), np.bool_)
    for voxel in scene_voxels:
        labels[np.uint32(voxel)] = _SCENE * (voxel > 0 and not is_object[np.uint32(voxel)])
    for i in range(len(is_voter)):
        is_voting[np.uint32(point_voxels[i])] |= is_voter[i]
    voters = find_indices(is_voting)
    for voxel in voters:
        labels[voxel] = _OBJECT
    _relabel_by_vote(labels, grid.voxels.grid.shape, voters)
    mask = np.empty(len(is_voter), np.bool_)
    for i in range(len(is_voter)):
        mask[i] = is_voter[i] & (labels[np.uint32(point_voxels[i])] == _SCENE)
    return mask


@jit.compile_serial
def find_plane_bleed(
    grid: ObjectGrid, points: np.ndarray, scene_points: np.ndarray, plane: Plane
) -> tuple[np.ndarray, np.ndarray]:
    """Find the points on the plane, except a wide region within the footprint, such as a bowl's floor.

    Args:
        grid: The object's voxels.
        points: (n, 3) float32 points of the object.
        scene_points: (m, 3) float32 points of the scene, in the same frame.
        plane: The support plane in that frame.

    Returns:
        The (n,) mask of the bleed, and the scene's points above the plane. The plane has no vote above
        itself, or it would outnumber a thin object that lies on it.
    """
    is_scene_raised, raised = (
        _mark_raised_points(plane, scene_points),
        select_rows(points, _mark_raised_points(plane, points)),
    )
    raised_scene = select_rows(scene_points, is_scene_raised)
    if len(raised) <= MIN_RAISED_FRACTION * len(points):
        return np.zeros(len(points), np.bool_), raised_scene
    is_voter = compute_plane_band_mask(plane, points)
    indices = find_indices(is_voter)
    distances = compute_signed_distances(
        take_rows(points, indices), fit_half_spaces(raised, plane.edge_normals)
    )
    for i in range(len(indices)):
        is_voter[indices[i]] = distances[i] <= 0
    plane_voxels = compute_voxel_indices(
        grid.voxels.grid, select_rows(scene_points, invert_mask(is_scene_raised))
    )
    mask = _compute_outvoted_mask(grid, is_voter, plane_voxels)
    for index in indices:
        mask[index] |= not is_voter[index]
    return mask, raised_scene


@jit.compile_serial
def add_neighbour_bleed(grid: ObjectGrid, scene_points: np.ndarray, mask: np.ndarray) -> None:
    """Add to `mask` (n,) the object's points on a surface that is mostly `scene_points` (m, 3)."""
    on_neighbour = _compute_outvoted_mask(
        grid, invert_mask(mask), compute_voxel_indices(grid.voxels.grid, scene_points)
    )
    if count_true(on_neighbour) <= MAX_VOTE_FRACTION * len(mask):
        for i in range(len(mask)):
            mask[i] |= on_neighbour[i]
