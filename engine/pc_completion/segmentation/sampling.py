"""Downsamples a view to voxels whose size is proportional to their range, which removes its scale."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.points import compute_directions, compute_principal_axes
from pc_completion.geometry.viewpoint import MAX_PANORAMIC_RESULTANT
from pc_completion.geometry.voxels import voxelise
from pc_completion_plugins import jit

# In radians. Below this, a depth camera's noise dominates the normals.
MIN_RESOLUTION = 0.007
# A wide field of view gets a coarser resolution, so that it has about this many angular cells.
TARGET_CELL_COUNT = 10_000
MAX_VOXEL_COUNT = 60_000
PROBE_POINT_COUNT = 2048
PROBE_CELL_SIZE = 0.1
# Doubling the cell size divides the number of occupied cells by 4 on a surface, and by 2 on scan lines.
MIN_SURFACE_CELL_RATIO = 2.6
MAX_SAMPLE_SPACING = 0.08
# A forward-facing LiDAR's view is wider than this standard deviation, in radians, and has this aspect ratio.
MIN_SECTOR_DEVIATION = 0.4
MIN_SECTOR_ASPECT_RATIO = 2.2

# A voxel's key packs its level, the exponent of its squared range, with its three grid coordinates.
_KEY_BITS = 10
_MIN_SQUARED_RANGE = np.float32(1e-30)
_CHUNK_SIZE = 1024
_TABLE_BITS = 17
_PROBE_FRACTIONS = np.sort(np.random.default_rng(0).random(PROBE_POINT_COUNT))
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SampledView(NamedTuple):
    """The V voxels of a view, with the sensor at the origin.

    Attributes:
        points: (V, 3) float32 voxel centroids.
        voxel_indices: (n,) int32 voxel of every input point, or -1 for an invalid point.
        point_counts: (V,) points per voxel.
        resolution: The size that a voxel represents, divided by its range.
        sample_spacing: The largest regular angle between adjacent samples, such as a LiDAR's ring spacing.
            It exceeds `resolution` only in a sweep.
        scan_axis: (3,) the rotation axis of a LiDAR sweep, with arbitrary sign. None for a camera's view.
    """

    points: np.ndarray
    voxel_indices: np.ndarray
    point_counts: np.ndarray
    resolution: float
    sample_spacing: float
    scan_axis: np.ndarray | None


def select_evenly(points: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` rows of `points`, at a constant stride."""
    return points[:: max(1, -(-len(points) // max_count))]


@jit.compile_serial
def _compute_keys(coordinates: np.ndarray, sensor: np.ndarray, resolution: float, keys: np.ndarray) -> None:
    """Write the voxel key of every point in the flat array `coordinates`. The loop vectorises."""
    sensor_x, sensor_y, sensor_z = sensor[0], sensor[1], sensor[2]
    inverse_size, centre = np.float32(2**-0.25 / resolution), np.float32((1 << _KEY_BITS - 1) + 0.5)
    for i in range(len(keys)):
        x, y = np.float32(coordinates[3 * i] - sensor_x), np.float32(coordinates[3 * i + 1] - sensor_y)
        z = np.float32(coordinates[3 * i + 2] - sensor_z)
        # The mask keeps only the exponent, which rounds the squared range down to a power of two.
        level = np.int32(np.float32(x * x + y * y + z * z + _MIN_SQUARED_RANGE).view(np.int32) & 0x7F800000)
        scale = inverse_size / np.sqrt(np.int32(level).view(np.float32))
        column = (np.int32(x * scale + centre) << _KEY_BITS) + np.int32(y * scale + centre)
        keys[i] = (np.int64(level) << 3 * _KEY_BITS - 23) + np.int32(
            (column << _KEY_BITS) + np.int32(z * scale + centre)
        )


@jit.compile_serial
def _accumulate_voxels(
    points: np.ndarray, is_valid: np.ndarray, sensor: np.ndarray, resolution: float, voxel_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Hash the points into one grid per half octave of range. Stop at more than MAX_VOXEL_COUNT voxels.

    Returns:
        The voxels' (V,) keys, and (V, 4) sums of x, y, z and 1 relative to `sensor`.
    """
    # The table holds voxel indices from 1, and 0 for an empty slot.
    table, keys = np.zeros(1 << _TABLE_BITS, np.uint16), np.empty(MAX_VOXEL_COUNT + 2, np.int64)
    sums, voxel_count = np.empty((MAX_VOXEL_COUNT + 2, 4)), 0
    point_keys, sensor_x, sensor_y, sensor_z = (
        np.empty(_CHUNK_SIZE, np.int64),
        sensor[0],
        sensor[1],
        sensor[2],
    )
    for start in range(0, len(points), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        coordinates, chunk_is_valid, indices = points[chunk].ravel(), is_valid[chunk], voxel_indices[chunk]
        _compute_keys(coordinates, sensor, resolution, point_keys[: len(indices)])
        for i in range(len(indices)):
            if not chunk_is_valid[i]:
                indices[i] = -1
                continue
            slot = (np.uint64(point_keys[i]) * _HASH_MULTIPLIER) >> np.uint64(64 - _TABLE_BITS)
            while table[slot] and keys[table[slot]] != point_keys[i]:
                slot = (slot + np.uint64(1)) & np.uint64((1 << _TABLE_BITS) - 1)
            if not table[slot]:
                voxel_count += 1
                table[slot], keys[voxel_count] = voxel_count, point_keys[i]
                for column in range(4):
                    sums[voxel_count, column] = 0
                if voxel_count > MAX_VOXEL_COUNT:
                    return keys[1:], sums[1:]
            voxel = table[slot]
            indices[i] = np.int32(voxel) - 1
            sums[voxel, 0] += coordinates[3 * i] - sensor_x
            sums[voxel, 1] += coordinates[3 * i + 1] - sensor_y
            sums[voxel, 2] += coordinates[3 * i + 2] - sensor_z
            sums[voxel, 3] += 1
    return keys[1 : voxel_count + 1], sums[1 : voxel_count + 1]


def _count_cells(directions: np.ndarray, cell_size: float) -> int:
    return len(voxelise(directions, cell_size).means)


def _estimate_sample_spacing(directions: np.ndarray, resolution: float) -> float:
    """Return the smallest cell size at which `directions` cover a surface, by box counting."""
    spacing, cell_count = resolution, _count_cells(directions, resolution)
    while spacing < MAX_SAMPLE_SPACING:
        coarser_count = _count_cells(directions, 2 * spacing)
        if cell_count >= MIN_SURFACE_CELL_RATIO * coarser_count:
            break
        spacing, cell_count = 2 * spacing, coarser_count
    return spacing


def _estimate_scan_axis(directions: np.ndarray) -> np.ndarray | None:
    mean, axes, deviations = compute_principal_axes(select_evenly(directions, PROBE_POINT_COUNT).copy())
    if np.linalg.norm(mean) < MAX_PANORAMIC_RESULTANT:
        return axes[:, 0]
    # Of the two minor axes, one is the viewing direction.
    index = int(np.abs(mean @ axes[:, :2]).argmin())
    is_sector = deviations[2] > max(MIN_SECTOR_DEVIATION, MIN_SECTOR_ASPECT_RATIO * deviations[index])
    return axes[:, index] if is_sector else None


def _choose_resolution(points: np.ndarray) -> float:
    """Return the resolution for a view, from a sample of its `points` (n, 3) relative to the sensor."""
    # A surface crosses about 1.4 cubic cells per cell area.
    solid_angle = _count_cells(compute_directions(points), PROBE_CELL_SIZE) * PROBE_CELL_SIZE**2 / 1.4
    # Rounded to a half octave, so that the choice of the sample rarely matters.
    octaves = np.round(np.log2(max(solid_angle / TARGET_CELL_COUNT / MIN_RESOLUTION**2, 1))) / 2
    return MIN_RESOLUTION * 2 ** float(octaves)


def select_probes(points: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Return at most PROBE_POINT_COUNT of the valid `points` (n, 3), spread over their order, as float64."""
    indices = np.flatnonzero(is_valid)
    if len(indices) > PROBE_POINT_COUNT:
        # A constant stride could select a few columns of an organised cloud.
        indices = indices[(_PROBE_FRACTIONS * len(indices)).astype(np.intp)]
    return points.take(indices, axis=0).astype(np.float64)


def sample_view(
    points: np.ndarray, is_valid: np.ndarray, probes: np.ndarray, sensor: np.ndarray
) -> SampledView:
    """Voxelise a view.

    Args:
        points: (n, 3) contiguous float32 or float64 coordinates.
        is_valid: (n,) bool, with at least one True.
        probes: The result of `select_probes`.
        sensor: (3,) float64 position.

    Returns:
        The voxels, in an order that does not depend on the order of `points`.
    """
    resolution, voxel_indices = _choose_resolution(probes - sensor), np.empty(len(points), np.int32)
    keys, sums = _accumulate_voxels(points, is_valid, sensor, resolution, voxel_indices)
    while len(keys) > MAX_VOXEL_COUNT:
        resolution *= 2
        keys, sums = _accumulate_voxels(points, is_valid, sensor, resolution, voxel_indices)
    order = np.argsort(keys)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    sums = sums.take(order, axis=0)
    means = (sums[:, :3] / sums[:, 3:]).astype(np.float32)
    directions = compute_directions(means)
    spacing = _estimate_sample_spacing(directions, resolution)
    if (scan_axis := _estimate_scan_axis(directions)) is None:
        resolution = spacing  # The cloud has been downsampled, or the camera has few pixels.
    gather_labels(ranks, voxel_indices, -1)
    return SampledView(means, voxel_indices, sums[:, 3], resolution, spacing, scan_axis)


@jit.compile_serial
def gather_labels(labels: np.ndarray, indices: np.ndarray, default: int) -> None:
    """Replace each of `indices` (n,) in place with its entry of `labels`, or with `default` if negative."""
    for i in range(len(indices)):
        indices[i] = labels[indices[i]] if indices[i] >= 0 else default
