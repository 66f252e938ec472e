"""A mesh with its ground truth: the surface that is visible from outside, and the volume within it."""

from dataclasses import dataclass

import numpy as np

from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.geometry.points import compute_aabb
from pc_completion.geometry.transform import transform_to_local
from pc_completion.geometry.voxels import select_first_per_voxel
from pc_completion_training.simulation.render import compute_camera_axes, project_points, render_depth
from pc_completion_training.simulation.volumes import VIEW_RANGE, Volume, compute_volume

SURFACE_POINT_COUNT = 8192
CANDIDATE_COUNT = 4 * SURFACE_POINT_COUNT
VIEW_DIRECTIONS = sample_sphere_directions(20)
IMAGE_SIZE = 192
# In diagonals: half a pixel on a slanted surface.
DEPTH_TOLERANCE = 0.004
# In diagonals. As in the score, the two sides of a thin sheet count once.
SURFACE_VOXEL_SIZE = 0.008


@dataclass(frozen=True)
class Shape:
    """A centred mesh with a diagonal of 1 and z up.

    Attributes:
        name: The file or generator that it came from.
        vertices: (n, 3) float32.
        faces: (m, 3) int32.
        surface: (SURFACE_POINT_COUNT, 3) samples in random order.
        size: The original diagonal, in metres.
        volume: Its signed distances, if they were requested.
    """

    name: str
    vertices: np.ndarray
    faces: np.ndarray
    surface: np.ndarray
    size: float
    volume: Volume | None


def sample_surface(
    vertices: np.ndarray, faces: np.ndarray, point_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (point_count, 3) float32 points of a mesh, uniform by area and in random order."""
    a, b, c = vertices.astype(np.float64)[faces].transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
    if not areas.sum() > 0:
        raise ValueError(f"the mesh's area is {areas.sum() / 2}, expected a positive area")
    indices = rng.permutation(
        np.repeat(np.arange(len(faces)), rng.multinomial(point_count, areas / areas.sum()))
    )
    u, v = np.sqrt(rng.random((point_count, 1))), rng.random((point_count, 1))
    points = a.take(indices, 0) + u * ((b - a).take(indices, 0) + v * (c - b).take(indices, 0))
    return points.astype(np.float32)


def _compute_visible_mask(points: np.ndarray, vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    is_visible = np.zeros(len(points), bool)
    focal, image_shape = 0.98 * IMAGE_SIZE * VIEW_RANGE, (IMAGE_SIZE, IMAGE_SIZE)
    for position in VIEW_DIRECTIONS * VIEW_RANGE:
        axes = compute_camera_axes(position, np.zeros(3))
        depth = render_depth(transform_to_local(vertices, position, axes), faces, focal, image_shape)
        pending = np.flatnonzero(~is_visible)
        camera_points = transform_to_local(points.take(pending, 0), position, axes)
        columns, rows, inverse_depth = project_points(camera_points, focal, image_shape).T
        pixels = np.rint(rows).astype(int) * IMAGE_SIZE + np.rint(columns).astype(int)
        is_visible[pending] = 1 / inverse_depth <= depth.take(pixels, mode="clip") + DEPTH_TOLERANCE
    return is_visible


def make_shape(name: str, vertices: np.ndarray, faces: np.ndarray, *, with_volume: bool = False) -> Shape:
    """Normalise a mesh and compute its ground truth.

    Args:
        name: The shape's name.
        vertices: (n, 3) in metres, z up.
        faces: (m, 3) vertex indices, with any winding.
        with_volume: Whether to compute the signed distances too.

    Returns:
        The shape.
    """
    if len(faces) == 0:
        raise ValueError("the mesh has no triangles")
    if non_finite_count := np.count_nonzero(~np.isfinite(vertices)):
        raise ValueError(f"the mesh has {non_finite_count} vertex coordinates that are not finite")
    faces = np.ascontiguousarray(faces, np.int32)
    low, high = compute_aabb(np.asarray(vertices, np.float64)[np.unique(faces)])
    size = float(np.linalg.norm(high - low))
    vertices = ((vertices - (low + high) / 2) / (size or 1)).astype(np.float32)
    rng = np.random.default_rng(0)
    points = sample_surface(vertices, faces, CANDIDATE_COUNT, rng)
    points = points[_compute_visible_mask(points, vertices, faces)]
    surface = points[select_first_per_voxel(points, SURFACE_VOXEL_SIZE)]
    volume = compute_volume(vertices, faces, surface) if with_volume else None
    return Shape(
        name, vertices, faces, np.resize(rng.permutation(surface), (SURFACE_POINT_COUNT, 3)), size, volume
    )
