"""A neighbourhood graph over a view's voxels, with surface normals."""

from typing import NamedTuple

import numpy as np

from pc_completion.geometry.least_variance import compute_adjugate, run_power_iteration
from pc_completion.geometry.points import compute_squared_norms
from pc_completion.segmentation.sampling import SampledView
from pc_completion_plugins import jit, simd
from pc_completion_plugins.simd import LANES

# In sample spacings. A sweep's radius spans the adjacent scan lines on slanted surfaces too.
NEIGHBOUR_RADIUS = 1.8
SWEEP_NEIGHBOUR_RADIUS = 2.6
MAX_NEIGHBOUR_COUNT = 32
# A neighbourhood whose two largest variances have a lower ratio is a line, and has no normal.
MIN_VARIANCE_RATIO = 0.04
# A voxel joins a planar region within this angle of its normal and this many voxel sizes of its plane.
MIN_REGION_COSINE = float(np.cos(np.radians(25)))
MAX_PLANE_DISTANCE = 2.0

_KEY_BITS = 12


class SurfaceGraph(NamedTuple):
    """V voxels with the sensor at the origin. Lengths in voxel sizes refer to `voxel_sizes`.

    Attributes:
        points: (V, 3) float32 centroids.
        voxel_sizes: (V,) float32, proportional to the range.
        normals: (V, 3) float32 unit normals that face the sensor, or zero where undefined.
        neighbours: (V, MAX_NEIGHBOUR_COUNT) uint16 voxel indices.
        degrees: (V,) int32 number of valid entries in a row of `neighbours`.
    """

    points: np.ndarray
    voxel_sizes: np.ndarray
    normals: np.ndarray
    neighbours: np.ndarray
    degrees: np.ndarray


