"""When tracks end: free space, timeouts, the cap and time jumps."""

from dataclasses import replace

import numpy as np
import pytest

from pc_completion.tracking import View
from tests.engine.tracking.world import BODIES, BOTTLE, CAN, CARTON, Body, render_view, update_tracker

SCREEN = Body((0.2, 0, 0), (0.01, 0.16, 0.4))
NO_FREE_SPACE = [{"scene": None}, {"sensor": None}, {"fixed_frame": False}]


def get_ids(tracks):
    return [track.track_id for track in tracks]


def create_markers(indices):
    """Return objects 1 m apart, which are too small to go through the network."""
    return [np.eye(3) * 0.02 + (index, 1, 1) for index in indices]


@pytest.mark.parametrize("pose_error", [0, 1])
def test_track_ends_when_sensor_sees_through_it(tracker, pose_error):
    update_tracker(tracker, render_view(BODIES, 0))
    view = render_view([CARTON], 0.1, azimuth_degrees=20, pose_error=pose_error)
    assert get_ids(update_tracker(tracker, view)) == [1]


def test_track_ends_when_sensor_sees_through_its_unoccluded_part(tracker):
    update_tracker(tracker, render_view([BOTTLE], 0))
    assert not update_tracker(
        tracker, render_view([], 0.1, occluders=[replace(SCREEN, size=(0.01, 0.2, 0.22))])
    )


@pytest.mark.parametrize(
    "overrides",
    [
        {"occluders": [SCREEN]},
        {"target": (0.3, 0.9, 0)},
        {"scene": np.empty((0, 3))},
        {"scene": np.full((100, 3), np.nan)},
        {"occluders": [BOTTLE], "azimuth_degrees": 60, "pose_error": 1.5},
    ],
    ids=["occluded", "out of view", "empty scene", "no returns", "undetected with a pose error"],
)
def test_hidden_track_stays(tracker, overrides):
    (first,) = update_tracker(tracker, render_view([BOTTLE], 0))
    for step in range(1, 9):
        (track,) = update_tracker(tracker, render_view([], 10 * step, seed=step, **overrides))
        assert (track.completion, track.input_index, track.last_seen) == (first.completion, None, 0)
    assert len(tracker.remove_expired(100)) == 1


def test_flat_object_ends_after_sensor_has_moved(tracker):
    update_tracker(tracker, render_view([replace(CAN, size=(0.09, 0.09, 0.015))], 0))
    view = render_view([], 0, azimuth_degrees=30)
    counts = [len(update_tracker(tracker, replace(view, timestamp=step / 10))) for step in range(1, 7)]
    assert counts[-1] == 0


@pytest.mark.parametrize("source", [None, "lagging"])
def test_older_view_of_another_camera_does_not_end_new_track(tracker, source):
    update_tracker(tracker, render_view([BOTTLE], 10))
    assert len(update_tracker(tracker, render_view([], 9.9, azimuth_degrees=90, source=source))) == 1


def test_hole_in_depth_image_does_not_end_track(tracker):
    view = render_view([BOTTLE], 0)
    update_tracker(tracker, view)
    for step in range(1, 4):
        assert len(update_tracker(tracker, replace(view, objects=[], timestamp=10 * step))) == 1


def test_hidden_track_survives_one_view_without_scene(tracker):
    update_tracker(tracker, render_view([BOTTLE], 0))
    view = render_view([], 10, occluders=[SCREEN])
    update_tracker(tracker, view)
    assert len(update_tracker(tracker, replace(view, timestamp=10.1, scene=None))) == 1


@pytest.mark.parametrize("overrides", NO_FREE_SPACE, ids=str)
def test_missing_track_ends_after_timeout_without_free_space(tracker, overrides):
    assert tracker.object_timeout <= 2
    update_tracker(tracker, render_view([BOTTLE, CAN], 0, **overrides))
    view = render_view([CAN], 0, **overrides)
    for fraction, expected_ids in [(0.5, [0, 1]), (0.95, [0, 1]), (1.05, [1])]:
        tracks = update_tracker(tracker, replace(view, timestamp=fraction * tracker.object_timeout))
        assert get_ids(tracks) == expected_ids


