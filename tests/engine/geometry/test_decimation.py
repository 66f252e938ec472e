import numpy as np
import pytest
import trimesh

from pc_completion.geometry import grids
from pc_completion.geometry.decimation import decimate_mesh
from pc_completion.geometry.marching_cubes import extract_isosurface
from tests.engine.meshes import compute_inside_mask, load_watertight_mesh, sample_mesh

RING = trimesh.creation.torus(10, 4, 48, 24)


def test_decimation_keeps_topology_and_volume():
    mesh = load_watertight_mesh(trimesh.Trimesh(*decimate_mesh(RING.vertices, RING.faces, 301)))
    assert len(mesh.faces) == 300 and mesh.euler_number == 0
    assert mesh.volume == pytest.approx(RING.volume, rel=0.04)


def test_decimation_keeps_sharp_edges():
    box = trimesh.creation.box((30, 10, 20)).subdivide().subdivide().subdivide()
    mesh = load_watertight_mesh(trimesh.Trimesh(*decimate_mesh(box.vertices, box.faces, 24)))
    assert mesh.volume == pytest.approx(6000, rel=0.02)


def test_enclosing_decimation_contains_input():
    mesh = load_watertight_mesh(trimesh.Trimesh(*decimate_mesh(RING.vertices, RING.faces, 300, enclose=True)))
    assert len(mesh.faces) == 300
    assert compute_inside_mask(mesh, sample_mesh(trimesh.creation.torus(10, 3.99, 48, 24), 1000)).all()
    assert mesh.volume < 1.2 * RING.volume


@pytest.mark.parametrize("enclose", [False, True])
def test_decimation_of_noise_stops_with_closed_mesh(enclose):
    field = np.random.default_rng(0).normal(size=(10, 10, 10)).astype(np.float32)
    grids.fill_border(field, -1)
    original = trimesh.Trimesh(*extract_isosurface(field))
    mesh = trimesh.Trimesh(*decimate_mesh(original.vertices, original.faces, 20, enclose), process=False)
    assert mesh.is_watertight and mesh.euler_number == original.euler_number
    assert 20 < len(mesh.faces) < len(original.faces)


def test_decimation_rejects_open_mesh():
    with pytest.raises(ValueError, match="3 boundary edges"):
        decimate_mesh(RING.vertices, RING.faces[1:], 100)