@jit.compile_serial
def _find_neighbours(
    points: np.ndarray, keys: np.ndarray, order: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Link voxels closer than the smaller of their `radii`. `order` sorts `keys`, their direction cells."""
    neighbours = np.empty((len(points), MAX_NEIGHBOUR_COUNT), np.uint16)
    degrees, keys = np.zeros(len(points), np.int32), keys[order]
    # The voxels of the 27 cells around the current one: indices, then x, y, z and squared radius.
    candidates, columns = np.empty(len(points), np.int32), np.zeros((4, len(points) + LANES), np.float32)
    x, y, z, limits = columns[0], columns[1], columns[2], columns[3]
    starts = np.zeros(9, np.int64)
    for position in range(len(points)):
        if position == 0 or keys[position] != keys[position - 1]:
            candidate_count = 0
            for column in range(9):
                key = keys[position] + (column // 3 - 1 << 2 * _KEY_BITS) + (column % 3 - 1 << _KEY_BITS)
                start = starts[column]
                while start < len(keys) and keys[start] < key - 1:
                    start += 1
                starts[column] = start
                while start < len(keys) and keys[start] <= key + 1:
                    j = candidates[candidate_count] = order[start]
                    x[candidate_count], y[candidate_count] = points[j, 0], points[j, 1]
                    z[candidate_count], limits[candidate_count] = points[j, 2], radii[j] * radii[j]
                    start, candidate_count = start + 1, candidate_count + 1
            simd.store(limits, candidate_count, simd.splat(0.0))
        i, degree = order[position], 0
        for start in range(0, candidate_count, LANES):
            squared_distances = simd.compute_squared_norm(
                simd.load(x, start) - simd.splat(points[i, 0]),
                simd.load(y, start) - simd.splat(points[i, 1]),
                simd.load(z, start) - simd.splat(points[i, 2]),
            )
            bits = simd.compare_less(
                squared_distances, simd.minimum(simd.load(limits, start), simd.splat(radii[i] * radii[i]))
            )
            while bits and degree < MAX_NEIGHBOUR_COUNT:
                j = neighbours[i, degree] = candidates[start + simd.count_trailing_zeros(bits)]
                bits &= bits - 1
                degree += j != i
        degrees[i] = degree
    return neighbours, degrees


@jit.compile_serial
def _smooth_normals(normals: np.ndarray, neighbours: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    smoothed = np.zeros(normals.shape, np.float32)
    for i in range(len(normals)):
        x, y, z = normals[i, 0], normals[i, 1], normals[i, 2]
        for slot in range(degrees[i]):
            j = neighbours[i, slot]
            x, y, z = x + normals[j, 0], y + normals[j, 1], z + normals[j, 2]
        length = np.sqrt(x * x + y * y + z * z)
        if length > 0:
            smoothed[i, 0], smoothed[i, 1], smoothed[i, 2] = x / length, y / length, z / length
    return smoothed


@jit.compile_serial
def _estimate_normals(
    points: np.ndarray, neighbours: np.ndarray, degrees: np.ndarray, is_noisy: bool
) -> np.ndarray:
    """Find each neighbourhood's least-variance axis by inverse iteration from the direction to the sensor."""
    normals = np.zeros(points.shape, np.float32)
    for i in range(len(points)):
        sx = sy = sz = xx = xy = xz = yy = yz = zz = 0.0
        for slot in range(degrees[i]):
            j = neighbours[i, slot]
            x, y, z = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1], points[j, 2] - points[i, 2]
            sx, sy, sz = sx + x, sy + y, sz + z
            xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
        weight = 1 / (degrees[i] + 1)
        xx, xy, xz = xx - sx * sx * weight, xy - sx * sy * weight, xz - sx * sz * weight
        yy, yz, zz = yy - sy * sy * weight, yz - sy * sz * weight, zz - sz * sz * weight
        adjugate = compute_adjugate((xx, xy, xz, yy, yz, zz))
        if adjugate[0] + adjugate[3] + adjugate[5] > MIN_VARIANCE_RATIO * (xx + yy + zz) ** 2:
            to_sensor = -np.float64(points[i, 0]), -np.float64(points[i, 1]), -np.float64(points[i, 2])
            normals[i, 0], normals[i, 1], normals[i, 2] = run_power_iteration(adjugate, to_sensor, 4)
    return _smooth_normals(normals, neighbours, degrees) if is_noisy else normals


def build_surface_graph(view: SampledView) -> SurfaceGraph:
    """Link the nearby voxels of `view`, across the gaps between its samples, and estimate their normals."""
    angular_radius = (
        NEIGHBOUR_RADIUS if view.scan_axis is None else SWEEP_NEIGHBOUR_RADIUS
    ) * view.sample_spacing
    ranges = np.sqrt(compute_squared_norms(view.points)).clip(1e-15)
    cells = np.floor(view.points / (angular_radius * ranges[:, None])).astype(np.int64)
    keys = (cells[:, 0] << 2 * _KEY_BITS) + (cells[:, 1] << _KEY_BITS) + cells[:, 2]
    order = np.argsort(keys * len(keys) + np.arange(len(keys)))
    neighbours, degrees = _find_neighbours(view.points, keys, order, np.float32(angular_radius) * ranges)
    # A LiDAR's range noise exceeds the voxel size at short range.
    normals = _estimate_normals(view.points, neighbours, degrees, view.scan_axis is not None)
    return SurfaceGraph(view.points, np.float32(view.resolution) * ranges, normals, neighbours, degrees)


@jit.compile_serial
def label_components(graph: SurfaceGraph, mask: np.ndarray) -> np.ndarray:
    """Label the connected components of the voxels in `mask` (V,).

    Returns:
        (V,) int32 labels from 1, and 0 outside `mask`.
    """
    neighbours, degrees = graph.neighbours, graph.degrees
    labels, stack, label = np.zeros(len(mask), np.int32), np.empty(len(mask), np.int32), 0
    for seed in range(len(mask)):
        if labels[seed] or not mask[seed]:
            continue
        label += 1
        labels[seed], stack[0], stack_size = label, seed, 1
        while stack_size:
            stack_size -= 1
            i = stack[stack_size]
            for slot in range(degrees[i]):
                j = neighbours[i, slot]
                if mask[j] and not labels[j]:
                    labels[j], stack[stack_size] = label, j
                    stack_size += 1
    return labels