@pytest.mark.parametrize("part_interval", [0, 0.001])
def test_track_is_not_missing_while_its_view_arrives(tracker, part_interval):
    tracker.object_timeout = 0
    for start in (0, 50, 100):
        for index in range(60):
            tracks = tracker.update(create_markers([index]), start + index * part_interval)
            assert len(tracks) == (60 if start else index + 1)
    assert len(tracker.update(create_markers([0]), 150)) == 60
    assert get_ids(tracker.update(create_markers([0]), 200)) == [0]


def test_object_that_moved_keeps_its_track_until_its_part_arrives(tracker):
    for timestamp, bodies in enumerate([(CAN, BOTTLE), (CAN, BOTTLE.move(y=0.2))]):
        view = render_view(bodies, timestamp)
        results = [update_tracker(tracker, replace(view, objects=[points])) for points in view.objects]
    assert [get_ids(tracks) for tracks in results] == [[0, 1], [0, 1]]
    view = render_view([CAN], 2)
    assert get_ids(update_tracker(tracker, view)) == [0, 1]
    assert get_ids(update_tracker(tracker, replace(view, timestamp=3))) == [0]


def test_remove_expired_ends_only_tracks_missing_from_latest_view(tracker):
    tracker.update(create_markers([0, 1]), 0)
    tracker.update(create_markers([1]), 0.1)
    assert get_ids(tracker.remove_expired(0.1)) == [0, 1]
    assert get_ids(tracker.remove_expired(100)) == [1]


@pytest.mark.parametrize("overrides", [{}, {"scene": None}], ids=str)
def test_moving_object_leaves_no_trail_and_ends_once_unseen(tracker, overrides):
    for step, y in enumerate([-0.2, -0.17, -0.13, -0.07, 0]):
        (track,) = update_tracker(tracker, render_view([BOTTLE.move(y=y)], step / 10, **overrides))
        assert track.track_id == 0
        assert np.ptp(track.completion.points[track.completion.observed, 1]) < 0.075
    assert track.is_moving
    view = render_view([], 0.5, occluders=[SCREEN], **overrides)
    update_tracker(tracker, view)
    assert not update_tracker(tracker, replace(view, timestamp=0.5 + tracker.object_timeout))


def test_object_that_came_to_rest_stays_when_hidden(tracker):
    for step, y in enumerate([-0.2, -0.1, 0, 0, 0, 0]):
        (track,) = update_tracker(tracker, render_view([BOTTLE.move(y=y)], step / 5))
        assert track.is_moving == (2 <= step <= 4)
    for timestamp in (10, 20):
        assert len(update_tracker(tracker, render_view([], timestamp, occluders=[SCREEN]))) == 1


def test_cap_evicts_longest_unseen_track(tracker):
    tracker.max_tracks, tracker.object_timeout = 3, 100
    for timestamp, index in enumerate([0, 1, 2, 0, 3]):
        tracks = tracker.update(create_markers([index]), timestamp)
    assert get_ids(tracks) == [0, 2, 3]


@pytest.mark.parametrize("part_size", [1, 8])
def test_cap_never_refuses_visible_object(tracker, part_size):
    tracker.max_tracks = 3
    for timestamp in (0, 0.1):
        for start in range(0, 8, part_size):
            tracks = tracker.update(create_markers(range(start, start + part_size)), timestamp)
        assert get_ids(tracks) == list(range(8))


def test_default_cap_bounds_track_count(tracker):
    scene = np.empty((0, 3))
    for step in range(12):
        tracks = tracker.update(
            create_markers(range(50 * step, 50 * step + 50)), step, (0, 0, 9), scene=scene
        )
    assert get_ids(tracks) == list(range(600 - tracker.max_tracks, 600))


def test_time_jump_clears_tracks_and_reordering_does_not(tracker):
    tracker.update(create_markers([0]), 100)
    assert len(tracker.update(create_markers([1]), 99.9)) == 2
    assert len(tracker.update(create_markers([2]), 5)) == 1


def test_sources_have_separate_clocks(tracker):
    for step in range(50):
        views = [View(create_markers([0]), 100 + step / 10, source="fast")]
        if step % 20 == 0:
            views.append(View(create_markers([1]), step / 10, source="slow"))
        assert get_ids(tracker.update_views(views)[-1]) == [0, 1]


def test_tracks_of_offline_source_end(tracker):
    tracker.update(create_markers([1]), 0, source="unplugged")
    counts = [len(tracker.update(create_markers([0]), timestamp, source="live")) for timestamp in (1, 9, 12)]
    assert counts == [2, 2, 1]
