import numpy as np
import pytest
import trimesh

from pc_completion.geometry import grids
from pc_completion.geometry.marching_cubes import extract_isosurface


@pytest.mark.parametrize("seed", range(4))
def test_isosurface_of_noise_is_watertight(seed):
    # Integer values include exact zeros, and 4,000 cells cover all 256 cases.
    field = np.random.default_rng(seed).integers(-2, 4, (17, 18, 19)).astype(np.float32)
    grids.fill_border(field, -1)
    vertices, faces = extract_isosurface(field)
    mesh = trimesh.Trimesh(vertices, faces)
    assert len(mesh.vertices) == len(vertices)
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.volume > 0


def test_isosurface_of_sphere_is_accurate():
    nodes = grids.create_node_coordinates((24, 26, 28), (-11.3, -11.3, -11.3), 1.0)
    mesh = trimesh.Trimesh(*extract_isosurface(9 - np.linalg.norm(nodes, axis=1).reshape(24, 26, 28)))
    np.testing.assert_allclose(np.linalg.norm(mesh.vertices - 11.3, axis=1), 9, atol=0.03)
    assert mesh.volume == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.01)


def test_isosurface_of_negative_field_is_empty():
    vertices, faces = extract_isosurface(np.full((4, 4, 4), -1, np.float32))
    assert vertices.shape == faces.shape == (0, 3)
