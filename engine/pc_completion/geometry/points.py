"""Point cloud primitives. NumPy is slow along an axis of length 3, so the loops are compiled.

Arrays are C-contiguous. Results are in the frame and units of the arguments.
"""

import numpy as np

from pc_completion.geometry.arrays import concatenate_rows, take_rows
from pc_completion.geometry.selection import convert_to_kernel_input
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Vector,
    add_scaled,
    compute_length,
    create_matrix_array,
    load_row,
    load_vector,
    subtract_vectors,
)
from pc_completion_plugins import jit
from pc_completion_plugins.farthest_point_sampling.cpu import sample_farthest_indices
from pc_completion_plugins.nearest_neighbours import cpu_pruned
from pc_completion_plugins.nearest_neighbours.cpu import search_cloud

AABB_BLOCK_SIZE = 64
# The method converges quadratically, and this reaches float64 precision.
JACOBI_SWEEP_COUNT = 6


@jit.compile_serial
def compute_bounds(points: np.ndarray) -> tuple[Vector, Vector]:
    """Return the minimum and maximum corners of the axis-aligned bounding box of `points` (N, 3), N >= 1."""
    # Running bounds per position in a block of points, which the compiler vectorises.
    values, size = points.ravel(), min(3 * AABB_BLOCK_SIZE, points.size)
    lows, highs = values[:size].copy(), values[:size].copy()
    for start in range(size, len(values), size):
        offset = np.uint64(min(start, len(values) - size))
        for i in range(size):
            value = values[offset + np.uint64(i)]
            lows[i], highs[i] = value if value < lows[i] else lows[i], value if value > highs[i] else highs[i]
    for i in range(size - 4, -1, -1):
        lows[i], highs[i] = min(lows[i], lows[i + 3]), max(highs[i], highs[i + 3])
    return load_vector(lows), load_vector(highs)


def compute_aabb(points: np.ndarray) -> np.ndarray:
    """Return `compute_bounds` as a (2, 3) float64 array."""
    return np.array(compute_bounds(points))


@jit.compile_serial
def compute_diagonal(points: np.ndarray) -> float:
    """Return the diagonal length of the axis-aligned bounding box of `points` (N, 3), N >= 1."""
    low, high = compute_bounds(points)
    return compute_length(subtract_vectors(high, low))


@jit.compile_serial
def _fill_covariance(points: np.ndarray, mean: np.ndarray, covariance: np.ndarray) -> None:
    # Sums relative to one point avoid cancellation far from the origin.
    x0, y0, z0 = np.float64(points[0, 0]), np.float64(points[0, 1]), np.float64(points[0, 2])
    sx = sy = sz = xx = xy = xz = yy = yz = zz = 0.0
    count = len(points)
    for i in range(count):
        x, y, z = points[i, 0] - x0, points[i, 1] - y0, points[i, 2] - z0
        sx, sy, sz = sx + x, sy + y, sz + z
        xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    sx, sy, sz = sx / count, sy / count, sz / count
    mean[0], mean[1], mean[2] = x0 + sx, y0 + sy, z0 + sz
    covariance[0, 0], covariance[1, 1], covariance[2, 2] = (
        xx / count - sx * sx,
        yy / count - sy * sy,
        zz / count - sz * sz,
    )
    covariance[0, 1] = covariance[1, 0] = xy / count - sx * sy
    covariance[0, 2] = covariance[2, 0] = xz / count - sx * sz
    covariance[1, 2] = covariance[2, 1] = yz / count - sy * sz


