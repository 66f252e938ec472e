"""Inside tests, surface proximity and volumes of triangle meshes.

A mesh is (vertices (V, 3), faces (F, 3)), in the frame and unit of the query points.
"""

import numpy as np

from pc_completion.geometry.points import compute_aabb
from pc_completion_plugins import jit

TriangleMesh = tuple[np.ndarray, np.ndarray]
# Of the six axis-aligned rays from a point. A ray through a hole in the mesh is outvoted.
MIN_INSIDE_VOTES = 4


# The corner, inverse cell size and cells per side of a square grid.
_Grid = tuple[float, float, float, int]


@jit.compile_inline
def _find_cell(coordinate: float, origin: float, grid: _Grid) -> int:
    return int(min(max((coordinate - origin) * grid[2], 0), grid[3] - 1))


@jit.compile_serial
def _build_grid(u: np.ndarray, v: np.ndarray) -> tuple[_Grid, np.ndarray, np.ndarray]:
    """Counting-sort points with coordinates `u` and `v` into a grid of about one cell per point.

    Returns:
        The grid, the point indices in row-major cell order, and each cell's offset in them.
    """
    side = int(np.sqrt(len(u))) + 1
    grid = u.min(), v.min(), side / max(u.max() - u.min(), v.max() - v.min(), 1e-30), side
    cells, offsets = np.empty(len(u), np.int64), np.zeros(side * side + 1, np.int64)
    for index in range(len(u)):
        cells[index] = _find_cell(u[index], grid[0], grid) * side + _find_cell(v[index], grid[1], grid)
        offsets[cells[index]] += 1
    order, offsets = np.empty(len(u), np.int64), offsets.cumsum()
    for index in range(len(u)):
        offsets[cells[index]] -= 1
        order[offsets[cells[index]]] = index
    return grid, order, offsets


@jit.compile_inline
def _find_cell_range(
    values: tuple[float, float, float], margin: float, origin: float, grid: _Grid
) -> tuple[int, int]:
    """Return the half-open range of cells along one axis that are within `margin` of the span of `values`."""
    return _find_cell(min(values) - margin, origin, grid), _find_cell(max(values) + margin, origin, grid) + 1


@jit.compile_serial
def _count_crossings(points: np.ndarray, triangles: np.ndarray, z: int) -> np.ndarray:
    """Return the (N, 2) signed crossing counts of the rays from `points` down and up the axis `z`."""
    x, y = (z + 1) % 3, (z + 2) % 3
    crossings = np.zeros((len(points), 2), np.int32)
    grid, order, offsets = _build_grid(points[:, x], points[:, y])
    for face in range(len(triangles)):
        xs = triangles[face, 0, x], triangles[face, 1, x], triangles[face, 2, x]
        ys = triangles[face, 0, y], triangles[face, 1, y], triangles[face, 2, y]
        zs = triangles[face, 0, z], triangles[face, 1, z], triangles[face, 2, z]
        first_row, end_row = _find_cell_range(xs, 0.0, grid[0], grid)
        first_column, end_column = _find_cell_range(ys, 0.0, grid[1], grid)
        for row in range(first_row, end_row):
            for slot in range(offsets[row * grid[3] + first_column], offsets[row * grid[3] + end_column]):
                index = order[slot]
                ax, bx, cx = xs[0] - points[index, x], xs[1] - points[index, x], xs[2] - points[index, x]
                ay, by, cy = ys[0] - points[index, y], ys[1] - points[index, y], ys[2] - points[index, y]
                # Unnormalised barycentric coordinates. Adjacent triangles get exactly opposite values.
                u, v, w = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
                area = u + v + w
                if area != 0 and (min(u, v, w) >= 0 or max(u, v, w) <= 0):
                    is_above = (u * zs[0] + v * zs[1] + w * zs[2]) / area > points[index, z]
                    crossings[index, int(is_above)] += 1 if area > 0 else -1
    return crossings


