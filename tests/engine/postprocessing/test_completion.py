import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pc_completion import Completion, CompletionError
from pc_completion.files import read_cloud
from pc_completion_training.metrics.scan import compute_hit_mask
from tests.engine.meshes import compute_inside_mask, load_watertight_mesh
from tests.engine.scans import UP, simulate_scan

ROTATION, TRANSLATION = Rotation.from_rotvec((0.4, 1.1, -0.7)).as_matrix(), np.array([5.0, -2, 1])


@pytest.fixture
def result(completer):
    scan = simulate_scan("box")
    return completer.complete([scan.partial], scan.sensor, UP)[0]


def test_transform_moves_all_geometry(result):
    moved = result.transform(ROTATION, TRANSLATION)
    for name in ("mesh", "collision_mesh"):
        np.testing.assert_allclose(
            getattr(moved, name).vertices, getattr(result, name).vertices @ ROTATION.T + TRANSLATION
        )
        load_watertight_mesh(getattr(moved, name))
    np.testing.assert_allclose(moved.box.centre, ROTATION @ result.box.centre + TRANSLATION, atol=1e-3)
    np.testing.assert_allclose(moved.box.rotation, ROTATION @ result.box.rotation, atol=1e-2)
    np.testing.assert_allclose(
        moved.compute_occupancy(moved.points), result.compute_occupancy(result.points), atol=1e-4
    )
    assert np.mean(np.sum(moved.normals * (result.normals @ ROTATION.T), axis=1) > 0.999) > 0.99


def test_reference_rotation_selects_box_axes(result):
    reference = result.box.rotation @ Rotation.from_euler("z", np.pi / 2).as_matrix()
    moved = replace(result, reference_rotation=reference).transform(ROTATION, TRANSLATION)
    np.testing.assert_allclose(moved.box.rotation, ROTATION @ reference, atol=0.03)


def test_geometry_is_equal_across_threads_and_pickling(result):
    copy = pickle.loads(pickle.dumps(result))
    names = ("mesh", "collision_mesh") * 3
    with ThreadPoolExecutor(len(names)) as pool:
        meshes = list(pool.map(lambda name: getattr(result, name), names))
    for name, mesh in zip(names, meshes, strict=True):
        np.testing.assert_array_equal(mesh.vertices, getattr(copy, name).vertices)


def test_occupancy_is_zero_far_away_and_for_invalid_points(result):
    occupancy = result.compute_occupancy([result.box.centre, (1e30, 0, 0), (np.nan, 0, 0), (0, np.inf, 0)])
    assert occupancy[0] > 0.5 and occupancy[1:].tolist() == [0, 0, 0]
    assert result.compute_occupancy(np.empty((0, 3))).shape == (0,)


def test_skipped_object_has_only_box():
    skipped = Completion(np.eye(3), np.ones(3, bool), np.ones(3, np.float32), skipped="too few points")
    assert skipped.mesh is skipped.collision_mesh is skipped.simplify_mesh(100) is None
    assert np.isnan(skipped.normals).all() and np.isnan(skipped.compute_occupancy(np.eye(3))).all()
    assert (
        np.abs((skipped.points - skipped.box.centre) @ skipped.box.rotation) <= skipped.box.size / 2 + 1e-6
    ).all()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("compute_occupancy", ([1, 2, 3],), r"points has shape \(3,\), expected \(n, 3\)"),
        ("compute_occupancy", ([["a", "b", "c"]],), "points must be an array of real numbers"),
        ("simplify_mesh", (4,), "max_face_count is 4, expected at least 20"),
        ("fit_box", (-np.eye(3),), "reference_rotation is .* expected a rotation matrix"),
        ("transform", (2 * np.eye(3), UP), "rotation is .* expected a rotation matrix"),
        ("transform", (np.eye(3), (0, np.nan, 0)), "translation is .* expected finite values"),
    ],
)
def test_invalid_arguments_are_named(method, arguments, message):
    completion = Completion(np.eye(3), np.ones(3, bool), np.ones(3, np.float32))
    with pytest.raises(CompletionError, match=message):
        getattr(completion, method)(*arguments)


def assert_similar_geometry(actual, expected):
    np.testing.assert_allclose(actual.box.size, expected.box.size, rtol=0.15)
    assert load_watertight_mesh(actual.mesh).volume == pytest.approx(
        load_watertight_mesh(expected.mesh).volume, rel=0.15
    )


@pytest.mark.parametrize("kind", ["box", "can", "bottle"])
def test_nearby_outliers_do_not_change_box_or_mesh(completer, kind):
    scan = simulate_scan(kind)
    outliers = np.random.default_rng(0).uniform(-1, 1, (len(scan.partial) // 33, 3)) * scan.diagonal / 1.5
    assert_similar_geometry(
        *completer.complete([np.vstack([scan.partial, outliers]), scan.partial], scan.sensor, UP)
    )


def test_single_outlier_does_not_change_real_box(completer, shared_data):
    points = read_cloud(shared_data / "scans" / "1-cracker_box.partial.ply")
    pose = json.loads((shared_data / "scans" / "scans.json").read_text())["1-cracker_box"]
    (clean,) = completer.complete([points], pose["sensor"], pose["up"])
    clouds = [
        np.vstack(
            [points, clean.box.centre + sign * (0.065 + clean.box.size[1] / 2) * clean.box.rotation[:, 1]]
        )
        for sign in (-1, 1)
    ]
    for result in completer.complete(clouds, pose["sensor"], pose["up"]):
        assert_similar_geometry(result, clean)


def test_confidence_of_distant_car_is_low_and_calibrated(completer):
    confidences, hit_rates = [], []
    for pixel_count in (14, 17, 20, 120):
        scan = simulate_scan("car", direction=(1, 0.6, 0.15), pixels=pixel_count, size=5)
        (result,) = completer.complete([scan.partial], scan.sensor, UP)
        confidences.append(result.confidence[~result.observed].mean())
        hit_rates.append(compute_hit_mask(result.points[~result.observed], scan.truth).mean())
    assert np.mean(confidences[:-1]) < confidences[-1] - 0.25
    assert np.mean(confidences[:-1]) == pytest.approx(np.mean(hit_rates[:-1]), abs=0.1)


@pytest.mark.parametrize("pixel_count", [17, 20, 23])
def test_box_and_collision_mesh_contain_distant_car(completer, pixel_count):
    scan = simulate_scan("car", direction=(1, 0.6, 0.15), pixels=pixel_count, size=5)
    assert 20 <= len(scan.partial) <= 120
    (result,) = completer.complete([scan.partial], 4 * scan.sensor, UP)
    assert (
        np.abs((scan.partial - result.box.centre) @ result.box.rotation) <= result.box.size / 2 + 1e-4
    ).all()
    assert compute_inside_mask(result.collision_mesh, scan.partial).all()


def test_box_follows_replaced_points(result):
    np.testing.assert_allclose(
        replace(result, points=result.points.copy()).box.size, result.box.size, rtol=0.05
    )
    np.testing.assert_allclose(
        replace(result, points=2 * result.points).box.size, 2 * result.box.size, rtol=0.05
    )


def test_mismatched_arrays_raise(result):
    with pytest.raises(CompletionError, match=r"observed has shape \(\d+,\), expected \(50,\)"):
        replace(result, points=result.points[:50]).fit_box()
