"""Free space: the part of each sensor ray that lies before its return."""

import numpy as np

from pc_completion.geometry.arrays import create_filled, find_indices
from pc_completion.geometry.points import compute_bounds
from pc_completion.geometry.proximity import VoxelGrid
from pc_completion.geometry.transform import project_points
from pc_completion.geometry.vectors import (
    Matrix,
    Vector,
    compute_basis,
    convert_vector,
    scale_vector,
    subtract_vectors,
)
from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

# Maximum distance between a point and a ray that applies to it, in mean ray spacings.
RAY_RADIUS = 1.25
# At a depth edge, a ray that passes a point wins over one that ends before it up to this distance ratio,
# so that the distortion of the projection does not break ties.
PASSING_RAY_ALLOWANCE = 1.03
MAX_GRID_SIZE = 512


@jit.compile_serial
def compute_bearings(points: np.ndarray, sensor: Vector, axes: Matrix) -> np.ndarray:
    """Project points as a sensor sees them.

    Args:
        points: (N, 3) coordinates.
        sensor: The sensor's position in the same frame.
        axes: The axes of the projection, with z at its centre.

    Returns:
        (N, 3) float32 rows of two Lambert azimuthal equal-area coordinates and the range.
    """
    bearings = project_points(points, sensor, axes)
    values = bearings.ravel()
    for i in range(len(points)):
        x, y, z = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        distance = np.sqrt(x * x + y * y + z * z)
        scale = np.float32(1) / np.sqrt(
            max(distance * (distance + z), np.float32(1e-4) * (x * x + y * y), np.float32(1e-20))
        )
        values[3 * i], values[3 * i + 1], values[3 * i + 2] = x * scale, y * scale, distance
    return bearings


@jit.compile_serial
def _sort_rays(rays: np.ndarray, cells: np.ndarray, cell_count: int) -> tuple[np.ndarray, ...]:
    """Sort rays by their `cells`, so that those of adjacent cells are contiguous for SIMD loads.

    Returns:
        Each cell's first ray, and its longest range. Then the rays' three columns, padded by LANES.
    """
    starts, max_ranges = np.zeros(cell_count + 1, np.int32), np.zeros(cell_count, np.float32)
    for ray in range(len(rays)):
        cell = np.uint32(cells[ray])
        starts[cell] += 1
        max_ranges[cell] = max(max_ranges[cell], rays[ray, 2])
    total = 0
    for index in range(len(starts)):
        starts[index] = total = total + starts[index]
    size = len(rays) + LANES
    x, y, ranges = (
        create_filled(size, np.float32(np.inf)),
        np.zeros(size, np.float32),
        np.zeros(size, np.float32),
    )
    for ray in range(len(rays)):
        cell = np.uint32(cells[ray])
        starts[cell] -= 1
        position = np.uint32(starts[cell])
        x[position], y[position], ranges[position] = rays[ray, 0], rays[ray, 1], rays[ray, 2]
    return starts, max_ranges, x, y, ranges


@jit.compile_serial
def _mark_free_points(points: np.ndarray, rays: np.ndarray, grid: VoxelGrid, margin: float) -> np.ndarray:
    """Test the bearings `points` against the `rays` in the 3 x 3 cells around each, in a flat `grid`."""
    row_count, column_count, _ = grid.shape
    ray_cells, point_cells = _find_cells(grid, rays), _find_cells(grid, points)
    starts, max_ranges, x, y, ranges = _sort_rays(rays, ray_cells, row_count * column_count)
    # Most points are behind every ray around them.
    for stride in (column_count, 1):
        previous = max_ranges.copy()
        following, target = previous[2 * stride :], max_ranges[stride:]
        for i in range(len(following)):
            target[i] = max(target[i], previous[i], following[i])
    result, squared_radius = np.empty(len(points), np.bool_), np.float32(grid.voxel_size**2)
    for i in range(len(points)):
        result[i] = (point_cells[i] > 0) & (points[i, 2] + margin < max_ranges[np.uint32(point_cells[i])])
    for index in find_indices(result):
        point_x, point_y = simd.splat(points[index, 0]), simd.splat(points[index, 1])
        min_range = simd.splat(points[index, 2] + margin)
        passing_distances = stopping_distances = limits = simd.splat(squared_radius)
        for row in range(-1, 2):
            cell = point_cells[index] + row * column_count
            for start in range(starts[cell - 1], starts[cell + 2], LANES):
                across, down = simd.load(x, start) - point_x, simd.load(y, start) - point_y
                squared, lengths = across * across + down * down, simd.load(ranges, start)
                passing_distances = simd.minimum(
                    passing_distances, simd.select_where_less(min_range, lengths, squared, limits)
                )
                stopping_distances = simd.minimum(
                    stopping_distances, simd.select_where_less(min_range, lengths, limits, squared)
                )
        limit = min(PASSING_RAY_ALLOWANCE**2 * simd.reduce_min(stopping_distances), squared_radius)
        result[index] = simd.compare_less(passing_distances, simd.splat(limit)) != 0
    return result


@jit.compile_serial
def _find_cells(grid: VoxelGrid, bearings: np.ndarray) -> np.ndarray:
    """Return the flat cell of each of `bearings`, or 0 in or beyond the grid's outermost cells."""
    values, cells = bearings.ravel(), np.empty(len(bearings), np.int32)
    left, top, scale = convert_vector((grid.corner[0], grid.corner[1], 1 / grid.voxel_size), np.float32)
    last_row, last_column, one = convert_vector((grid.shape[0] - 1, grid.shape[1] - 1, 1), np.float32)
    for i in range(len(cells)):
        row, column = np.floor((values[3 * i] - left) * scale), np.floor((values[3 * i + 1] - top) * scale)
        is_inside = (row >= one) & (row < last_row) & (column >= one) & (column < last_column)
        cells[i] = np.int32(row * last_column + row + column if is_inside else np.float32(0))
    return cells


@jit.compile_serial
def compute_free_space_mask(
    points: np.ndarray, observed: np.ndarray, sensor: Vector, margin: float
) -> np.ndarray:
    """Find the points that lie in front of the observed surface.

    Args:
        points: (N, 3) coordinates to test.
        observed: (M, 3) sensor returns near the origin of the same frame, M >= 1.
        sensor: The sensor's position.
        margin: Range tolerance.

    Returns:
        (N,) bool, True where the nearest ray ends more than `margin` beyond the point.
    """
    axes = compute_basis(scale_vector(sensor, -1.0))
    rays = compute_bearings(observed, sensor, axes)
    low, high = compute_bounds(rays)
    width, height, _ = subtract_vectors(high, low)
    cell = max(RAY_RADIUS * np.sqrt(width * height / len(rays)), max(width, height) / MAX_GRID_SIZE, 1e-12)
    corner = low[0] - 2.5 * cell, low[1] - 2.5 * cell, 0.0
    grid = VoxelGrid(corner, cell, (int(width / cell) + 6, int(height / cell) + 6, 1))
    return _mark_free_points(compute_bearings(points, sensor, axes), rays, grid, margin)
