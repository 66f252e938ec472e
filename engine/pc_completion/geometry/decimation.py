"""Mesh decimation by quadric edge collapse, which keeps a closed manifold mesh closed and manifold.

Half-edge `3 * face + corner` starts at that corner of the face. `origins` holds the start vertex of every
half-edge, or -1 once its face is deleted, and `opposites` the half-edge in the reverse direction. A quadric
is the upper triangle of a symmetric 4 x 4 matrix, in row order.
"""

import numpy as np

from pc_completion.geometry.arrays import (
    count_true,
    create_filled,
    find_indices,
    invert_mask,
    mark_below,
    take_rows,
    take_values,
)
from pc_completion.geometry.least_variance import compute_adjugate
from pc_completion.geometry.transform import project_points
from pc_completion.geometry.vectors import (
    IDENTITY_MATRIX,
    ZERO,
    Vector,
    add_scaled,
    compute_cross,
    compute_dot,
    load_row,
    subtract_vectors,
)
from pc_completion_plugins import jit

# Each pass tries this fraction of the edges, the cheapest ones.
PASS_FRACTION = 0.5
# Weight of the distance to the edge's midpoint, relative to the quadric. It decides in flat regions.
REGULARISATION = 1e-3
# Minimum cosine between a face's normals before and after a collapse.
MIN_NORMAL_COSINE = 0.1
# An enclosing collapse may cost this multiple of the threshold of its pass.
MAX_ENCLOSING_COST_RATIO = 4.0
# Costs are sorted by their exponent and three mantissa bits.
COST_SHIFT = 20


@jit.compile_inline
def _get_next(half_edge: int) -> int:
    return half_edge - 2 if np.uint32(half_edge) % np.uint32(3) == 2 else half_edge + 1


@jit.compile_inline
def _get_previous(half_edge: int) -> int:
    return half_edge + 2 if np.uint32(half_edge) % np.uint32(3) == 0 else half_edge - 1


@jit.compile_inline
def _get_position(vertices: np.ndarray, vertex: int) -> Vector:
    return load_row(vertices, np.uint32(vertex))


@jit.compile_inline
def _compute_normal(a: Vector, b: Vector, c: Vector) -> Vector:
    """Return the triangle's normal, whose length is twice its area."""
    return compute_cross(subtract_vectors(b, a), subtract_vectors(c, a))


@jit.compile_serial
def _fill_quadrics(vertices: np.ndarray, origins: np.ndarray, quadrics: np.ndarray) -> None:
    """Add each face's squared plane distance, weighted by its area, to the quadrics of its vertices."""
    for start in range(0, len(origins), 3):
        a = _get_position(vertices, origins[start])
        b, c = _get_position(vertices, origins[start + 1]), _get_position(vertices, origins[start + 2])
        normal = _compute_normal(a, b, c)
        (x, y, z), d = normal, -compute_dot(normal, a)
        weight = 1 / np.sqrt(compute_dot(normal, normal) + 1e-30)
        products = x * x, x * y, x * z, x * d, y * y, y * z, y * d, z * z, z * d, d * d
        for corner in range(3):
            for entry in range(10):
                quadrics[np.uint32(origins[start + corner]), entry] += weight * products[entry]


@jit.compile_inline
def _evaluate_quadric(quadrics: np.ndarray, vertex: int, position: Vector) -> float:
    x, y, z = position
    q, i = quadrics, np.uint32(vertex)
    return (
        x * (q[i, 0] * x + 2 * (q[i, 1] * y + q[i, 2] * z + q[i, 3]))
        + y * (q[i, 4] * y + 2 * (q[i, 5] * z + q[i, 6]))
        + z * (q[i, 7] * z + 2 * q[i, 8])
        + q[i, 9]
    )


