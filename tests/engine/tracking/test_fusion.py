"""Fusion, registration and change detection."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from pc_completion.geometry.directions import sample_sphere_directions
from pc_completion.tracking.fusion import MAX_STORED_POINT_COUNT
from pc_completion_training.metrics.scan import compute_scan_score
from tests.engine.tracking.world import (
    BODIES,
    BOTTLE,
    CARTON,
    Body,
    compute_chamfer,
    get_input_track,
    render_view,
    update_tracker,
)

BOX = CARTON.move(y=-0.2)
GRIPPER = Body((0.1, 0, 0.1), (0.01, 0.2, 0.2))


def complete_view(completer, view):
    return completer.complete(view.objects, view.sensor, view.up, view.scene)


def compute_observed_errors(track, body):
    return KDTree(body.sample_surface()).query(track.completion.points[track.completion.observed])[0]


def test_first_view_equals_completer_result(tracker, completer):
    view = render_view(BODIES, 0)
    for track, expected in zip(update_tracker(tracker, view), complete_view(completer, view), strict=True):
        np.testing.assert_array_equal(track.completion.points, expected.points)
        assert track.input_completions[0] is track.completion


@pytest.mark.parametrize("overrides", [{}, {"scene": None}], ids=str)
def test_orbit_observes_far_side(tracker, overrides):
    for step in range(6):
        (track,) = update_tracker(tracker, render_view([BOX], step, azimuth_degrees=45 * step, **overrides))
    surface = BOX.sample_surface()
    observed = track.completion.points[track.completion.observed]
    assert np.mean(KDTree(observed).query(surface[surface[:, 2] > 0.015])[0] < 0.006) > 0.95
    assert compute_observed_errors(track, BOX).max() < 0.005


def test_pose_errors_are_registered_out_and_averaged(tracker, completer):
    for step in range(8):
        view = render_view(BODIES, step, azimuth_degrees=12 * step - 40, noise=0.001, pose_error=1, seed=step)
        tracks = update_tracker(tracker, view)
    assert [(track.input_index, track.is_moving) for track in tracks] == [(0, False), (1, False), (2, False)]
    fused, single_view = (
        np.mean([compute_chamfer(result.points, body) for result, body in zip(results, BODIES, strict=True)])
        for results in ([track.completion for track in tracks], complete_view(completer, view))
    )
    assert fused < 0.8 * single_view
    for track, points in zip(tracks, view.objects, strict=True):
        (completion,) = track.input_completions
        assert set(map(tuple, completion.points[completion.observed])) <= set(map(tuple, points))
        assert completion.observed.sum() > 0.95 * len(points)


@pytest.mark.parametrize("overrides", [{}, {"scene": None}, {"scene": None, "sensor": None}], ids=str)
def test_partial_occlusion_does_not_shrink_box(tracker, overrides):
    (before,) = update_tracker(tracker, render_view([BOTTLE], 0, **overrides))
    view = render_view([BOTTLE], 0.1, occluders=[GRIPPER], noise=0.001, **overrides)
    assert view.objects[0][:, 2].max() < 0.08
    (after,) = update_tracker(tracker, view)
    np.testing.assert_allclose(after.completion.box.size, before.completion.box.size, atol=0.003)


CHANGES = {
    "nudged": BOX.move(x=0.006),
    "slid along a face": BOX.move(x=-0.015, y=0.026),
    "moved towards the sensor": BOX.move(x=0.04),
    "moved away": BOX.move(x=-0.04),
    "moved far": BOX.move(x=-0.05, y=0.2),
    "turned slightly": BOX.move(yaw_degrees=15),
    "turned": BOX.move(yaw_degrees=70),
    "laid down": replace(BOX, size=(0.16, 0.12, 0.06)),
    "replaced by a shorter one": replace(BOX, size=(0.06, 0.12, 0.1)),
    "replaced by a smaller one": Body((0, 0, 0), (0.05, 0.05, 0.06), is_cylinder=True),
    "replaced by a larger one": Body((0, 0, 0), (0.17, 0.17, 0.21), is_cylinder=True),
}


# Without a scene, a shorter object is indistinguishable from one whose top is occluded.
@pytest.mark.parametrize(
    ("change", "has_scene"),
    [
        (change, has_scene)
        for change in CHANGES
        for has_scene in (True, False)
        if has_scene or "shorter" not in change
    ],
)
def test_changed_object_leaves_no_ghost(tracker, completer, change, has_scene):
    overrides = {"noise": 0.001} if has_scene else {"noise": 0.001, "scene": None}
    for step, azimuth in enumerate((-50, 0)):
        update_tracker(tracker, render_view([BOX], step, azimuth_degrees=azimuth, seed=step, **overrides))
    view = render_view([CHANGES[change]], 2, azimuth_degrees=10, seed=2, **overrides)
    tracks = update_tracker(tracker, view)
    actual, (expected,) = get_input_track(tracks, 0).completion, complete_view(completer, view)
    assert compute_chamfer(actual.points, CHANGES[change]) <= 1.2 * compute_chamfer(
        expected.points, CHANGES[change]
    )
    assert len(tracks) == 1 or not has_scene


def test_moved_object_is_not_mistaken_for_pose_error(tracker):
    update_tracker(tracker, render_view(BODIES, 0))
    bodies = (BOTTLE, CARTON.move(x=0.015), BODIES[2])
    tracks = update_tracker(tracker, render_view(bodies, 1, azimuth_degrees=20))
    for track, body in zip(tracks, bodies, strict=True):
        assert np.quantile(compute_observed_errors(track, body), 0.95) < 0.003


def test_views_in_sensor_frame_are_fused_only_if_they_agree(tracker):
    overrides = {"fixed_frame": False, "scene": None}
    update_tracker(tracker, render_view([BOTTLE], 0, occluders=[GRIPPER], **overrides))
    (track,) = update_tracker(tracker, render_view([BOTTLE], 0.1, **overrides))
    assert track.view_count == 2
    tracks = update_tracker(tracker, render_view([BOTTLE], 0.2, azimuth_degrees=180, **overrides))
    assert get_input_track(tracks, 0).view_count == 1


def test_disabled_fusion_completes_views_independently(tracker, completer):
    tracker.fusion = False
    views = render_view([BOTTLE], 0), render_view([BOTTLE], 0.1, occluders=[GRIPPER])
    for view in (*views, render_view([BOTTLE], 0.2, azimuth_degrees=40)):
        (track,) = update_tracker(tracker, view)
        assert track.track_id == 0
        np.testing.assert_array_equal(track.completion.points, complete_view(completer, view)[0].points)


@pytest.mark.parametrize(
    "overrides", [{}, {"scene": None, "up": None}, {"scene": None, "up": None, "sensor": None}], ids=str
)
def test_depth_noise_causes_no_inference_and_no_box_change(tracker, monkeypatch, overrides):
    first = update_tracker(tracker, render_view(BODIES, 0, noise=0.001, **overrides))
    monkeypatch.setattr(tracker, "completer", None)
    for step in range(1, 12):
        view = render_view(BODIES, step / 30, noise=0.001, seed=step, **overrides)
        for track, expected in zip(update_tracker(tracker, view), first, strict=True):
            assert track.completion is expected.completion
            assert track.revision == expected.revision
    for track, points in zip(update_tracker(tracker, view), view.objects, strict=True):
        (completion,) = track.input_completions
        np.testing.assert_array_equal(completion.points[completion.observed], points)


@pytest.mark.parametrize("overrides", [{}, {"scene": None, "up": None}], ids=str)
def test_box_axes_do_not_flip_during_orbit(tracker, overrides):
    rotations = [
        update_tracker(tracker, render_view([BOX], step, azimuth_degrees=40 * step, **overrides))[
            0
        ].completion.box.rotation
        for step in range(6)
    ]
    assert np.einsum("tij,tij->tj", rotations[1:], rotations[:-1]).min() > np.cos(np.radians(30))


def test_store_is_bounded(tracker):
    sphere = 0.1 * np.random.default_rng(0).permutation(sample_sphere_directions(30_000))
    tracker.update([sphere], 0)
    points = np.concatenate([sphere[:2000], 1.2 * sphere[2000:2300]])
    (track,) = tracker.update([points], 1)
    assert track.view_count == 2
    assert len(points) < track.completion.observed.sum() <= len(points) + MAX_STORED_POINT_COUNT


def test_cameras_with_calibration_offset_converge(tracker):
    views = [
        render_view(BODIES, 0, source="left"),
        render_view(BODIES, 0, azimuth_degrees=35, pose_error=1, source="right"),
    ]
    revisions = [
        [track.revision for track in update_tracker(tracker, replace(view, timestamp=step / 10))]
        for step in range(4)
        for view in views
    ]
    assert len(revisions[-1]) == 3
    assert revisions[-1] == revisions[3]


def test_map_coordinates_give_same_result(tracker):
    results = []
    for origin in (np.zeros(3), np.array([5e5, 5e6, 100])):
        tracker.clear()
        for step in range(3):
            view = render_view(BODIES, step, azimuth_degrees=20 * step, pose_error=1, seed=step)
            objects = [points + origin for points in view.objects]
            tracks = update_tracker(
                tracker,
                replace(view, objects=objects, sensor=view.sensor + origin, scene=view.scene + origin),
            )
        results.append([[*(track.completion.box.centre - origin), track.view_count] for track in tracks])
    np.testing.assert_allclose(*results, atol=0.003)


@pytest.mark.parametrize("seed", range(4))
def test_view_of_mostly_mask_bleed_keeps_occluded_shape(tracker, shared_data, seed):
    """In the last view, most of one object's mask is off its surface. Rounding must not decide."""
    sequence = dict(np.load(shared_data / "clutter/sequences/ycbv-0049.npz"))
    rows, columns = np.indices(sequence["depth"].shape[1:])
    rays = np.stack([columns, rows, np.ones_like(rows)], axis=-1) @ np.linalg.inv(sequence["intrinsics"]).T
    rng, frames = (
        np.random.default_rng(seed),
        zip(sequence["depth"], sequence["labels"], sequence["camera_poses"], strict=True),
    )
    for timestamp, (depth, image, pose) in enumerate(frames):
        sensor = pose[:3, 3] + rng.normal(0, 1e-6, 3)
        points, point_labels = (
            (rays * depth[..., None])[depth > 0] @ pose[:3, :3].T + sensor,
            image[depth > 0],
        )
        labels = np.unique(point_labels[point_labels > 0])
        objects = [points[point_labels == label] for label in labels]
        tracks = tracker.update(objects, timestamp, sensor, sequence["up"], points[point_labels == 0])
    assert len(tracks) == len(labels) == 4
    for track in tracks:
        truth = sequence[f"complete_{labels[track.input_index]}"]
        assert compute_scan_score(track.completion.points, truth)[0] < 2
