"""Scalar fields on dense grids.

A field is a C-contiguous float32 (X, Y, Z) array. Points are float32 (N, 3) in grid coordinates, in which
`field[i, j, k]` is the value at (i, j, k) and a cell has an edge length of 1.
"""

import numpy as np

from pc_completion.geometry.arrays import create_filled, find_indices, invert_mask, mark_below
from pc_completion.geometry.transform import project_points
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    Vector,
    add_scaled,
    convert_vector,
    scale_vector,
    store_row,
)
from pc_completion_plugins import jit

TILE_SIZE = 4

Shape = tuple[int, int, int]


@jit.compile_serial
def create_field(shape: Shape, value: float) -> np.ndarray:
    """Return a constant field."""
    return create_filled(shape[0] * shape[1] * shape[2], np.float32(value)).reshape(shape)


@jit.compile_serial
def create_node_coordinates(shape: Shape, origin: Vector, cell_size: float) -> np.ndarray:
    """Return `origin + cell_size * (i, j, k)` for all nodes in memory order, as float32 (X * Y * Z, 3)."""
    coordinates, node = np.empty((shape[0] * shape[1] * shape[2], 3), np.float32), 0
    for i in range(shape[0]):
        for j in range(shape[1]):
            for k in range(shape[2]):
                store_row(coordinates, node, add_scaled(origin, cell_size, (float(i), float(j), float(k))))
                node += 1
    return coordinates


@jit.compile_serial
def compute_tile_order(shape: Shape) -> np.ndarray:
    """Return the flat indices of a field's nodes, reordered so that each cubic tile is contiguous."""
    (size_x, size_y, size_z), count = shape, 0
    order = np.empty(size_x * size_y * size_z, np.int32)
    for x in range(0, size_x, TILE_SIZE):
        for y in range(0, size_y, TILE_SIZE):
            for z in range(0, size_z, TILE_SIZE):
                for offset in range(TILE_SIZE**3):
                    i, j, k = (
                        x + offset // TILE_SIZE**2,
                        y + offset // TILE_SIZE % TILE_SIZE,
                        z + offset % TILE_SIZE,
                    )
                    if i < size_x and j < size_y and k < size_z:
                        order[count] = (i * size_y + j) * size_z + k
                        count += 1
    return order


