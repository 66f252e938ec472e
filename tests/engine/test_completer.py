"""`Completer.complete` on the kinds of object that robots encounter."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from pc_completion import Completer, CompletionError, Scene
from pc_completion.postprocessing.merging import MAX_OBSERVED_POINT_COUNT
from pc_completion.preprocessing import pipeline
from pc_completion_training.metrics.scan import compute_scan_score
from tests.engine.scans import KINDS, UP, compute_mean_distance, get_inferred_points, simulate_scan

LINE = np.outer(np.linspace(0, 1, 500), (0.3, 0.2, 0.1)) + 2


def test_observed_points_come_first_and_unchanged(completer, scan):
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    point_count = len(scan.partial)
    assert result.skipped is None
    np.testing.assert_array_equal(result.points[:point_count], scan.partial)
    np.testing.assert_array_equal(result.observed, np.arange(len(result.points)) < point_count)
    assert (result.confidence[:point_count] == 1).all()
    assert ((result.confidence >= 0) & (result.confidence <= 1)).all()


@pytest.mark.parametrize(("has_sensor", "has_up"), [(1, 1), (1, 0), (0, 1), (0, 0)])
def test_completion_is_much_closer_than_the_input(completer, has_sensor, has_up):
    scans = [simulate_scan(kind) for kind in KINDS]
    sensors = [scan.sensor if has_sensor else None for scan in scans]
    results = completer.complete([scan.partial for scan in scans], sensors, UP if has_up else None)
    before = np.mean([compute_scan_score(scan.partial, scan.truth)[0] for scan in scans])
    after = np.mean(
        [compute_scan_score(r.points, scan.truth)[0] for r, scan in zip(results, scans, strict=True)]
    )
    assert after < 0.6 * before


@pytest.mark.parametrize(
    ("cloud", "reason"),
    [
        (np.empty((0, 3)), "too few"),
        (np.ones((1, 3)), "too few"),
        (np.eye(3), "too few"),
        (np.full((500, 3), 0.7), "all the same"),
        (np.full((500, 3), 5e6 + 0.1), "all the same"),
        (LINE, "line"),
        (LINE.astype(np.float32), "line"),
    ],
)
def test_degenerate_object_is_skipped_without_affecting_batch(completer, cloud, reason):
    skipped, neighbour = completer.complete([cloud, simulate_scan("can").partial])
    assert reason in skipped.skipped
    np.testing.assert_array_equal(skipped.points, cloud)
    assert skipped.observed.all()
    assert skipped.mesh is None
    assert np.isfinite(skipped.box.size).all() if len(cloud) else skipped.box is None
    assert neighbour.skipped is None


def test_object_over_the_limit_is_skipped(completer, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_POINT_COUNT", 100)
    assert "too large" in completer.complete([simulate_scan("can").partial])[0].skipped


@pytest.mark.parametrize("point_count", [50, 300_000])
@pytest.mark.parametrize("thickness", [0, 0.1])
def test_complete_is_deterministic_for_flat_sparse_and_dense_objects(completer, point_count, thickness):
    cloud = np.random.default_rng(0).random((point_count, 3)) * (0.3, 0.2, 0)
    cloud[:, 2] = thickness * np.sin(10 * cloud[:, 0])
    first, second = (completer.complete([cloud], (0, 0, 1))[0] for _ in range(2))
    assert first.skipped is None
    assert first.observed.sum() == min(point_count, MAX_OBSERVED_POINT_COUNT)
    assert len(get_inferred_points(first)) > 1000
    assert first.points.tobytes() == second.points.tobytes()


@pytest.mark.parametrize("has_pose", [True, False])
def test_order_pose_and_offset_do_not_change_the_shape(completer, scan, has_pose):
    def complete_transformed(rotation, offset, order=slice(None)):
        pose = (scan.sensor @ rotation + offset, UP @ rotation) if has_pose else (None, None)
        (result,) = completer.complete([scan.partial[order] @ rotation + offset], *pose)
        return (get_inferred_points(result) - offset) @ rotation.T

    reference, rotation = complete_transformed(np.eye(3), 0), Rotation.from_rotvec((1, -2, 0.5)).as_matrix()
    order = np.random.default_rng(0).permutation(len(scan.partial))
    for changed in (
        complete_transformed(np.eye(3), 0, order),
        complete_transformed(rotation, 3),
        complete_transformed(np.eye(3), np.array([5e5, 5.4e6, 300])),
    ):
        assert compute_mean_distance(reference, changed) < 0.005 * scan.diagonal


def test_complete_is_independent_of_batch_and_thread(completer):
    clouds = [simulate_scan(kind).partial for kind in KINDS]
    with ThreadPoolExecutor(3) as pool:
        single_results = list(pool.map(lambda cloud: completer.complete([cloud])[0], clouds))
    for single, batched in zip(single_results * 5, completer.complete(clouds * 5), strict=True):
        assert compute_mean_distance(get_inferred_points(single), get_inferred_points(batched)) < 1e-4


@pytest.mark.parametrize(
    ("input_dtype", "output_dtype"),
    [(np.float32, np.float32), (np.float64, np.float64), (">f4", np.float32), (int, np.float64)],
)
def test_precision_follows_the_input(completer, input_dtype, output_dtype):
    cloud = np.asfortranarray(simulate_scan("can").partial * 1000).astype(input_dtype)
    cloud.flags.writeable = False
    assert completer.complete([cloud])[0].points.dtype == output_dtype


@pytest.mark.parametrize("distance", [0.6, 2, 30])
def test_distant_mask_bleed_is_removed(completer, scan, distance):
    rays = scan.partial[:: 1 + len(scan.partial) // int(0.04 * len(scan.partial))] - scan.sensor
    wall = np.linalg.norm(scan.partial - scan.sensor, axis=1).max() + distance * scan.diagonal
    bleed = scan.sensor + wall * rays / np.linalg.norm(rays, axis=1, keepdims=True)
    clean, contaminated = completer.complete(
        [scan.partial, np.vstack([bleed, scan.partial])], scan.sensor, UP
    )
    np.testing.assert_allclose(contaminated.points, clean.points, atol=1e-5)


def test_detached_part_is_retained_and_bleed_is_removed(completer):
    scan = simulate_scan("swivel_stool", direction=(1, 0.3, 1.6))
    heights = np.sort(scan.partial[:, 2])
    assert np.diff(heights).max() > 0.3 * scan.diagonal
    bleed = scan.sensor + 1.6 * (scan.partial[::30] - scan.sensor)
    (result,) = completer.complete([np.vstack([scan.partial, bleed])], scan.sensor, UP)
    np.testing.assert_array_equal(result.points[result.observed], scan.partial)
    assert result.box.size[2] == pytest.approx(np.ptp(scan.truth[:, 2]), rel=0.1)


def test_invalid_points_are_removed(completer):
    cloud = simulate_scan("mug").partial
    invalid = [[np.nan, 0, 0], [0, np.inf, 0], [0, 0, -np.inf], [3.4e38, 3.4e38, 3.4e38], *[[0, 0, 0]] * 5000]
    clean, dirty = completer.complete([cloud, np.vstack([invalid, cloud])])
    np.testing.assert_allclose(dirty.points, clean.points, atol=1e-5)


def test_sensor_looking_straight_down(completer):
    scan = simulate_scan("bowl", direction=(0, 0, 1))
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    assert compute_scan_score(result.points, scan.truth)[0] < 2


def test_sensor_inside_object_gives_finite_points(completer):
    cloud = simulate_scan("bowl").partial
    (result,) = completer.complete([cloud], cloud.mean(axis=0), UP)
    assert len(get_inferred_points(result)) and np.isfinite(result.points).all()


def test_complete_is_scale_invariant(completer):
    small, large = simulate_scan("box"), simulate_scan("box", size=17)
    results = completer.complete([small.partial, large.partial], [small.sensor, large.sensor], UP)
    assert (
        compute_mean_distance(get_inferred_points(results[0]) / 0.3, get_inferred_points(results[1]) / 17)
        < 0.005
    )


def test_no_point_is_inferred_in_free_space(completer, scan):
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    observed, inferred = scan.partial - scan.sensor, get_inferred_points(result) - scan.sensor
    observed_range, inferred_range = np.linalg.norm(observed, axis=1), np.linalg.norm(inferred, axis=1)
    angle, ray = KDTree(observed / observed_range[:, None]).query(inferred / inferred_range[:, None])
    on_a_ray = angle < 0.7 / (2.8 * 110)
    assert on_a_ray.sum() > 1000
    assert (observed_range[ray] - inferred_range)[on_a_ray].max() < 0.015 * scan.diagonal


def test_redundant_inferred_points_are_removed(completer):
    scan = simulate_scan("box", pixels=180)
    (result,) = completer.complete([scan.partial], scan.sensor, UP)
    distances = KDTree(scan.partial).query(get_inferred_points(result))[0] / scan.diagonal
    assert np.mean(distances < 0.003) < 0.05
    assert compute_scan_score(result.points, scan.truth)[0] < 1


def test_overlapped_batches_give_the_same_results_in_order(completer):
    clouds = [simulate_scan(kind).partial for kind in KINDS[:4]]
    scenes = [Scene(objects, up=UP) for objects in (clouds[:1], clouds[1:], [], [LINE], clouds[:2])]
    expected = completer.complete_scenes(scenes)
    with Completer(backend="cpu", max_batch=2) as pipelined:
        actual = pipelined.complete_scenes(scenes)
        with pytest.raises(CompletionError, match="object 7 must have shape"):
            pipelined.complete_scenes([*scenes, Scene([np.ones((5, 2))])])
    assert list(map(len, actual)) == [1, 3, 0, 1, 2]
    for result, expected_result in zip(chain(*actual), chain(*expected), strict=True):
        np.testing.assert_array_equal(result.points, expected_result.points)


def test_no_objects_give_no_results(completer):
    assert completer.complete([]) == []
    assert completer.complete([], (0, 0, 1), UP) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((LINE,), r"pass \[cloud\]"),
        (([np.ones((9, 4))],), r"shape \(n, 3\)"),
        (([[["a", "b", "c"]]],), "real numbers"),
        (([LINE], (0, np.nan, 0)), "sensor must be three finite"),
        (([LINE], (0, 1)), "sensor must be three finite"),
        (([LINE], [(0, 0, 1), None]), "2 entries for 1 objects"),
        ((None,), "objects must be a list, not None"),
        (([None],), "object 0 must be an array of real numbers, not None"),
        (([LINE], None, (0, 0, 0)), "up has no length"),
    ],
)
def test_invalid_argument_error_names_cause(completer, arguments, message):
    with pytest.raises(CompletionError, match=message):
        completer.complete(*arguments)


def test_predict_gives_points_and_checks_its_batch(completer):
    point_count = completer.model.network.config.input_points
    assert completer.predict(np.random.default_rng(0).random((3, point_count, 3))).shape[::2] == (3, 3)
    with pytest.raises(CompletionError, match=f"B, {point_count}, 3"):
        completer.predict(np.zeros((1, point_count + 1, 3)))
    with pytest.raises(CompletionError, match="not finite"):
        completer.predict(np.full((1, point_count, 3), np.nan))


def test_organised_masked_and_tensor_arguments_match_plain_arrays(completer):
    scan = simulate_scan("can")
    cloud = scan.partial[: len(scan.partial) // 10 * 10]
    masked = np.ma.masked_equal(np.vstack([cloud, np.full((500, 3), 0.125)]), 0.125)
    (expected,) = completer.complete([cloud], scan.sensor, UP)
    clouds = [cloud.reshape(10, -1, 3), masked, torch.from_numpy(cloud)]
    for result in completer.complete(clouds, torch.from_numpy(scan.sensor), torch.from_numpy(UP)):
        np.testing.assert_allclose(result.points, expected.points, atol=1e-5)


def test_fused_points_are_returned_as_observed_and_improve_result(completer):
    front, back = simulate_scan("chair"), simulate_scan("chair", direction=(-1, -0.6, 0.7))
    (single,), (fused,) = completer.complete_scenes(
        [Scene([front.partial], front.sensor, UP, fused_points=points) for points in (None, [back.partial])]
    )
    np.testing.assert_array_equal(fused.points[fused.observed], np.vstack([front.partial, back.partial]))
    assert (
        compute_scan_score(fused.points, front.truth)[0] < compute_scan_score(single.points, front.truth)[0]
    )


def test_call_after_close_raises():
    with Completer(backend="cpu") as closed:
        pass
    with pytest.raises(CompletionError, match="closed"):
        closed.complete([LINE])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.parametrize("object_count", [1, 3])
def test_forked_child_completes(completer, object_count):
    clouds = [simulate_scan("can").partial] * object_count
    expected = completer.complete(clouds)[0].points
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(completer.complete(clouds)[0].points))
    child.start()
    try:
        assert receiver.poll(timeout=120)
        assert compute_mean_distance(receiver.recv(), expected) < 1e-4
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize("dtype", [np.longdouble, ">f8"])
def test_uncommon_float_types_give_float64_result(completer, dtype):
    scan = simulate_scan("can")
    expected, actual = (
        completer.complete([scan.partial.astype(kind)], scan.sensor, UP)[0] for kind in (float, dtype)
    )
    np.testing.assert_array_equal(actual.points, expected.points, strict=True)
