"""The ROS-free path that the node and the bag commands share."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from pc_completion.preprocessing.labels import Segments
from pc_completion.records import get_positions
from pc_completion_ros.cli.scene import NAMES, Camera, create_tabletop
from pc_completion_ros.pipeline import Pipeline
from pc_completion_ros.settings import Settings
from pc_completion_ros.sources import MAX_SOURCE_COUNT
from tests.ros.cloud_bytes import ONE, TWO
from tests.ros.pipeline_requests import create_request, create_view_request

SETTINGS = Settings()


@pytest.fixture
def pipeline(completer):
    return Pipeline(completer)


def render_request(yaw, seconds, **options):
    camera = Camera.from_orbit(yaw)
    return create_view_request(camera, camera.render_cloud(create_tabletop(), 320, 240), seconds, **options)


def create_objects_request(objects, seconds, **options):
    return create_request(
        Segments(list(range(1, len(objects) + 1)), objects, label_field="label"), seconds, **options
    )


def test_moving_camera_keeps_ids_and_observed_points(pipeline):
    requests = [render_request(0.3 * index, index / 10) for index in range(3)]
    responses = pipeline.process(requests, SETTINGS)
    assert [response.track_ids for response in responses] == [list(NAMES)] * 3
    assert {tracked.frame_id for tracked in pipeline.objects.values()} == {"odom"}
    records, segments = responses[-1].pack_records(), requests[-1].segments
    for label, points, box in zip(segments.labels, segments.objects, responses[-1].boxes, strict=True):
        observed = get_positions(records[(records["label"] == label) & (records["observed"] == 1)])
        assert len(observed) > 0.9 * len(points) and KDTree(points).query(observed)[0].max() < 1e-6
        assert (
            np.mean((np.abs((observed - box.centre) @ box.rotation) <= box.size / 2 + 0.005).all(axis=1))
            > 0.95
        )


def test_fusion_off_completes_latest_view_alone(pipeline, completer):
    requests = [render_request(0, 0), render_request(1.5, 0.1)]
    expected = Pipeline(completer).process(requests[1:], SETTINGS)[0].pack_records()
    fused = pipeline.process(requests, SETTINGS)[-1].pack_records()
    pipeline.clear()
    unfused = pipeline.process(requests, Settings(fusion=False))[-1].pack_records()
    np.testing.assert_allclose(get_positions(unfused), get_positions(expected), atol=1e-3)
    assert len(fused) != len(expected)


def test_cameras_with_one_fixed_frame_share_tracks(pipeline):
    pipeline.process([render_request(0, 10, frame="left"), render_request(0.6, 7, frame="right")], SETTINGS)
    assert set(pipeline.objects) == set(NAMES)


def test_first_transform_moves_tracks_to_fixed_frame(pipeline):
    pipeline.process([render_request(0, 0, has_tf=False), render_request(0, 0.1)], SETTINGS)
    assert {key: tracked.frame_id for key, tracked in pipeline.objects.items()} == dict.fromkeys(
        NAMES, "odom"
    )


def test_failed_lookup_keeps_tracks_and_omits_nothing(pipeline):
    pipeline.process([request := render_request(0, 0)], SETTINGS)
    placed_objects = pipeline.objects
    failed_request = create_request(
        request.segments, 0.1, viewpoint=replace(request.viewpoint, fixed_pose=None)
    )
    pipeline.process([failed_request], SETTINGS)
    assert placed_objects.items() <= pipeline.objects.items() and len(pipeline.objects) == 2 * len(NAMES)
    pipeline.process([render_request(0, 0.2)], SETTINGS)
    assert set(pipeline.objects) == set(NAMES)


@pytest.mark.parametrize("remaining_objects", [[ONE], []])
def test_missing_object_expires_with_constant_stamps(pipeline, remaining_objects):
    pipeline.process([create_objects_request([ONE, TWO], 0)], SETTINGS)
    object_counts = []
    for received_at in (0.3, 0.6, 1.2, 1.5):
        pipeline.process([create_objects_request(remaining_objects, 0, received_at=received_at)], SETTINGS)
        object_counts.append(len(pipeline.objects))
    assert object_counts == [2, 2, len(remaining_objects), len(remaining_objects)]


def test_time_jump_clears_tracks_of_all_cameras(pipeline):
    pipeline.process(
        [create_objects_request([ONE], 50, frame=frame) for frame in ("left", "right")], SETTINGS
    )
    assert len(pipeline.objects) == 2
    pipeline.process([create_objects_request([TWO], 20, frame="left")], SETTINGS)
    [tracked] = pipeline.objects.values()
    pipeline.handle_time_jump(20 * 10**9)
    assert list(pipeline.objects.values()) == [tracked]
    pipeline.handle_time_jump(10 * 10**9)
    assert not pipeline.objects


def test_source_count_is_bounded(pipeline):
    for index in range(MAX_SOURCE_COUNT + 5):
        pipeline.process([create_objects_request([ONE[:2]], 0, frame=f"camera_{index}")], SETTINGS)
    assert len(pipeline.objects) == MAX_SOURCE_COUNT


def test_still_camera_with_depth_noise_reuses_every_completion(pipeline):
    camera, completions = Camera.from_orbit(0), []
    for seed in range(3):
        request = create_view_request(camera, camera.render_cloud(create_tabletop(), seed=seed), seed / 30)
        pipeline.process([request], SETTINGS)
        completions.append([tracked.completion for tracked in pipeline.objects.values()])
    assert len(completions[0]) == len(NAMES) and completions[0] == completions[1] == completions[2]
