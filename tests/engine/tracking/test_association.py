"""Track ids under unreliable labels and segmentation."""

from dataclasses import replace

import numpy as np
import pytest

from tests.engine.tracking.world import (
    BODIES,
    BOTTLE,
    CAN,
    CARTON,
    Body,
    get_input_ids,
    get_input_track,
    render_view,
    update_tracker,
)

LEFT_BOX = Body((0, -0.04, 0), (0.08, 0.08, 0.12))
RIGHT_BOX = Body((0, 0.03, 0), (0.06, 0.06, 0.09))
BAR = Body((0.1, 0, 0.12), (0.01, 0.3, 0.04))


def split_by_height(view, height):
    (points,) = view.objects
    return replace(view, objects=[points[points[:, 2] > height], points[points[:, 2] <= height]])


def merge_objects(view):
    return replace(view, objects=[np.concatenate(view.objects)])


@pytest.mark.parametrize("has_scene", [True, False])
@pytest.mark.parametrize("labels", [None, [1, 2, 3], [255, 255, 255], [None, "cup", 7]], ids=str)
def test_ids_follow_geometry_under_any_labels(tracker, labels, has_scene):
    overrides = {"labels": labels} if has_scene else {"labels": labels, "scene": None}
    expected_ids = get_input_ids(update_tracker(tracker, render_view(BODIES, 0, **overrides)))
    for step, order in enumerate([(2, 0, 1), (1, 0, 2)], start=1):
        view = render_view(
            [BODIES[index] for index in order], step / 10, azimuth_degrees=20 * step, **overrides
        )
        tracks = update_tracker(tracker, view)
        assert get_input_ids(tracks) == [expected_ids[index] for index in order]
        assert len(tracks) == 3


def test_new_track_takes_its_label_as_id_if_free(tracker):
    assert get_input_ids(update_tracker(tracker, render_view(BODIES, 0, labels=np.array([7, 7, 0])))) == [
        7,
        1,
        0,
    ]


@pytest.mark.parametrize("label", [-1, 2**32, 1.5, np.nan, "cup"])
def test_label_that_is_no_uint32_gets_another_id(tracker, label):
    assert get_input_ids(update_tracker(tracker, render_view([CAN], 0, labels=[label]))) == [0]


@pytest.mark.parametrize("overrides", [{}, {"scene": None}, {"scene": None, "sensor": None}], ids=str)
def test_missed_detection_keeps_track(tracker, overrides):
    expected_ids = get_input_ids(update_tracker(tracker, render_view(BODIES, 0, **overrides)))
    tracks = update_tracker(tracker, render_view(BODIES[1:], 0.1, occluders=[BOTTLE], **overrides))
    assert [track.track_id for track in tracks if track.input_index is None] == expected_ids[:1]
    assert get_input_ids(update_tracker(tracker, render_view(BODIES, 0.2, **overrides))) == expected_ids


def test_split_object_stays_one_track(tracker):
    (first,) = update_tracker(tracker, render_view([BOTTLE], 0))
    view = split_by_height(render_view([BOTTLE], 0.1), 0.15)
    (track,) = update_tracker(tracker, view)
    assert (track.track_id, track.input_index, track.input_indices) == (first.track_id, 1, (1, 0))
    for index, completion in zip(track.input_indices, track.input_completions, strict=True):
        np.testing.assert_array_equal(completion.points[completion.observed], view.objects[index])
        assert np.ptp(completion.points[:, 2]) > 0.18


def test_object_divided_by_lasting_occluder_stays_one_track(tracker):
    (first,) = update_tracker(tracker, render_view([BOTTLE], 0))
    view = split_by_height(render_view([BOTTLE], 0, occluders=[BAR]), 0.11)
    for step in range(1, 15):
        (track,) = update_tracker(tracker, replace(view, timestamp=step / 10))
        assert track.track_id == first.track_id


