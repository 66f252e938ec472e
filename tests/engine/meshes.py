"""Helpers for tests of meshes and solids."""

import numpy as np
import trimesh

from pc_completion import Completion


def sample_mesh(mesh, point_count=9000):
    return np.array(
        trimesh.sample.sample_surface(trimesh.Trimesh(*_get_arrays(mesh)), point_count, seed=0)[0]
    )


def create_completion(points, up=None):
    """Return a result whose points are all inferred, with a confidence of 1."""
    return Completion(points, np.zeros(len(points), bool), np.ones(len(points), np.float32), up=up)


def load_watertight_mesh(mesh):
    """Return `mesh` as a Trimesh, after asserting that it is closed and faces outwards."""
    result = trimesh.Trimesh(*_get_arrays(mesh))
    assert result.is_watertight and result.is_winding_consistent and result.volume > 0
    return result


def compute_inside_mask(mesh, points):
    """Test `points` against a closed mesh by their winding numbers."""
    vertices, faces = _get_arrays(mesh)
    winding_numbers = []
    for chunk in np.array_split(points, 1 + len(points) * len(faces) // 200_000):
        a, b, c = (vertices[faces[:, corner]] - chunk[:, None] for corner in range(3))
        a, b, c = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True) for vectors in (a, b, c))
        angles = np.arctan2((a * np.cross(b, c)).sum(axis=2), 1 + (a * b + b * c + c * a).sum(axis=2))
        winding_numbers.append(angles.sum(axis=1) / (2 * np.pi))
    return np.concatenate(winding_numbers) > 0.5


def _get_arrays(mesh):
    return np.array(mesh.vertices, np.float64), np.array(mesh.faces)
