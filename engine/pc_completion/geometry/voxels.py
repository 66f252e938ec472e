"""Voxelisation, in time and memory linear in the number of points."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.points import compute_bounds
from pc_completion.geometry.vectors import Vector, add_scaled, load_row, scale_vector, store_row
from pc_completion_plugins import jit

# A cloud whose bounding box has more voxels than this, and than 8 per point, uses a hash table.
MAX_DENSE_VOXEL_COUNT = 2**17

_BITS_PER_AXIS = 21
_MAX_VOXEL_INDEX = 2 ** (_BITS_PER_AXIS - 1) - 2
_FIBONACCI_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Voxels(NamedTuple):
    """The V occupied voxels of a cloud of N points.

    Attributes:
        means: (V, 3) float32 centroid of the points in each voxel.
        counts: (V,) float64 number of points in each voxel.
        of_point: (N,) int32 voxel index of each point.
    """

    means: np.ndarray
    counts: np.ndarray
    of_point: np.ndarray


@jit.compile_inline
def _quantise(coordinate: float) -> float:
    # One voxel is centred on the origin, so rounding does not split a planar cloud in its PCA frame.
    limit = float(_MAX_VOXEL_INDEX)
    coordinate = coordinate if coordinate < limit else limit
    return np.rint(coordinate if coordinate > -limit else -limit)


@jit.compile_inline
def _quantise_point(point: Vector, scale: float) -> Vector:
    return _quantise(point[0] * scale), _quantise(point[1] * scale), _quantise(point[2] * scale)


@jit.compile_serial
def _number_by_hash(points: np.ndarray, scale: float, of_point: np.ndarray) -> int:
    """Write each point's voxel number to `of_point`, and return the voxel count."""
    slot_count = 2
    while slot_count < 2 * len(points):
        slot_count *= 2
    table, keys = np.zeros(slot_count, np.int32), np.empty(len(points), np.uint64)
    for i in range(len(points)):
        x, y, z = _quantise_point(load_row(points, i), scale)
        keys[i] = (((np.int64(x) << _BITS_PER_AXIS) + np.int64(y)) << _BITS_PER_AXIS) + np.int64(z)
    # Unsigned indices need no test for negative values. A voxel's key overwrites that of an earlier point.
    slot_mask, voxel_count = np.uint64(slot_count - 1), 0
    for i in range(len(points)):
        key = keys[i]
        slot = (key * _FIBONACCI_HASH_MULTIPLIER) >> np.uint64(32) & slot_mask
        while table[slot] and keys[np.uint32(table[slot] - 1)] != key:
            slot = (slot + np.uint64(1)) & slot_mask
        if not table[slot]:
            keys[np.uint32(voxel_count)] = key
            voxel_count += 1
            table[slot] = voxel_count
        of_point[i] = table[slot] - 1
    return voxel_count


@jit.compile_serial
def _number_voxels(points: np.ndarray, scale: float, of_point: np.ndarray) -> int:
    """As `_number_by_hash`, with a dense table where that is small."""
    low, high = compute_bounds(points)
    low, high = _quantise_point(low, scale), _quantise_point(high, scale)
    size_x, size_y, size_z = high[0] - low[0] + 1, high[1] - low[1] + 1, high[2] - low[2] + 1
    slot_count = size_x * size_y * size_z
    if not 1 <= slot_count <= max(MAX_DENSE_VOXEL_COUNT, 8 * len(points)):
        return _number_by_hash(points, scale, of_point)
    values = points.ravel()
    for i in range(len(points)):
        x, y = np.rint(values[3 * i] * scale) - low[0], np.rint(values[3 * i + 1] * scale) - low[1]
        slot = (x * size_y + y) * size_z + np.rint(values[3 * i + 2] * scale) - low[2]
        of_point[i] = np.int32(slot if (slot >= 0) & (slot < slot_count) else 0.0)
    table, voxel_count = np.zeros(int(slot_count), np.int32), 0
    for i in range(len(points)):
        index = np.uint32(of_point[i])
        is_new = table[index] == 0
        voxel_count += is_new
        table[index] = number = table[index] + is_new * voxel_count
        of_point[i] = number - 1
    return voxel_count


@jit.compile_serial
def voxelise(points: np.ndarray, voxel_size: float) -> Voxels:
    """Group points by voxel.

    Args:
        points: (N, 3) coordinates, within 2**20 voxels of the origin.
        voxel_size: Edge length of a voxel.

    Returns:
        The occupied voxels, numbered in the order of their first points.
    """
    of_point = np.empty(len(points), np.int32)
    voxel_count = _number_voxels(points, 1 / voxel_size, of_point) if len(points) else 0
    sums, counts = np.zeros((voxel_count, 3)), np.zeros(voxel_count)
    for i in range(len(points)):
        voxel = np.uint32(of_point[i])
        store_row(sums, voxel, add_scaled(load_row(sums, voxel), 1.0, load_row(points, i)))
        counts[voxel] += 1
    means = np.empty((voxel_count, 3), np.float32)
    for index in range(voxel_count):
        store_row(means, index, scale_vector(load_row(sums, index), 1 / counts[index]))
    return Voxels(means, counts, of_point)


@jit.compile_serial
def sum_per_voxel(voxels: Voxels, values: np.ndarray) -> np.ndarray:
    """Return the (V,) float64 sums of the points' (N,) `values`."""
    sums = np.zeros(len(voxels.counts))
    for i in range(len(values)):
        sums[np.uint32(voxels.of_point[i])] += values[i]
    return sums


def select_first_per_voxel(points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Downsample to the first point of every occupied voxel.

    Args:
        points: (N, 3) coordinates.
        voxel_size: Edge length of a voxel.

    Returns:
        (V,) ascending indices into `points`.
    """
    running_max = np.maximum.accumulate(voxelise(points, voxel_size).of_point)
    return np.flatnonzero(np.diff(running_max, prepend=-1))
