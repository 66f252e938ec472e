"""Geometric completion baselines, which need no model."""

import numpy as np
from scipy.spatial import ConvexHull

from pc_completion_training.metrics.solids import TriangleMesh
from pc_completion_training.simulation.shapes import sample_surface

SURFACE_SAMPLE_COUNT = 16384
MIN_HULL_POINT_COUNT = 4


def sample_mesh(mesh: TriangleMesh) -> np.ndarray:
    """Return (`SURFACE_SAMPLE_COUNT`, 3) float64 points, uniform over the area of `mesh` and repeatable."""
    vertices, faces = mesh
    # The sampler returns float32, which needs a local origin in map coordinates.
    centre = vertices.mean(axis=0, dtype=np.float64)
    return sample_surface(vertices - centre, faces, SURFACE_SAMPLE_COUNT, np.random.default_rng(0)) + centre


def compute_convex_hull(points: np.ndarray) -> TriangleMesh | None:
    """Return the outward-wound convex hull of `points` (N, 3), or None if they do not span a plane."""
    if len(points) < MIN_HULL_POINT_COUNT:
        return None
    centre = points.mean(axis=0, dtype=np.float64)
    if np.linalg.matrix_rank(points - centre) < 2:
        return None
    hull = ConvexHull(points - centre, qhull_options="QJ")  # Joggling accepts coplanar input.
    a, b, c = hull.points[hull.simplices].transpose(1, 0, 2)
    is_outward = np.einsum("ij,ij->i", np.cross(b - a, c - a), hull.equations[:, :3]) >= 0
    faces = np.where(is_outward[:, None], hull.simplices, hull.simplices[:, ::-1])
    vertex_indices, faces = np.unique(faces, return_inverse=True)
    return hull.points[vertex_indices] + centre, faces.reshape(-1, 3)


def complete_by_mesh(partial: np.ndarray, mesh: TriangleMesh | None) -> np.ndarray:
    """Return `partial` (N, 3), followed by samples of `mesh` if there is one."""
    return partial if mesh is None else np.concatenate([partial, sample_mesh(mesh)])


def complete_by_extrusion(partial: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return `partial` (N, 3), followed by samples of its extrusion along -`up` to its lowest point."""
    rng, up = np.random.default_rng(0), up / np.linalg.norm(up)
    indices = rng.integers(len(partial), size=SURFACE_SAMPLE_COUNT)
    heights = partial @ up - (partial @ up).min()
    offsets = np.outer(heights[indices] * rng.random(SURFACE_SAMPLE_COUNT), up)
    return np.concatenate([partial, partial[indices] - offsets])
