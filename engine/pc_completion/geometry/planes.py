"""RANSAC plane detection, shared by scene completion and segmentation."""

import math
from typing import NamedTuple

import numpy as np

from pc_completion.geometry.arrays import find_indices, invert_mask, select_rows, take_rows, take_values
from pc_completion.geometry.half_spaces import compute_signed_distances, fit_half_spaces
from pc_completion.geometry.points import compute_bounds, compute_principal_axes
from pc_completion.geometry.transform import SimilarityTransform, map_position_to_caller, project_points
from pc_completion.geometry.vectors import (
    ZERO,
    Matrix,
    Vector,
    apply_matrix,
    compute_dot,
    convert_to_vector,
    create_vector_array,
    is_known,
    load_matrix,
    load_row,
    load_vector,
    scale_vector,
    store_row,
)
from pc_completion_plugins import jit

HYPOTHESIS_COUNT = 192
MAX_DRAW_COUNT = 4096
SCORING_POINT_COUNT = 768
REFINEMENT_STEP_COUNT = 3
MIN_INLIER_COUNT = 30
# In degrees: the largest angle between `up` and the normal of a horizontal plane.
MAX_TILT = 15.0
MIN_UP_COSINE = math.cos(math.radians(MAX_TILT))
MAX_EXTENT_GRID_SIZE = 32
MIN_POINTS_PER_CELL = 2
EDGE_COUNT = 16

_DRAWS = np.random.default_rng(0).random((MAX_DRAW_COUNT, 3))


class Plane(NamedTuple):
    """A plane with a convex extent.

    Attributes:
        origin: (3,) a point on the plane.
        normal: (3,) unit vector.
        deviation: The standard deviation of the inliers' distances to the plane.
        edge_normals: (EDGE_COUNT, 3) outward unit normals of the extent's edges, parallel to the plane.
        edge_offsets: (EDGE_COUNT,) the distance from `origin` to each edge.
    """

    origin: np.ndarray
    normal: np.ndarray
    deviation: float
    edge_normals: np.ndarray
    edge_offsets: np.ndarray

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        """Return the signed distance (n,) of `points` (n, 3) along `normal`."""
        return points @ self.normal - self.origin @ self.normal

    def contains_projections(self, points: np.ndarray) -> np.ndarray:
        """Return whether each of `points` (n, 3) projects into the extent, as (n,) bool."""
        return compute_extent_distances(self, np.ascontiguousarray(points, np.float32)) <= 0


@jit.compile_serial
def convert_to_half_spaces(plane: Plane) -> np.ndarray:
    """Return the (1 + EDGE_COUNT, 4) float32 half-spaces below `plane` and inside each of its edges."""
    origin, half_spaces = load_vector(plane.origin), np.empty((1 + EDGE_COUNT, 4), np.float32)
    for row in range(len(half_spaces)):
        normal = load_row(plane.edge_normals, row - 1) if row else load_vector(plane.normal)
        store_row(half_spaces, row, normal)
        half_spaces[row, 3] = -compute_dot(normal, origin) - (plane.edge_offsets[row - 1] if row else 0.0)
    return half_spaces


@jit.compile_serial
def compute_plane_heights(plane: Plane, points: np.ndarray) -> np.ndarray:
    """`Plane.compute_heights`, for float32 `points` near the origin in a kernel."""
    return compute_signed_distances(points, convert_to_half_spaces(plane)[:1])


@jit.compile_serial
def compute_extent_distances(plane: Plane, points: np.ndarray) -> np.ndarray:
    """Return how far float32 `points` (n, 3) near the origin project beyond the extent, as (n,) float32."""
    return compute_signed_distances(points, convert_to_half_spaces(plane)[1:])