@jit.compile_serial
def _diagonalise_covariance(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a covariance's axes and deviations, by cyclic Jacobi rotations in place, which also sort it."""
    axes, deviations = create_matrix_array(IDENTITY_MATRIX), np.empty(3)
    for _ in range(JACOBI_SWEEP_COUNT):
        for p, q in ((0, 1), (0, 2), (1, 2)):
            angle = 0.5 * np.arctan2(2 * matrix[p, q], matrix[q, q] - matrix[p, p])
            cosine, sine = np.cos(angle), np.sin(angle)
            for i in range(3):
                matrix[i, p], matrix[i, q] = (
                    cosine * matrix[i, p] - sine * matrix[i, q],
                    sine * matrix[i, p] + cosine * matrix[i, q],
                )
                axes[i, p], axes[i, q] = (
                    cosine * axes[i, p] - sine * axes[i, q],
                    sine * axes[i, p] + cosine * axes[i, q],
                )
            for i in range(3):
                matrix[p, i], matrix[q, i] = (
                    cosine * matrix[p, i] - sine * matrix[q, i],
                    sine * matrix[p, i] + cosine * matrix[q, i],
                )
    for axis in range(3):
        deviations[axis] = np.sqrt(max(matrix[axis, axis], 0.0))
    return axes, deviations


@jit.compile_serial
def compute_group_moments(points: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the mean and covariance of groups of points.

    Args:
        points: (N, 3) coordinates.
        groups: (G, K) int32 indices into `points`, one group per row.

    Returns:
        (G, 3) float64 means and (G, 3, 3) float64 covariances.
    """
    means, covariances = np.empty((len(groups), 3)), np.empty((len(groups), 3, 3))
    for group in range(len(groups)):
        _fill_covariance(take_rows(points, groups[group]), means[group], covariances[group])
    return means, covariances


@jit.compile_serial
def compute_principal_axes(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run a principal component analysis.

    Args:
        points: (N, 3) coordinates, N >= 1.

    Returns:
        The (3,) mean, the (3, 3) axes as columns, and their (3,) standard deviations in ascending order.
    """
    mean, covariance = np.empty(3), np.empty((3, 3))
    _fill_covariance(points, mean, covariance)
    axes, deviations = _diagonalise_covariance(covariance)
    return mean, axes, deviations


@jit.compile_serial
def compute_skewness_signs(points: np.ndarray) -> Vector:
    """Return 1 or -1 for the third moment along each axis, which fixes a principal axis's arbitrary sign."""
    sums = ZERO
    for i in range(len(points)):
        x, y, z = load_row(points, i)
        sums = add_scaled(sums, 1.0, (x * x * x, y * y * y, z * z * z))
    return np.copysign(1.0, sums[0]), np.copysign(1.0, sums[1]), np.copysign(1.0, sums[2])


@jit.compile_serial
def compute_squared_distances(points: np.ndarray, centre: Vector) -> np.ndarray:
    """Return the (N,) squared distances of `points` (N, 3) from `centre`, in their dtype."""
    values, distances = points.ravel(), np.empty(len(points), points.dtype)
    for i in range(len(points)):
        x, y, z = values[3 * i] - centre[0], values[3 * i + 1] - centre[1], values[3 * i + 2] - centre[2]
        distances[i] = x * x + y * y + z * z
    return distances


def compute_squared_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the (N,) squared lengths of `vectors` (N, 3), in their precision."""
    return compute_squared_distances(convert_to_kernel_input(vectors), ZERO)


def compute_directions(points: np.ndarray) -> np.ndarray:
    """Scale `points` (N, 3) to unit length. A point at the origin stays there."""
    return points / np.sqrt(compute_squared_norms(points)).clip(1e-20)[:, None]


@jit.compile_serial
def find_nearest_neighbours(query: np.ndarray, support: np.ndarray, neighbour_count: int) -> np.ndarray:
    """Find the exact k nearest neighbours.

    Args:
        query: (Q, 3) float32 coordinates.
        support: (S, 3) float32 coordinates, S >= 1.
        neighbour_count: Neighbours per query point.

    Returns:
        (Q, min(neighbour_count, S)) int32 indices into `support`, nearest first.
    """
    indices = np.zeros((len(query), min(neighbour_count, len(support))), np.int32)
    if cpu_pruned.should_use_pruning(len(query), len(support), neighbour_count):
        cpu_pruned.search_cloud(query, support, indices)
    else:
        search_cloud(query, support, indices)
    return indices


@jit.compile_serial
def compute_nearest_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compute the distance from every point to its nearest neighbour in another cloud.

    Args:
        points: (N, 3) float32 coordinates.
        others: (M, 3) float32 coordinates, M >= 1.

    Returns:
        (N,) float32 distances.
    """
    neighbours, distances = find_nearest_neighbours(points, others, 1), np.empty(len(points), np.float32)
    for i in range(len(points)):
        distances[i] = compute_length(
            subtract_vectors(load_row(points, i), load_row(others, neighbours[i, 0]))
        )
    return distances


@jit.compile_serial
def find_farthest_index(points: np.ndarray) -> int:
    """Return the index of the first of `points` (N, 3) that is farthest from the origin, N >= 1."""
    distances, index = compute_squared_distances(points, ZERO), 0
    for i in range(len(points)):
        if distances[i] > distances[index]:
            index = i
    return index


@jit.compile_serial
def sample_farthest_points(points: np.ndarray, sample_count: int) -> np.ndarray:
    """Downsample by farthest point sampling.

    Sampling starts at the point farthest from the origin, so the order of `points` has no effect.

    Args:
        points: (N, 3) float32 coordinates, N >= 1.
        sample_count: Maximum number of samples.

    Returns:
        (min(sample_count, N), 3) float32 samples.
    """
    first = find_farthest_index(points)
    points = concatenate_rows(points[first:], points[:first])
    return take_rows(points, sample_farthest_indices(points, min(sample_count, len(points))))
