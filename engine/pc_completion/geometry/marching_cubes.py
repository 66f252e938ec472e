"""Marching cubes with a manifold result. Unlike scikit-image's, it releases the GIL."""

import itertools

import numpy as np

from pc_completion.geometry.arrays import find_indices
from pc_completion.geometry.vectors import store_row
from pc_completion_plugins import jit

# Keeps the vertices of adjacent grid edges distinct, so that merging equal vertices leaves the mesh manifold.
MIN_EDGE_FRACTION = 0.02
_MAX_TRIANGLES_PER_CELL = 5

# Bit `axis` of a corner's number is its coordinate along that axis. An edge is a set of two corners.
_Edge = frozenset[int]


def _list_cube_faces() -> list[list[int]]:
    """Return the corners of each cube face, anticlockwise as seen from outside."""
    faces = []
    for axis in range(3):
        u, v = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        faces += [[0, v, u | v, u], [corner | 1 << axis for corner in (0, u, u | v, v)]]
    return faces


def _trace_polygons(case: int, cube_faces: list[list[int]]) -> list[list[_Edge]]:
    """Return the isosurface polygons of a cell whose inside corners are the set bits of `case`.

    An ambiguous face always connects its inside corners, so both adjacent cells agree on it.
    """
    successors = {}
    for corners in cube_faces:
        crossings = [
            (frozenset((start, end)), case >> start & 1)
            for start, end in itertools.pairwise([*corners, corners[0]])
            if (case >> start ^ case >> end) & 1
        ]
        for (edge, is_exit), (next_edge, _) in itertools.pairwise(crossings + crossings[:1]):
            if is_exit:
                successors[next_edge] = edge
    polygons = []
    while successors:
        polygon = [next(iter(successors))]
        while (edge := successors.pop(polygon[-1])) != polygon[0]:
            polygon.append(edge)
        polygons.append(polygon)
    return polygons


def _triangulate_polygon(polygon: list[_Edge], cube_faces: list[list[int]]) -> list[tuple[_Edge, ...]]:
    """Return a triangle fan with no diagonal in a cube face, where the adjacent cell could repeat it."""
    rotations = (polygon[start:] + polygon[:start] for start in range(len(polygon)))
    apex, *others = next(
        edges
        for edges in rotations
        if not any((edges[0] | edge).issubset(face) for edge in edges[2:-1] for face in cube_faces)
    )
    return [(apex, *pair) for pair in itertools.pairwise(others)]


def _build_case_table() -> tuple[np.ndarray, np.ndarray]:
    """Return the (256,) triangle counts and the (256, 5, 3, 4) triangle vertices as (x, y, z, edge axis)."""
    cube_faces = _list_cube_faces()
    counts, table = np.zeros(256, np.uint8), np.zeros((256, _MAX_TRIANGLES_PER_CELL, 3, 4), np.uint8)
    for case in range(256):
        for polygon in _trace_polygons(case, cube_faces):
            for triangle in _triangulate_polygon(polygon, cube_faces):
                table[case, counts[case]] = [
                    (start & 1, start >> 1 & 1, start >> 2, (start ^ end) >> 1)
                    for start, end in map(sorted, triangle)
                ]
                counts[case] += 1
    return counts, table


_TRIANGLE_COUNTS, _TRIANGLES = _build_case_table()


@jit.compile_serial
def _classify_cells(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the case of the cell at each node, and the flat indices of those that the surface crosses."""
    values, (_, size_y, size_z) = field.ravel(), field.shape
    cases = np.empty(len(values), np.uint8)
    for i in range(len(values)):
        cases[i] = values[i] > 0
    for stride, shift in ((size_y * size_z, 1), (size_z, 2), (1, 4)):
        following, cases = cases[stride:].copy(), cases[:-stride]
        for i in range(len(cases)):
            cases[i] |= following[i] << shift
    is_crossed = np.empty(len(cases), np.bool_)
    for i in range(len(cases)):
        is_crossed[i] = (cases[i] > 0) & (cases[i] < 255)
    return cases, find_indices(is_crossed)


@jit.compile_serial
def _triangulate_cells(
    field: np.ndarray, cells: np.ndarray, cases: np.ndarray, vertices: np.ndarray, faces: np.ndarray
) -> int:
    """Fill `vertices` and `faces` for the flat indices `cells`, and return the vertex count."""
    _, size_y, size_z = field.shape
    values, strides = field.reshape(-1), (size_y * size_z, size_z, 1)
    # One more than the index of the vertex on each grid edge, or 0.
    edge_vertices = np.zeros(3 * len(values), np.int32)
    vertex_count = face_count = 0
    for cell in cells:
        case = cases[cell]
        # Division in float64 is several times as fast as in int64.
        x = np.floor((cell + 0.5) / strides[0])
        y = np.floor((cell + 0.5 - x * strides[0]) / size_z)
        z = cell - x * strides[0] - y * size_z
        for triangle in range(_TRIANGLE_COUNTS[case]):
            for corner in range(3):
                edge = _TRIANGLES[case, triangle, corner]
                node, axis = cell + edge[0] * strides[0] + edge[1] * size_z + edge[2], np.int64(edge[3])
                slot = np.uint64(3 * node + axis)
                if not edge_vertices[slot]:
                    fraction = values[node] / (values[node] - values[node + strides[axis]])
                    store_row(vertices, vertex_count, (x + edge[0], y + edge[1], z + edge[2]))
                    vertices[vertex_count, axis] += min(
                        max(fraction, MIN_EDGE_FRACTION), 1 - MIN_EDGE_FRACTION
                    )
                    vertex_count += 1
                    edge_vertices[slot] = vertex_count
                faces[face_count, corner] = edge_vertices[slot] - 1
            face_count += 1
    return vertex_count


@jit.compile_serial
def extract_isosurface(field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangulate the boundary of the region in which a field is positive.

    Args:
        field: (X, Y, Z) finite float32 values, none of them positive in the outermost layer.

    Returns:
        (V, 3) float32 vertices in grid coordinates and (F, 3) int32 faces, anticlockwise as seen from
        outside. The mesh is watertight and manifold, and is empty if no value is positive.
    """
    (cases, cells), face_count = _classify_cells(field), 0
    for cell in cells:
        face_count += _TRIANGLE_COUNTS[cases[cell]]
    vertices, faces = np.empty((face_count, 3), np.float32), np.empty((face_count, 3), np.int32)
    return vertices[: _triangulate_cells(field, cells, cases, vertices, faces)].copy(), faces