@jit.compile_serial
def transform_plane(plane: Plane, transform: SimilarityTransform) -> Plane:
    """Move `plane` from the normalised frame of `transform` to its input frame."""
    axes, edge_normals, edge_offsets = (
        load_matrix(transform.axes),
        np.empty((EDGE_COUNT, 3)),
        np.empty(EDGE_COUNT),
    )
    for edge in range(EDGE_COUNT):
        store_row(edge_normals, edge, apply_matrix(axes, load_row(plane.edge_normals, edge)))
        edge_offsets[edge] = plane.edge_offsets[edge] * transform.scale
    origin = create_vector_array(map_position_to_caller(transform, load_vector(plane.origin)))
    normal = create_vector_array(apply_matrix(axes, load_vector(plane.normal)))
    return Plane(origin, normal, plane.deviation * transform.scale, edge_normals, edge_offsets)


@jit.compile_serial
def _select_hypothesis(points: np.ndarray, tolerance: float, up: Vector, min_cosine: float) -> np.ndarray:
    """Return the (1, 4) half-space of the best plane through three `points`, or else an infinite one."""
    count, draws = min(len(points), SCORING_POINT_COUNT), _DRAWS
    x, y, z = np.zeros(count, np.float32), np.zeros(count, np.float32), np.zeros(count, np.float32)
    for i in range(count):
        x[i], y[i], z[i] = load_row(points, i * (len(points) - 1) // (count - 1))
    plane, best_count, hypothesis_count = np.zeros((1, 4), np.float32), 0, 0
    plane[0, 3] = np.inf
    for draw in range(len(draws)):
        a, b, c = int(draws[draw, 0] * len(x)), int(draws[draw, 1] * len(x)), int(draws[draw, 2] * len(x))
        ux, uy, uz, vx, vy, vz = x[b] - x[a], y[b] - y[a], z[b] - z[a], x[c] - x[a], y[c] - y[a], z[c] - z[a]
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        length = np.sqrt(nx * nx + ny * ny + nz * nz)
        if length == 0 or abs(nx * up[0] + ny * up[1] + nz * up[2]) < min_cosine * length:
            continue
        nx, ny, nz = nx / length, ny / length, nz / length
        offset, limit, inlier_count = nx * x[a] + ny * y[a] + nz * z[a], np.float32(tolerance), 0
        for i in range(len(x)):
            inlier_count += abs(nx * x[i] + ny * y[i] + nz * z[i] - offset) < limit
        if inlier_count > best_count:
            best_count, plane[0, 0], plane[0, 1], plane[0, 2], plane[0, 3] = inlier_count, nx, ny, nz, -offset
        hypothesis_count += 1
        if hypothesis_count == HYPOTHESIS_COUNT:
            break
    return plane


@jit.compile_serial
def _mark_near(distances: np.ndarray, limit: float) -> np.ndarray:
    mask = np.empty(len(distances), np.bool_)
    for i in range(len(distances)):
        mask[i] = abs(distances[i]) <= limit
    return mask


@jit.compile_serial
def _remove_crossings(points: np.ndarray, is_inlier: np.ndarray) -> None:
    """Clear `is_inlier` (n,) where another surface, such as a wall, merely crosses the plane.

    Args:
        points: (n, 3) points within three tolerances of the plane, in a frame whose x axis is its normal.
        is_inlier: Whether each is within one tolerance.
    """
    # A cell needs three inliers to count, so a plane with few points gets larger cells.
    size = min(MAX_EXTENT_GRID_SIZE, 1 + int(np.sqrt(len(points) / MIN_POINTS_PER_CELL)))
    low, high = compute_bounds(points)
    scale = (size - 1) / max(high[1] - low[1], high[2] - low[2], 1e-12)
    cells, votes = np.empty(len(points), np.int32), np.zeros(size * size)
    for i in range(len(points)):
        cells[i] = int((points[i, 1] - low[1]) * scale) * size + int((points[i, 2] - low[2]) * scale)
        votes[cells[i]] += is_inlier[i] - 0.75
    for i in range(len(points)):
        is_inlier[i] &= votes[cells[i]] > 0.5


@jit.compile_serial
def _create_plane(
    points: np.ndarray, origin: np.ndarray, axes: Matrix, sign: float, deviation: float
) -> Plane:
    """Create the plane along the last two `axes`. Its extent covers `points`, which are in that frame."""
    edge_normals, edge_offsets = np.empty((EDGE_COUNT, 3)), np.empty(EDGE_COUNT)
    for edge in range(EDGE_COUNT):
        angle = edge * 2 * np.pi / EDGE_COUNT
        store_row(edge_normals, edge, (0.0, np.cos(angle), np.sin(angle)))
    half_spaces = fit_half_spaces(points, edge_normals)
    for edge in range(EDGE_COUNT):
        store_row(edge_normals, edge, apply_matrix(axes, load_row(edge_normals, edge)))
        edge_offsets[edge] = -half_spaces[edge, 3]
    return Plane(
        origin, create_vector_array(scale_vector(axes[0], sign)), deviation, edge_normals, edge_offsets
    )


@jit.compile_serial
def extract_plane(
    points: np.ndarray, tolerance: float, up: Vector, has_crossings: bool
) -> tuple[Plane | None, np.ndarray]:
    """Run one step of `find_planes`. Return the dominant plane or None, and the points for the next step."""
    if len(points) < MIN_INLIER_COUNT:
        return None, points[:0]
    prior, min_cosine = (up, MIN_UP_COSINE) if is_known(up) else (ZERO, 0.0)
    half_space, threshold = _select_hypothesis(points, tolerance, prior, min_cosine), tolerance
    distances = compute_signed_distances(points, half_space)
    for _ in range(REFINEMENT_STEP_COUNT):
        inliers = select_rows(points, _mark_near(distances, threshold))
        if len(inliers) < MIN_INLIER_COUNT:
            return None, points[:0]
        origin, principal_axes, deviations = compute_principal_axes(inliers)
        axes = load_matrix(principal_axes)
        store_row(half_space, 0, axes[0])
        half_space[0, 3] = -compute_dot(axes[0], load_vector(origin))
        distances = compute_signed_distances(points, half_space)
        threshold = min(max(3 * deviations[0], 0.1 * tolerance), tolerance)
    is_inlier, near_indices = (
        _mark_near(distances, tolerance),
        find_indices(_mark_near(distances, 3 * tolerance)),
    )
    near_points = project_points(take_rows(points, near_indices), load_vector(origin), axes)
    is_surface = take_values(is_inlier, near_indices)
    if has_crossings:
        _remove_crossings(near_points, is_surface)
    surface, others = select_rows(near_points, is_surface), select_rows(points, invert_mask(is_inlier))
    cosine = compute_dot(axes[0], prior)
    if len(surface) < MIN_INLIER_COUNT or abs(cosine) < min_cosine:
        return None, others
    return _create_plane(surface, origin, axes, -1.0 if cosine < 0 else 1.0, deviations[0]), others


def find_planes(
    points: np.ndarray,
    tolerance: float,
    max_count: int,
    up: np.ndarray | None = None,
    has_crossings: bool = True,
) -> list[Plane]:
    """Detect the dominant planes by sequential RANSAC. The result is deterministic.

    Args:
        points: (n, 3) float32 coordinates near the origin. A few thousand suffice.
        tolerance: The maximum distance of an inlier to its plane, in the units of `points`.
        max_count: The maximum number of planes.
        up: (3,) unit vector. With it, only planes within MAX_TILT of horizontal are detected, and their
            normals point up. Without it, the sign of a normal is arbitrary.
        has_crossings: Whether other surfaces may cross a plane. Excluding them from its extent requires a
            few thousand points; without it, the extent covers all inliers.

    Returns:
        The planes, largest first.
    """
    planes = []
    for _ in range(max_count):
        plane, points = extract_plane(points, float(tolerance), convert_to_vector(up), has_crossings)
        if plane is not None:
            planes.append(plane)
    return planes