@jit.compile_inline
def _solve_collapse(vertices: np.ndarray, quadrics: np.ndarray, a: int, b: int) -> tuple[Vector, float]:
    """Return the position that minimises the error of merging vertices `a` and `b`, and that error."""
    a, b = np.uint32(a), np.uint32(b)  # type: ignore[assignment]
    q, start = quadrics, _get_position(vertices, a)
    edge = add_scaled(_get_position(vertices, b), -1.0, start)
    midpoint = add_scaled(start, 0.5, edge)
    xx, yy, zz = q[a, 0] + q[b, 0], q[a, 4] + q[b, 4], q[a, 7] + q[b, 7]
    xy, xz, yz = q[a, 1] + q[b, 1], q[a, 2] + q[b, 2], q[a, 5] + q[b, 5]
    damping = REGULARISATION * (xx + yy + zz) + 1e-12
    xx, yy, zz = xx + damping, yy + damping, zz + damping
    linear = (-q[a, 3] - q[b, 3], -q[a, 6] - q[b, 6], -q[a, 8] - q[b, 8])
    target = add_scaled(linear, damping, midpoint)
    adjugate = compute_adjugate((xx, xy, xz, yy, yz, zz))
    row_x = adjugate[0], adjugate[1], adjugate[2]
    row_y = adjugate[1], adjugate[3], adjugate[4]
    row_z = adjugate[2], adjugate[4], adjugate[5]
    scale = 1 / compute_dot((xx, xy, xz), row_x)
    position = (
        scale * compute_dot(row_x, target),
        scale * compute_dot(row_y, target),
        scale * compute_dot(row_z, target),
    )
    error = _evaluate_quadric(q, a, position) + _evaluate_quadric(q, b, position)
    return position, error + 0.1 * damping * compute_dot(edge, edge)


@jit.compile_inline
def _collect_ring(origins: np.ndarray, opposites: np.ndarray, edge: int, ring: np.ndarray) -> int:
    """Write the half-edges that leave either end of `edge` to `ring`, and return their count.

    The count is 0 if the collapse would change the topology.
    """
    count = first_count = 0
    for first in (np.int64(edge), np.int64(opposites[edge])):
        first_count, half_edge = count, first
        while count == first_count or half_edge != first:
            ring[count] = half_edge
            count += 1
            half_edge = np.int64(opposites[_get_previous(half_edge)])
    shared_count = 0
    for i in range(first_count):
        neighbour = origins[opposites[ring[i]]]
        for j in range(first_count, count):
            shared_count += neighbour == origins[opposites[ring[j]]]
    # The link condition. Six half-edges mean that the component is a tetrahedron.
    return count if shared_count == 2 and count > 6 else 0


@jit.compile_inline
def _get_triangle(vertices: np.ndarray, origins: np.ndarray, half_edge: int) -> tuple[Vector, ...]:
    return (
        _get_position(vertices, origins[half_edge]),
        _get_position(vertices, origins[_get_next(half_edge)]),
        _get_position(vertices, origins[_get_previous(half_edge)]),
    )


@jit.compile_inline
def _move_outside(vertices: np.ndarray, origins: np.ndarray, ring: np.ndarray, position: Vector) -> Vector:
    """Move `position` along the mean normal until it is outside every face of `ring`, or return NaN."""
    direction = (0.0, 0.0, 0.0)
    for half_edge in ring:
        a, b, c = _get_triangle(vertices, origins, np.int64(half_edge))
        normal = _compute_normal(a, b, c)
        direction = add_scaled(direction, 1 / np.sqrt(compute_dot(normal, normal) + 1e-30), normal)
    min_step, max_step = 0.0, np.inf
    for half_edge in ring:
        a, b, c = _get_triangle(vertices, origins, np.int64(half_edge))
        normal = _compute_normal(a, b, c)
        rate = compute_dot(normal, direction)
        step = compute_dot(normal, add_scaled(a, -1.0, position)) / rate
        if rate >= 0:
            min_step = max(min_step, step)
        else:
            max_step = min(max_step, step)
    return add_scaled(position, min_step if min_step <= max_step else np.nan, direction)