@jit.compile_serial
def find_nodes_above(field: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices (N,) and float32 grid coordinates (N, 3) of the nodes above `level`."""
    nodes = find_indices(invert_mask(mark_below(field.ravel(), level)))
    coordinates = np.empty(3 * len(nodes), np.float32)
    # Division in float32 vectorises, and is exact enough for a million nodes.
    layer, row, half = convert_vector((field.shape[1] * field.shape[2], field.shape[2], 0.5), np.float32)
    for i in range(len(nodes)):
        x = np.floor((np.float32(nodes[i]) + half) / layer)
        remainder = np.float32(nodes[i]) - x * layer
        y = np.floor((remainder + half) / row)
        coordinates[3 * i], coordinates[3 * i + 1], coordinates[3 * i + 2] = x, y, remainder - y * row
    return nodes, coordinates.reshape(len(nodes), 3)


@jit.compile_serial
def upsample_field(field: np.ndarray) -> np.ndarray:
    """Halve the cell size by linear interpolation, so that each size n becomes 2 * n - 1."""
    size_x, size_y, size_z = field.shape
    result, means = (
        create_field((2 * size_x - 1, 2 * size_y - 1, 2 * size_z - 1), 0.0),
        np.zeros(size_z, np.float32),
    )
    for i in range(2 * size_x - 1):
        for j in range(2 * size_y - 1):
            low_i, high_i, low_j, high_j = i >> 1, (i + 1) >> 1, j >> 1, (j + 1) >> 1
            for k in range(size_z):
                low = field[low_i, low_j, k] + field[low_i, high_j, k]
                means[k] = (low + (field[high_i, low_j, k] + field[high_i, high_j, k])) / 4
            for k in range(2 * size_z - 1):
                result[i, j, k] = (means[k >> 1] + means[(k + 1) >> 1]) / 2
    return result


@jit.compile_serial
def fill_border(field: np.ndarray, value: float) -> None:
    """Set the outermost layer of `field` to `value`, in place."""
    size_x, size_y, size_z = field.shape
    for i in range(size_x):
        for j in range(size_y):
            is_interior = 0 < i < size_x - 1 and 0 < j < size_y - 1
            for k in range(0, size_z, max(size_z - 1, 1) if is_interior else 1):
                field[i, j, k] = value


@jit.compile_serial
def clip_field(field: np.ndarray, limit: float) -> None:
    """Clip `field` to [-limit, limit], in place."""
    values, high = field.ravel(), np.float32(limit)
    for i in range(len(values)):
        values[i] = min(max(values[i], -high), high)


@jit.compile_serial
def interpolate_field(field: np.ndarray, points: np.ndarray, outside_value: float) -> np.ndarray:
    """Sample a field by trilinear interpolation.

    Args:
        field: (X, Y, Z) values.
        points: (N, 3) grid coordinates.
        outside_value: Result for a point that is outside the grid or not finite.

    Returns:
        (N,) float32 values.
    """
    size_x, size_y, size_z = field.shape
    values = create_filled(len(points), np.float32(outside_value))
    flat, one, row, layer = field.ravel(), np.uint64(1), np.uint64(size_z), np.uint64(size_y * size_z)
    max_x, max_y, max_z = np.float32(size_x - 1), np.float32(size_y - 1), np.float32(size_z - 1)
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        if np.float32(0) <= x < max_x and np.float32(0) <= y < max_y and np.float32(0) <= z < max_z:
            i, j, k = np.int32(x), np.int32(y), np.int32(z)
            x, y, z = x - np.float32(i), y - np.float32(j), z - np.float32(k)
            node = np.uint64((i * size_y + j) * size_z + k)
            a = flat[node] + z * (flat[node + one] - flat[node])
            b = flat[node + row] + z * (flat[node + row + one] - flat[node + row])
            node += layer
            c = flat[node] + z * (flat[node + one] - flat[node])
            d = flat[node + row] + z * (flat[node + row + one] - flat[node + row])
            a, c = a + y * (b - a), c + y * (d - c)
            values[index] = a + x * (c - a)
    return values


@jit.compile_serial
def compute_node_indices(points: np.ndarray, shape: Shape) -> np.ndarray:
    """Return the (N,) flat index of the node nearest to each of `points`, excluding the outermost layer."""
    values, indices = points.ravel(), np.empty(len(points), np.int32)
    (max_x, max_y, max_z), one = (
        convert_vector((shape[0] - 2, shape[1] - 2, shape[2] - 2), np.float32),
        np.float32(1),
    )
    for i in range(len(points)):
        x, y, z = np.rint(values[3 * i]), np.rint(values[3 * i + 1]), np.rint(values[3 * i + 2])
        x, y, z = x if x > one else one, y if y > one else one, z if z > one else one
        row = np.int32(min(x, max_x)) * shape[1] + np.int32(min(y, max_y))
        indices[i] = row * shape[2] + np.int32(min(z, max_z))
    return indices


@jit.compile_serial
def compute_gradients(field: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (N, 3) central differences of `field` at `points` (N, 3). It is 0 outside the grid."""
    gradients = np.empty(points.shape, np.float32)
    for axis in range(3):
        step = IDENTITY_MATRIX[axis]
        ahead = interpolate_field(
            field, project_points(points, scale_vector(step, -1.0), IDENTITY_MATRIX), 0.0
        )
        behind = interpolate_field(field, project_points(points, step, IDENTITY_MATRIX), 0.0)
        for i in range(len(points)):
            gradients[i, axis] = (ahead[i] - behind[i]) / 2
    return gradients


@jit.compile_serial
def _apply_binomial_filter(field: np.ndarray, pass_count: int) -> None:
    values, sums = field.reshape(-1), np.empty(field.size, np.float32)
    for _ in range(pass_count):
        for stride in (field.shape[1] * field.shape[2], field.shape[2], 1):
            shifted_values, shifted_sums = values[stride:], sums[stride:]
            for index in range(len(values) - stride):
                sums[index] = values[index] + shifted_values[index]
            for index in range(len(values) - 2 * stride):
                shifted_values[index] = np.float32(0.25) * (sums[index] + shifted_sums[index])


@jit.compile_serial
def blur_field(field: np.ndarray, pass_count: int) -> np.ndarray:
    """Apply a binomial filter with a variance of `pass_count` / 2 along each axis.

    Rows wrap around, so the field should be constant near its border.

    Args:
        field: (X, Y, Z) values.
        pass_count: Number of [1, 2, 1] / 4 passes per axis.

    Returns:
        The filtered (X, Y, Z) field.
    """
    result = field.copy()
    _apply_binomial_filter(result, pass_count)
    return result


@jit.compile_serial
def splat_values(node_indices: np.ndarray, values: np.ndarray, shape: Shape, pass_count: int) -> np.ndarray:
    """Sum values at nodes, and blur the sums.

    Args:
        node_indices: (N,) result of `compute_node_indices`.
        values: (N,) float64 values.
        shape: Shape of the field.
        pass_count: As for `blur_field`.

    Returns:
        The (X, Y, Z) field.
    """
    field = create_field(shape, 0.0)
    sums = field.ravel()
    for index in range(len(values)):
        sums[node_indices[index]] += values[index]
    _apply_binomial_filter(field, pass_count)
    return field


@jit.compile_serial
def _fill_squared_distances(points: np.ndarray, radius: float, squared: np.ndarray) -> None:
    size_x, size_y, size_z = squared.shape
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        first_j, last_j = max(int(y - radius + 1), 0), min(int(y + radius), size_y - 1)
        first_k, last_k = max(int(z - radius + 1), 0), min(int(z + radius), size_z - 1)
        for i in range(max(int(x - radius + 1), 0), min(int(x + radius), size_x - 1) + 1):
            for j in range(first_j, last_j + 1):
                planar = (np.float32(i) - x) ** 2 + (np.float32(j) - y) ** 2
                for k in range(first_k, last_k + 1):
                    node = np.uint32(i), np.uint32(j), np.uint32(k)
                    squared[node] = min(squared[node], planar + (np.float32(k) - z) ** 2)


@jit.compile_serial
def compute_distance_field(points: np.ndarray, shape: Shape, max_distance: float) -> np.ndarray:
    """Compute the truncated distance from every node to the nearest point.

    Args:
        points: (N, 3) finite grid coordinates.
        shape: Shape of the field.
        max_distance: Truncation distance in cells. The cost grows with its cube.

    Returns:
        (X, Y, Z) distances in cells, at most `max_distance`.
    """
    field = create_field(shape, max_distance**2)
    _fill_squared_distances(points, max_distance, field)
    values = field.ravel()
    for i in range(len(values)):
        values[i] = np.sqrt(values[i])
    return field


@jit.compile_serial
def raise_field(field: np.ndarray, points: np.ndarray, min_value: float) -> np.ndarray:
    """Raise the cells around points until the interpolated field reaches a value at each point.

    Args:
        field: (X, Y, Z) values.
        points: (N, 3) grid coordinates. Those outside the grid are ignored.
        min_value: Lower bound of the result at `points`.

    Returns:
        The raised (X, Y, Z) field.
    """
    result, values = field.copy(), interpolate_field(field, points, min_value)
    for index in range(len(points)):
        deficit = np.float32(min_value) - values[index]
        if deficit > 0:
            i, j, k = int(points[index, 0]), int(points[index, 1]), int(points[index, 2])
            for corner in range(8):
                node = i + (corner >> 2), j + (corner >> 1 & 1), k + (corner & 1)
                result[node] = max(result[node], field[node] + deficit)
    return result
