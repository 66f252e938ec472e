"""Connected components of a 3D mask or a small cloud."""

import numpy as np

from pc_completion.geometry.arrays import find_indices
from pc_completion_plugins import jit


@jit.compile_inline
def _find_root(parents: np.ndarray, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@jit.compile_serial
def _label_runs(boundaries: np.ndarray, size_y: int, size_z: int, overhang: int, labels: np.ndarray) -> int:
    """Label the runs between pairs of flat `boundaries`. `overhang` is 1 to connect diagonally, or else 0."""
    run_count = len(boundaries) // 2
    parents = np.zeros(run_count, np.int64)
    for run in range(run_count):
        parents[run] = run
    row_offsets = (1, size_y, size_y - 1, size_y + 1)
    for direction in range(2 + 2 * overhang):
        shift, first = row_offsets[direction] * size_z, 0
        for run in range(run_count):
            start, end = boundaries[2 * run] - shift - overhang, boundaries[2 * run + 1] - shift + overhang
            while boundaries[2 * first + 1] <= start:
                first += 1
            other = first
            while other < run and boundaries[2 * other] < end:
                a, b = _find_root(parents, run), _find_root(parents, other)
                parents[max(a, b)] = min(a, b)
                other += 1
    label_count = 0
    for run in range(run_count):
        root = _find_root(parents, run)
        label_count += root == run
        label = label_count if root == run else labels[boundaries[2 * root]]
        for node in range(boundaries[2 * run], boundaries[2 * run + 1]):
            labels[np.uint64(node)] = label
    return label_count


@jit.compile_serial
def label_components(mask: np.ndarray, connect_diagonals: bool) -> tuple[np.ndarray, int]:
    """Label the connected components of a mask. Working on runs is ten times as fast as SciPy's `label` here.

    Args:
        mask: (X, Y, Z) bool, with one value throughout the outermost layer.
        connect_diagonals: True for 26-connectivity, False for 6-connectivity.

    Returns:
        (X, Y, Z) int32 labels, 0 outside `mask` and numbered from 1 in memory order, and their count.
    """
    values, is_boundary = mask.ravel(), np.empty(mask.size + 1, np.bool_)
    is_boundary[0], is_boundary[-1] = values[0], values[-1]
    for i in range(len(values) - 1):
        is_boundary[i + 1] = values[i] != values[i + 1]
    labels, (_, size_y, size_z) = np.zeros(mask.size, np.int32), mask.shape
    label_count = _label_runs(find_indices(is_boundary), size_y, size_z, int(connect_diagonals), labels)
    return labels.reshape(mask.shape), label_count


@jit.compile_serial
def _fill_squared_distances(coordinates: np.ndarray, squared_distances: np.ndarray) -> None:
    x, y, z = coordinates[0], coordinates[1], coordinates[2]
    for i in range(len(x)):
        row, x0, y0, z0 = squared_distances[i], x[i], y[i], z[i]
        for j in range(len(x)):
            row[j] = (x[j] - x0) ** 2 + (y[j] - y0) ** 2 + (z[j] - z0) ** 2
        row[i] = np.inf


@jit.compile_serial
def _label_linked_points(squared_distances: np.ndarray, limit: float, labels: np.ndarray) -> None:
    """Search breadth first. `order` holds the visited points, and then those still to be tested."""
    order, visited_count, label = labels.copy(), 0, -1
    for position in range(len(order)):
        if position == visited_count:
            visited_count, label = visited_count + 1, label + 1
        labels[order[position]], row = label, squared_distances[order[position]]
        for other in range(visited_count, len(order)):
            if row[order[other]] <= limit:
                order[visited_count], order[other] = order[other], order[visited_count]
                visited_count += 1


def label_point_components(points: np.ndarray, spacing_ratio: float) -> np.ndarray:
    """Label the connected components of a few hundred points, in quadratic time.

    Args:
        points: (n, 3) coordinates, n >= 2.
        spacing_ratio: Points within this multiple of the median nearest-neighbour distance are connected.

    Returns:
        (n,) labels, numbered from 0.
    """
    squared_distances, labels = np.empty((len(points), len(points)), np.float32), np.arange(len(points))
    _fill_squared_distances(np.array((points - points[0]).T, np.float32, order="C"), squared_distances)
    squared_spacing = float(np.sort(squared_distances.min(axis=0))[len(points) // 2])
    _label_linked_points(squared_distances, spacing_ratio**2 * squared_spacing, labels)
    return labels