@jit.compile_inline
def _is_near_triangle(point: np.ndarray, triangle: np.ndarray, radius: float) -> bool:
    """Return whether `point` is within `radius` of an edge of `triangle`, or of its interior."""
    ux, uy, uz = (
        triangle[1, 0] - triangle[0, 0],
        triangle[1, 1] - triangle[0, 1],
        triangle[1, 2] - triangle[0, 2],
    )
    vx, vy, vz = (
        triangle[2, 0] - triangle[0, 0],
        triangle[2, 1] - triangle[0, 1],
        triangle[2, 2] - triangle[0, 2],
    )
    nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
    squared_normal_length = nx * nx + ny * ny + nz * nz
    projects_inside = squared_normal_length > 0
    for corner in range(3):
        start, end = triangle[corner], triangle[(corner + 1) % 3]
        ex, ey, ez = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        px, py, pz = point[0] - start[0], point[1] - start[1], point[2] - start[2]
        if (px * nx + py * ny + pz * nz) ** 2 > radius**2 * squared_normal_length:
            return False
        t = min(max((px * ex + py * ey + pz * ez) / max(ex * ex + ey * ey + ez * ez, 1e-300), 0.0), 1.0)
        if (px - t * ex) ** 2 + (py - t * ey) ** 2 + (pz - t * ez) ** 2 <= radius**2:
            return True
        if (ey * pz - ez * py) * nx + (ez * px - ex * pz) * ny + (ex * py - ey * px) * nz < 0:
            projects_inside = False
    return projects_inside


@jit.compile_serial
def _mark_near_points(points: np.ndarray, triangles: np.ndarray, radius: float) -> np.ndarray:
    is_near = np.zeros(len(points), np.bool_)
    grid, order, offsets = _build_grid(points[:, 0], points[:, 1])
    for triangle in triangles:
        xs, ys = (
            (triangle[0, 0], triangle[1, 0], triangle[2, 0]),
            (triangle[0, 1], triangle[1, 1], triangle[2, 1]),
        )
        first_row, end_row = _find_cell_range(xs, radius, grid[0], grid)
        first_column, end_column = _find_cell_range(ys, radius, grid[1], grid)
        for row in range(first_row, end_row):
            for slot in range(offsets[row * grid[3] + first_column], offsets[row * grid[3] + end_column]):
                index = order[slot]
                if not is_near[index]:
                    is_near[index] = _is_near_triangle(points[index], triangle, radius)
    return is_near


def _gather_triangles(mesh: TriangleMesh) -> np.ndarray:
    vertices, faces = mesh
    return np.asarray(vertices, np.float64).take(faces, axis=0)


def compute_inside_mask(points: np.ndarray, mesh: TriangleMesh) -> np.ndarray:
    """Test which points are inside a mesh, by the non-zero winding rule along six rays.

    Args:
        points: (N, 3) query points.
        mesh: Consistently wound in either direction. It may have holes and overlapping parts.

    Returns:
        (N,) bool.
    """
    lower, upper = compute_aabb(mesh[0])
    is_inside = ((points >= lower) & (points <= upper)).all(axis=1)
    if is_inside.any():
        candidates, triangles = np.ascontiguousarray(points[is_inside], np.float64), _gather_triangles(mesh)
        votes = sum(_count_crossings(candidates, triangles, axis).astype(bool) @ (1, 1) for axis in range(3))
        is_inside[is_inside] = votes >= MIN_INSIDE_VOTES
    return is_inside


def count_points_beyond(points: np.ndarray, mesh: TriangleMesh, distance: float, *, inside: bool) -> int:
    """Count the points on one side of a mesh that are farther than `distance` from its surface.

    Args:
        points: (N, 3) query points.
        mesh: As for `compute_inside_mask`.
        distance: Tolerance, in the points' unit.
        inside: True to count interior points, False to count exterior points.
    """
    candidates = np.ascontiguousarray(points[compute_inside_mask(points, mesh) == inside], np.float64)
    if not len(candidates):
        return 0
    return int(np.count_nonzero(~_mark_near_points(candidates, _gather_triangles(mesh), float(distance))))


def compute_volume(mesh: TriangleMesh) -> float:
    """Return the volume enclosed by a closed, consistently wound `mesh`, by the divergence theorem."""
    triangles = _gather_triangles(mesh)
    a, b, c = (triangles - triangles.mean(axis=(0, 1))).transpose(1, 0, 2)
    return abs(float(np.einsum("ij,ij->", a, np.cross(b, c)))) / 6


def is_watertight(mesh: TriangleMesh) -> bool:
    """Return whether each edge of `mesh` belongs to an even number of faces, so that it has no boundary."""
    starts = mesh[1].astype(np.int64)
    ends = np.roll(starts, -1, axis=1)
    edges = np.sort(np.minimum(starts, ends) * len(mesh[0]) + np.maximum(starts, ends), axis=None)
    return np.array_equal(edges[::2], edges[1::2])
