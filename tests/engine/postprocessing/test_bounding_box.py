import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from pc_completion import Completion
from tests.engine.meshes import create_completion, sample_mesh
from tests.engine.scans import UP, simulate_scan

SIZE = np.array([0.3, 0.1, 0.2])
UTM_OFFSET = np.array([5e5, 5.4e6, 300])
OBLIQUE_ROTATION = Rotation.from_rotvec((0.4, 1.1, -0.7)).as_matrix()


def compute_angle(first, second):
    return np.degrees(Rotation.from_matrix(first.T @ second).magnitude())


def test_box_is_upright_and_tight_far_from_origin():
    rotation = Rotation.from_euler("z", 0.6).as_matrix()
    box = create_completion(sample_mesh(trimesh.creation.box(SIZE)) @ rotation.T + UTM_OFFSET, UP).box
    np.testing.assert_allclose(box.size, SIZE, atol=0.003)
    np.testing.assert_allclose(box.centre - UTM_OFFSET, 0, atol=0.002)
    np.testing.assert_allclose(box.rotation[:, 2], UP)
    assert abs(box.rotation[:, 0] @ rotation[:, 0]) > 0.999
    assert np.linalg.det(box.rotation) == pytest.approx(1)


@pytest.mark.parametrize("size", [SIZE, np.full(3, 0.2)])
def test_box_is_tight_without_up(size):
    box = create_completion(sample_mesh(trimesh.creation.box(size)) @ OBLIQUE_ROTATION.T).box
    np.testing.assert_allclose(box.size, np.sort(size)[::-1], atol=0.008)
    assert np.linalg.det(box.rotation) == pytest.approx(1)


@pytest.mark.parametrize("up", [OBLIQUE_ROTATION[:, 2], None], ids=["up", "no_up"])
@pytest.mark.parametrize(
    "shape",
    [
        trimesh.creation.box(SIZE),
        trimesh.creation.box((0.1, 0.1, 0.2)),
        trimesh.creation.cylinder(0.04, 0.12),
    ],
    ids=["cuboid", "square_prism", "cylinder"],
)
def test_box_is_stable_under_noise(shape, up):
    points, rng = sample_mesh(shape) @ OBLIQUE_ROTATION.T, np.random.default_rng(0)
    boxes = [create_completion(points + rng.normal(0, 0.001, points.shape), up).box for _ in range(12)]
    assert max(compute_angle(boxes[0].rotation, box.rotation) for box in boxes) < 10
    assert np.ptp([box.size for box in boxes], axis=0).max() < 0.003


def test_fit_box_keeps_axes_of_reference():
    completion = create_completion(sample_mesh(trimesh.creation.box(SIZE)), UP)
    box = completion.fit_box(Rotation.from_euler("z", 110, degrees=True).as_matrix())
    assert compute_angle(box.rotation, Rotation.from_euler("z", 90, degrees=True).as_matrix()) < 1
    np.testing.assert_allclose(box.size, SIZE[[1, 0, 2]], atol=0.003)


def test_box_ignores_nearby_outliers():
    points = sample_mesh(trimesh.creation.box(SIZE), 5000)
    points = np.vstack([points, np.random.default_rng(0).uniform(-0.4, 0.4, (200, 3))])
    box = Completion(points, np.ones(len(points), bool), np.ones(len(points), np.float32), up=UP).box
    np.testing.assert_allclose(box.size, SIZE, rtol=0.06)


@pytest.mark.parametrize("point_count", [20, 100])
def test_box_contains_all_points_of_sparse_observation(point_count):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(size=(point_count, 3)), sample_mesh(trimesh.creation.box((1, 1, 1)))])
    observed = np.arange(len(points)) < point_count
    box = Completion(points, observed, np.where(observed, 1, 0.3).astype(np.float32), up=UP).box
    assert (np.abs((points[observed] - box.centre) @ box.rotation) <= box.size / 2 + 1e-5).all()


def test_completed_box_matches_ground_truth(completer):
    scan = simulate_scan("box")
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    expected_size = create_completion(scan.truth, UP).box.size
    np.testing.assert_allclose(result.box.size, expected_size, atol=0.08 * scan.diagonal)