@jit.compile_serial
def label_planar_regions(graph: SurfaceGraph) -> np.ndarray:
    """Grow connected regions whose voxels agree with the region's running mean plane.

    Returns:
        (V,) int32 labels from 1, and 0 where a voxel has no normal.
    """
    points, voxel_sizes, normals, neighbours, degrees = graph
    labels, queue, label = np.zeros(len(points), np.int32), np.empty(len(points), np.int32), 0
    for seed in range(len(points)):
        if labels[seed] or normals[seed, 0] == normals[seed, 1] == normals[seed, 2] == 0:
            continue
        label += 1
        labels[seed], queue[0], head, tail = label, seed, 0, 1
        nx = ny = nz = x = y = z = 0.0
        while head < tail:
            i = queue[head]
            head += 1
            nx, ny, nz = nx + normals[i, 0], ny + normals[i, 1], nz + normals[i, 2]
            x, y, z = x + points[i, 0], y + points[i, 1], z + points[i, 2]
            length, offset = np.sqrt(nx * nx + ny * ny + nz * nz), (nx * x + ny * y + nz * z) / head
            for slot in range(degrees[i]):
                j = neighbours[i, slot]
                if labels[j]:
                    continue
                cosine = nx * normals[j, 0] + ny * normals[j, 1] + nz * normals[j, 2]
                distance = abs(nx * points[j, 0] + ny * points[j, 1] + nz * points[j, 2] - offset)
                if (
                    cosine > MIN_REGION_COSINE * length
                    and distance < MAX_PLANE_DISTANCE * voxel_sizes[j] * length
                ):
                    labels[j], queue[tail] = label, j
                    tail += 1
    return labels


@jit.compile_serial
def propagate_labels(
    graph: SurfaceGraph, labels: np.ndarray, mask: np.ndarray, max_step_count: int
) -> np.ndarray:
    """Extend labels over the unlabelled voxels of `mask` (V,), breadth first.

    Args:
        graph: The view.
        labels: (V,) int32, 0 where unlabelled.
        mask: (V,) whether a voxel may receive a label.
        max_step_count: The maximum number of edges that a label travels.

    Returns:
        (V,) int32 labels.
    """
    neighbours, degrees = graph.neighbours, graph.degrees
    pending, labels = np.flatnonzero(mask & (labels == 0)), labels.copy()
    # The first step pulls labels, because unlabelled voxels are often the minority. Later steps push them.
    queue, tail = np.empty(len(pending), np.int32), 0
    first_labels = np.empty(len(pending), np.int32)
    for i in pending:
        for slot in range(degrees[i]):
            if labels[neighbours[i, slot]]:
                queue[tail], first_labels[tail] = i, labels[neighbours[i, slot]]
                tail += 1
                break
    for position in range(tail):
        labels[queue[position]] = first_labels[position]
    head, step_count = 0, 1
    while head < tail and step_count < max_step_count:
        start, head, step_count = head, tail, step_count + 1
        for i in queue[start:head]:
            for slot in range(degrees[i]):
                j = neighbours[i, slot]
                if mask[j] and not labels[j]:
                    labels[j], queue[tail] = labels[i], j
                    tail += 1
    return labels


def find_adjacent_voxels(graph: SurfaceGraph, mask: np.ndarray, target_mask: np.ndarray) -> np.ndarray:
    """Return (V,) whether a voxel is in `mask` (V,), and in or next to `target_mask` (V,)."""
    return mask & (propagate_labels(graph, target_mask.astype(np.int32), mask, 1) > 0)
