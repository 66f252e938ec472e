import numpy as np
import trimesh

from pc_completion import Scene
from tests.engine.meshes import create_completion, sample_mesh
from tests.engine.scans import UP, simulate_scan


def test_normals_of_torus_point_outwards():
    points = sample_mesh(trimesh.creation.torus(0.1, 0.04))
    core = points * (1, 1, 0) * 0.1 / np.linalg.norm(points[:, :2], axis=1, keepdims=True)
    expected = (points - core) / np.linalg.norm(points - core, axis=1, keepdims=True)
    normals = create_completion(points + np.array([5e5, 5.4e6, 300])).normals
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-5)
    assert np.mean(np.sum(normals * expected, axis=1) > 0.95) > 0.99


def test_normals_of_sheet_are_perpendicular():
    normals = create_completion(sample_mesh(trimesh.creation.box((0.3, 0.2, 1e-5)))).normals
    assert np.mean(np.abs(normals[:, 2]) > 0.95) > 0.97


def test_normals_of_fused_points_face_earlier_sensor(completer):
    front, back = simulate_scan("can"), simulate_scan("can", direction=(-1, -0.6, 0.7))
    ((result,),) = completer.complete_scenes(
        [Scene([front.partial], front.sensor, UP, fused_points=[back.partial])]
    )
    normals = result.normals[result.observed][len(front.partial) :]
    assert np.mean(np.sum(normals * (back.sensor - back.partial), axis=1) > 0) > 0.9


def test_observed_normals_face_sensor(completer, scan):
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    rays = scan.sensor - result.points[result.observed]
    assert (np.sum(result.normals[result.observed] * rays, axis=1) >= 0).all()