def test_pieces_merge_once_occluder_is_removed(tracker):
    assert len(update_tracker(tracker, split_by_height(render_view([BOTTLE], 0, occluders=[BAR]), 0.11))) == 2
    (track,) = update_tracker(tracker, render_view([BOTTLE], 0.1))
    assert track.completion.box.size[2] == pytest.approx(0.19, abs=0.015)


def test_touching_objects_survive_merged_input(tracker):
    view = render_view([LEFT_BOX, RIGHT_BOX], 0)
    before = update_tracker(tracker, view)
    for step in range(1, 4):
        merged = merge_objects(replace(view, timestamp=step / 10))
        tracks = update_tracker(tracker, merged)
        assert [(track.track_id, track.input_index) for track in tracks] == [(0, 0), (1, None)]
        for track, previous in zip(tracks, before, strict=True):
            np.testing.assert_allclose(track.completion.box.size, previous.completion.box.size, atol=0.01)
    (completion,) = tracks[0].input_completions
    np.testing.assert_array_equal(completion.points[completion.observed], merged.objects[0])
    assert get_input_ids(update_tracker(tracker, replace(view, timestamp=0.4))) == [0, 1]


@pytest.mark.parametrize("overrides", [{}, {"scene": None}], ids=str)
def test_objects_that_come_to_touch_keep_their_ids(tracker, overrides):
    for step, gap in enumerate([0.04, 0.02, 0, 0]):
        tracks = update_tracker(
            tracker, render_view([LEFT_BOX, RIGHT_BOX.move(y=gap)], step / 10, **overrides)
        )
        assert (get_input_ids(tracks), len(tracks)) == ([0, 1], 2)


def test_new_neighbour_does_not_take_over_undetected_track(tracker):
    update_tracker(tracker, render_view([LEFT_BOX], 0))
    small_box = Body((0.06, -0.04, 0), (0.03, 0.03, 0.03))
    tracks = update_tracker(tracker, render_view([small_box], 0.1, occluders=[LEFT_BOX]))
    assert [(track.track_id, track.input_index) for track in tracks] == [(0, None), (1, 0)]


@pytest.mark.parametrize("starts_merged", [True, False])
def test_lasting_segmentation_overrules_first_view(tracker, starts_merged):
    separate = render_view([LEFT_BOX, RIGHT_BOX], 0)
    first, later = (
        (merge_objects(separate), separate) if starts_merged else (separate, merge_objects(separate))
    )
    update_tracker(tracker, first)
    for step in range(1, 14):
        tracks = update_tracker(tracker, replace(later, timestamp=step / 10))
    assert len(tracks) == len(later.objects)


def test_opposite_cameras_feed_one_track(tracker):
    update_tracker(tracker, render_view([CARTON, CAN], 10.0, source="front"))
    tracks = update_tracker(tracker, render_view([CAN, CARTON], 9.97, azimuth_degrees=180, source="back"))
    assert (get_input_ids(tracks), [track.view_count for track in tracks]) == ([1, 0], [2, 2])
    completion = get_input_track(tracks, 1).completion
    local_points = (completion.points[completion.observed] - CARTON.centre) @ CARTON.rotation
    assert np.ptp(local_points[:, 0]) == pytest.approx(CARTON.size[0], abs=0.004)


@pytest.mark.parametrize("interval", [0, 0.001, 0.03])
def test_identical_objects_with_one_label_in_separate_calls_stay_distinct(tracker, interval):
    view = render_view([BOTTLE.move(y=y) for y in (-0.08, 0, 0.08)], 0, scene=None)
    for start in (0, 0.1, 0.2):
        for index, points in enumerate(view.objects):
            part = replace(view, objects=[points], timestamp=start + index * interval, labels=[255])
            tracks = update_tracker(tracker, part)
            assert get_input_ids(tracks) == [(255, 0, 1)[index]]
    assert len(tracks) == 3
