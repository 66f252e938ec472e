"""Meshes and occupancy of clouds whose shape is known, and of completed scans."""

import numpy as np
import pytest
import trimesh

from pc_completion import Completion
from pc_completion_training.metrics.scan import compute_scan_score
from tests.engine.meshes import compute_inside_mask, create_completion, load_watertight_mesh, sample_mesh
from tests.engine.scans import UP, simulate_scan

SIZE = np.array([0.3, 0.1, 0.2])
DIAGONAL = np.linalg.norm(SIZE)
CUBOID_POINTS = sample_mesh(trimesh.creation.box(SIZE))


def test_mesh_keeps_hole_and_volume_of_torus():
    torus = trimesh.creation.torus(0.1, 0.04)
    mesh = load_watertight_mesh(create_completion(sample_mesh(torus)).mesh)
    assert mesh.euler_number == 0
    assert mesh.volume == pytest.approx(torus.volume, rel=0.1)


@pytest.mark.parametrize("hole_diameter", [0.055 * DIAGONAL, 0.2 * DIAGONAL])
def test_mesh_is_solid_despite_hole_in_cloud(hole_diameter):
    points = CUBOID_POINTS[np.linalg.norm(CUBOID_POINTS - (0, 0.05, 0), axis=1) > hole_diameter / 2]
    assert load_watertight_mesh(create_completion(points).mesh).volume == pytest.approx(SIZE.prod(), rel=0.1)


def test_mesh_keeps_gap_between_plates():
    plate, gap = sample_mesh(trimesh.creation.box((0.3, 0.2, 0.001))), 0.1 * DIAGONAL
    completion = create_completion(np.vstack([plate, plate + np.array([0, 0, gap])]))
    assert np.abs(completion.mesh.vertices[:, 2] - gap / 2).min() > gap / 5


def test_mesh_of_sheet_has_no_holes():
    mesh = load_watertight_mesh(create_completion(sample_mesh(trimesh.creation.box((0.3, 0.2, 1e-5)))).mesh)
    assert mesh.euler_number == 2
    assert 0.0005 < mesh.volume / (0.3 * 0.2) < 0.001


def test_meshes_keep_thin_rod():
    rod = np.linspace((0, 0, 0.1), (0.05, 0.03, 0.3), 300)
    completion = create_completion(np.vstack([CUBOID_POINTS, rod]))
    assert completion.mesh.vertices[:, 2].max() > 0.29
    assert compute_inside_mask(completion.collision_mesh, rod[:-10]).all()


def test_mesh_ignores_flying_pixel():
    points = np.vstack([CUBOID_POINTS, [(0, 0.11, 0)]])
    completion = Completion(points, np.ones(len(points), bool), np.ones(len(points), np.float32), up=UP)
    np.testing.assert_allclose(load_watertight_mesh(completion.mesh).extents, SIZE, atol=0.006)


def test_collision_mesh_of_scattered_parts_has_bounded_face_count():
    centres = np.random.default_rng(0).random((130, 3))
    completion = Completion(centres, np.ones(130, bool), np.ones(130, np.float32))
    assert len(load_watertight_mesh(completion.collision_mesh).faces) <= 500
    assert compute_inside_mask(completion.collision_mesh, centres).all()
    assert len(load_watertight_mesh(completion.simplify_mesh(20)).faces) <= 20


def test_completed_mesh_is_as_accurate_as_cloud(completer, scan):
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    mesh_chamfer = compute_scan_score(sample_mesh(load_watertight_mesh(result.mesh)), scan.truth)[0]
    assert mesh_chamfer < 1.25 * compute_scan_score(result.points, scan.truth)[0]


def test_completed_mesh_is_level_set_of_occupancy(completer, scan):
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    occupancy = result.compute_occupancy(result.mesh.vertices)
    assert occupancy.min() > 0.4 and occupancy.max() < 0.8
    assert np.median(occupancy) == pytest.approx(0.5, abs=0.1)
    queries = np.random.default_rng(0).uniform(*load_watertight_mesh(result.mesh).bounds, (200, 3))
    occupancy, is_inside = result.compute_occupancy(queries), compute_inside_mask(result.mesh, queries)
    assert is_inside[occupancy > 0.8].all() and not is_inside[occupancy < 0.4].any()
    assert np.mean((occupancy > 0.5) == is_inside) > 0.95


def test_collision_mesh_contains_mesh_and_observed_points(completer, scan):
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    assert len(load_watertight_mesh(result.collision_mesh).faces) <= 500
    for points in (result.mesh.vertices[::5], scan.partial[::5]):
        assert compute_inside_mask(result.collision_mesh, points).mean() > 0.995


def test_simplified_mesh_keeps_volume(completer, scan):
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    simplified = load_watertight_mesh(result.simplify_mesh(900))
    assert len(simplified.faces) <= 900
    assert simplified.volume == pytest.approx(load_watertight_mesh(result.mesh).volume, rel=0.1)


@pytest.mark.parametrize("kind", ["bowl", "mug"])
def test_container_stays_open(completer, kind):
    scan = simulate_scan(kind)
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    top = scan.truth[:, 2].max()
    cavity_point = (
        scan.truth[scan.truth[:, 2] > top - 0.002].mean(axis=0) - 0.4 * np.ptp(scan.truth[:, 2]) * UP
    )
    assert result.compute_occupancy([cavity_point])[0] < 0.5


@pytest.mark.parametrize("kind", ["box", "can", "bottle", "bowl"])
def test_volume_is_stable_under_depth_noise(completer, kind):
    scan, rng = simulate_scan(kind), np.random.default_rng(0)
    rays = (scan.partial - scan.sensor) / np.linalg.norm(scan.partial - scan.sensor, axis=1, keepdims=True)
    clouds = [scan.partial + rays * rng.normal(0, 0.001, (len(rays), 1)) for _ in range(5)]
    volumes = [
        load_watertight_mesh(result.mesh).volume for result in completer.complete(clouds, scan.sensor, UP)
    ]
    assert np.ptp(volumes) < 0.15 * np.mean(volumes)