@jit.compile_inline
def _has_flipped_face(
    vertices: np.ndarray, origins: np.ndarray, ring: np.ndarray, deleted: tuple[int, int], position: Vector
) -> bool:
    for half_edge in ring:
        if half_edge // 3 != deleted[0] and half_edge // 3 != deleted[1]:
            a, b, c = _get_triangle(vertices, origins, np.int64(half_edge))
            old, new = _compute_normal(a, b, c), _compute_normal(position, b, c)
            lengths = np.sqrt(compute_dot(old, old) * compute_dot(new, new))
            if not compute_dot(old, new) > MIN_NORMAL_COSINE * lengths:
                return True
    return False


@jit.compile_serial
def _sort_edges(
    vertices: np.ndarray,
    quadrics: np.ndarray,
    origins: np.ndarray,
    is_modified: np.ndarray,
    cost_bits: np.ndarray,
    costs: np.ndarray,
) -> np.ndarray:
    """Update the `costs` of the edges with a modified vertex, and return all edges from the cheapest.

    This is a counting sort by the leading bits of the costs. `cost_bits` is `costs` viewed as integers.
    """
    edges, starts = np.zeros(len(origins) // 2, np.int64), np.zeros((1 << 31 - COST_SHIFT) + 1, np.int32)
    edge_count = 0
    for start in range(0, len(origins), 3):
        if origins[start] < 0:
            continue
        for corner in range(3):
            edge, a, b = (
                start + corner,
                np.int64(origins[start + corner]),
                np.int64(origins[start + (corner + 1) % 3]),
            )
            if a < b:
                if is_modified[a] or is_modified[b]:
                    costs[edge] = abs(_solve_collapse(vertices, quadrics, a, b)[1])
                starts[(cost_bits[edge] >> COST_SHIFT) + 1] += 1
                edges[edge_count] = edge
                edge_count += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    sorted_edges = np.zeros(edge_count, np.int64)
    for index in range(edge_count):
        key = cost_bits[edges[index]] >> COST_SHIFT
        sorted_edges[starts[key]] = edges[index]
        starts[key] += 1
    return sorted_edges


@jit.compile_serial
def _collapse_edges(
    vertices: np.ndarray,
    quadrics: np.ndarray,
    origins: np.ndarray,
    opposites: np.ndarray,
    is_modified: np.ndarray,
    edges: np.ndarray,
    max_collapse_count: int,
    max_enclosing_cost: float,
) -> int:
    """Collapse `edges` in order, at most once per vertex, and return the count.

    With a `max_enclosing_cost` of 0 or more, every collapse encloses the faces that it replaces.
    """
    buffer, collapse_count = np.zeros(len(origins), np.int32), 0
    for edge in edges:
        a, b = np.int64(origins[edge]), np.int64(origins[_get_next(edge)])
        if a < 0 or is_modified[a] or is_modified[b] or collapse_count == max_collapse_count:
            continue
        ring, opposite = buffer[: _collect_ring(origins, opposites, edge, buffer)], np.int64(opposites[edge])
        if not len(ring):
            continue
        position = _solve_collapse(vertices, quadrics, a, b)[0]
        if max_enclosing_cost >= 0:
            position = _move_outside(vertices, origins, ring, position)
            cost = _evaluate_quadric(quadrics, a, position) + _evaluate_quadric(quadrics, b, position)
            if not cost <= max_enclosing_cost:
                continue
        if _has_flipped_face(vertices, origins, ring, (edge // 3, opposite // 3), position):
            continue
        for half_edge in ring:
            origins[half_edge] = a
        for half_edge in (edge, opposite):
            following, preceding = _get_next(half_edge), _get_previous(half_edge)
            left, right = opposites[following], opposites[preceding]
            opposites[left], opposites[right] = right, left
            origins[half_edge] = origins[following] = origins[preceding] = -1
        vertices[a, 0], vertices[a, 1], vertices[a, 2] = position
        for entry in range(10):
            quadrics[a, entry] += quadrics[b, entry]
        is_modified[a] = True
        collapse_count += 1
    return collapse_count


@jit.compile_serial
def _fill_opposites(origins: np.ndarray, vertex_count: int, opposites: np.ndarray) -> int:
    """Return the number of half-edges that have no opposite."""
    # Linked lists of the half-edges that leave each vertex, with indices offset by 1.
    heads, links = np.zeros(vertex_count, np.int32), np.zeros(len(origins), np.int32)
    targets = np.empty(len(origins), np.int32)
    for edge in range(len(origins)):
        links[edge], heads[origins[edge]] = heads[origins[edge]], edge + 1
        targets[edge], opposites[edge] = origins[_get_next(edge)], -1
    for edge in range(len(origins)):
        if origins[edge] < targets[edge]:
            candidate = heads[targets[edge]] - 1
            while candidate >= 0 and targets[np.uint32(candidate)] != origins[edge]:
                candidate = links[np.uint32(candidate)] - 1
            if candidate >= 0:
                opposites[edge], opposites[candidate] = candidate, edge
    return count_true(mark_below(opposites, -1.0))


@jit.compile_serial
def _run_passes(
    vertices: np.ndarray, origins: np.ndarray, opposites: np.ndarray, max_face_count: int, enclose: bool
) -> None:
    quadrics, costs = np.zeros((len(vertices), 10)), np.zeros(len(origins), np.float32)
    _fill_quadrics(vertices, origins, quadrics)
    is_modified = create_filled(len(vertices), True)
    face_count, fraction, cost_ratio = len(origins) // 3, PASS_FRACTION, MAX_ENCLOSING_COST_RATIO
    while face_count > max_face_count:
        edges = _sort_edges(vertices, quadrics, origins, is_modified, costs.view(np.int32), costs)
        edges = edges[: int(fraction * len(edges)) + 1]
        max_cost = cost_ratio * costs[edges[-1]] if enclose else -1.0
        is_modified, remaining_count = (
            np.zeros(len(vertices), np.bool_),
            (face_count - max_face_count + 1) // 2,
        )
        collapse_count = _collapse_edges(
            vertices, quadrics, origins, opposites, is_modified, edges, remaining_count, max_cost
        )
        face_count -= 2 * collapse_count
        if not collapse_count and fraction >= 1:
            break
        if collapse_count < 0.1 * len(edges):
            # The cheapest edges are invalid, so the next pass tries more.
            fraction, cost_ratio = min(1.5 * fraction, 1.0), min(2 * cost_ratio, 1e3)


@jit.compile_serial
def _remove_deleted_elements(vertices: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    origins = take_values(origins, find_indices(invert_mask(mark_below(origins, -1.0))))
    is_used, new_indices = np.zeros(len(vertices), np.bool_), np.empty(len(vertices), np.int32)
    for vertex in origins:
        is_used[vertex] = True
    old_indices = find_indices(is_used)
    for index in range(len(old_indices)):
        new_indices[old_indices[index]] = index
    return project_points(take_rows(vertices, old_indices), ZERO, IDENTITY_MATRIX), take_values(
        new_indices, origins
    )


def decimate_mesh(
    vertices: np.ndarray, faces: np.ndarray, max_face_count: int, enclose: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Reduce the face count of a mesh without changing its topology.

    Args:
        vertices: (V, 3) coordinates near the origin.
        faces: (F, 3) vertex indices of a closed, oriented, manifold mesh.
        max_face_count: Face count at which to stop.
        enclose: Whether the result must contain the input mesh.

    Returns:
        float32 vertices and int32 faces. There are more than `max_face_count` faces if no valid collapse
        remains, as for a mesh with many components or handles.

    Raises:
        ValueError: If the mesh is not closed.
    """
    positions, origins = vertices.astype(np.float64), faces.astype(np.int32).ravel()
    opposites = np.empty_like(origins)
    if boundary_count := _fill_opposites(origins, len(vertices), opposites):
        raise ValueError(f"faces has {boundary_count} boundary edges, expected a closed mesh")
    _run_passes(positions, origins, opposites, max_face_count, enclose)
    vertices, origins = _remove_deleted_elements(positions, origins)
    return vertices, origins.reshape(-1, 3)
