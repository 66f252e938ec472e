"""The running node never loses an obstacle that is in view or hidden, and forgets one that is gone."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rosgraph_msgs.msg import Clock

from pc_completion.records import get_positions
from pc_completion_ros.cli.scene import NAMES, Camera, create_tabletop, simulate_sequence
from pc_completion_ros.conversions.geometry import create_transform
from pc_completion_ros.conversions.point_cloud import create_cloud_message, unpack_records
from tests.ros.cloud_bytes import ONE, TWO, create_raw_cloud
from tests.ros.object_grid import combine_objects, create_object_grid
from tests.ros.running import OPTICAL, create_message, create_stamped_header
from tests.ros.subscribers import display_markers, to_array

BOTTLE = next(label for label, name in NAMES.items() if name == "bottle")
CAMERA = Camera.from_orbit()


def get_track_ids(response):
    """Return the track id of each label."""
    return dict(np.unique(unpack_records(response)[["label", "track_id"]]).tolist())


def render_table(lower_edge=None, has_bottle=True):
    """Render the table in `odom`, with the camera at its origin, which makes a fixed frame without TF.

    A panel halfway to the bottle hides it above the height `lower_edge`.
    """
    meshes = create_tabletop()
    centre = meshes[BOTTLE - 1][0].mean(axis=0) * (1, 1, 0)
    panels = []
    if lower_edge is not None:
        offsets = [(0.05, -0.07, lower_edge), (0.05, 0.07, lower_edge), (0.05, 0.07, 0.5), (0.05, -0.07, 0.5)]
        panels = [((centre + offsets + CAMERA.position) / 2, np.array([[0, 1, 2], [0, 2, 3]]))]
    if not has_bottle:
        meshes[BOTTLE - 1] = meshes[BOTTLE - 1][0] + (0, 0, 5), meshes[BOTTLE - 1][1]
    records = CAMERA.render_cloud(meshes, 320, 240, background=panels)
    records["x"], records["y"], records["z"] = np.moveaxis(get_positions(records) @ CAMERA.axes.T, -1, 0)
    return records


def wait_for_markers(node, display, expected_ids):
    """Wait until the display has the expected boxes and the node has had time to remove one."""
    node.wait_until(lambda: display.get_ids() == set(expected_ids), f"the boxes {set(expected_ids)}")
    node.get_status()
    assert display.get_ids() == set(expected_ids)


def test_changed_labels_remove_nothing(node):
    objects, rng = create_object_grid(14), np.random.default_rng(0)
    with display_markers(node) as display:
        for first_label in (1, 101, 1, 8):
            labels = first_label + (rng.permutation(14) if display.markers else np.arange(14))
            track_ids = get_track_ids(node.publish_and_wait(create_message(combine_objects(objects, labels))))
            assert [track_ids[label] for label in labels] == list(range(1, 15))
            wait_for_markers(node, display, range(1, 15))
        assert not display.removed_ids


def test_frame_in_progress_removes_nothing(node):
    clouds = list(map(create_raw_cloud, create_object_grid(60)))
    with node.override_parameters(object_timeout=0.0), display_markers(node) as display:
        for seconds in (1000, 1005, 1010):
            for index, cloud in enumerate(clouds):
                node.publish_and_wait(create_message(cloud, seconds + index / 1000))
            node.wait_until(lambda: len(display.get_ids()) == 60, "60 boxes")
        assert node.get_counts()["tracks"] == 60 and not display.removed_ids


def test_objects_with_shared_label_are_distinct(node):
    with display_markers(node) as display:
        for seconds in (1100, 1105, 1110):
            for points in create_object_grid(3):
                node.input.publish(create_message(combine_objects([points], [255]), seconds))
        node.wait_until(lambda: len(node.responses) == 9, "nine responses")
        track_ids = [get_track_ids(response)[255] for response in node.responses]
        assert len(set(track_ids)) == 3 and track_ids == track_ids[:3] * 3
        wait_for_markers(node, display, track_ids)
        assert not display.removed_ids


def test_two_cameras_without_tf_keep_their_objects(node):
    frames = "left_optical_frame", "right_optical_frame"
    with display_markers(node) as display:
        for frame in frames * 3:
            node.publish_and_wait(create_message(combine_objects([ONE], [1]), frame=frame))
        wait_for_markers(node, display, {0, 1})
        assert {marker.header.frame_id for marker in display.markers.values()} == set(frames)
        assert not display.removed_ids


@pytest.mark.parametrize("has_scene_topic", [False, True])
def test_hidden_object_stays_until_its_position_is_observed_empty(node, has_scene_topic):
    scenes = node.create_publisher("scene") if has_scene_topic else None

    def publish(records):
        header = create_stamped_header(frame="odom")
        if not scenes:
            return node.publish_and_wait(create_cloud_message(header, records))
        node.input.publish(cloud := create_cloud_message(header, records[records["label"] > 0]))
        scenes.publish(create_cloud_message(header, records))
        return node.wait_for_response(cloud)

    parameters = {"sensor_frame": "odom", "tf_timeout": 60.0}
    with node.override_parameters(**parameters), display_markers(node) as display:
        # The node polls the graph for the scene's publisher.
        for _ in range(5):
            node.get_status()
        publish(render_table())
        assert node.get_status()[1]["scene"] == (scenes.topic_name if scenes else "background")
        wait_for_markers(node, display, NAMES)
        height = display.markers["boxes", BOTTLE].scale.z
        assert BOTTLE in get_track_ids(publish(render_table(lower_edge=0.08)))
        for _ in range(3):
            assert BOTTLE not in get_track_ids(publish(render_table(lower_edge=-0.04)))
        wait_for_markers(node, display, NAMES)
        boxes = [marker for array in display.arrays for marker in array.markers if marker.ns == "boxes"]
        assert min(box.scale.z for box in boxes if box.id == BOTTLE) > 0.9 * height > 0.15
        assert not display.removed_ids

        for _ in range(2):
            publish(render_table(has_bottle=False))
        wait_for_markers(node, display, NAMES.keys() - {BOTTLE})
    if scenes:
        node.client.destroy_publisher(scenes)


def test_objects_go_on_without_missing_scene(node):
    scenes = node.create_publisher("scene")
    status, _ = node.wait_for_status(
        lambda status, _: node.publish_and_wait(create_message()) and "missing scenes" in status.message
    )
    assert status.level == DiagnosticStatus.WARN
    node.client.destroy_publisher(scenes)


def test_circling_camera_keeps_boxes(node):
    tf2_msgs = pytest.importorskip("tf2_msgs.msg")
    pytest.importorskip("tf2_ros")
    transforms, frame = node.create_publisher("/tf", tf2_msgs.TFMessage), f"orbit/{OPTICAL}"
    with (
        node.override_parameters(tf_timeout=60.0, fixed_frame="orbit/odom"),
        display_markers(node) as display,
    ):
        for index, view in enumerate(simulate_sequence(12)):
            header = create_stamped_header(2000 + index / 10, frame)
            transforms.publish(
                tf2_msgs.TFMessage(transforms=[create_transform("orbit/odom", header, view.camera.pose)])
            )
            track_ids = get_track_ids(node.publish_and_wait(create_cloud_message(header, view.records)))
            assert all(label == track_id for label, track_id in track_ids.items())
            wait_for_markers(node, display, NAMES)
            box = display.markers["boxes", BOTTLE]
            assert box.header.frame_id == "orbit/odom" and to_array(box.scale).max() > 0.16
    node.client.destroy_publisher(transforms)


def test_missing_object_expires_when_input_stops(node):
    with display_markers(node) as display:
        node.publish_and_wait(create_message(combine_objects([ONE, TWO]), 1200))
        wait_for_markers(node, display, {1, 2})
        node.publish_and_wait(create_message(combine_objects([ONE]), 1200.1))
        wait_for_markers(node, display, {1})


def test_clear_removes_markers(node):
    with display_markers(node) as display:
        node.publish_and_wait(create_message(combine_objects([ONE], [3])))
        wait_for_markers(node, display, {3})
        node.clear_tracks()
        node.wait_until(lambda: not display.markers, "every marker to be removed")
        assert get_track_ids(node.publish_and_wait(create_message(combine_objects([ONE], [4])))) == {4: 4}


def test_clock_jump_clears_tracks(faulty_node):
    clock = faulty_node.create_publisher("/clock", Clock)
    with display_markers(faulty_node) as display:
        clock.publish(Clock(clock=create_stamped_header(700).stamp))
        faulty_node.publish_and_wait(create_message(seconds=700))
        faulty_node.wait_until(display.get_ids, "the box")
        clock.publish(Clock(clock=create_stamped_header(600).stamp))
        faulty_node.wait_until(lambda: not display.markers, "every marker to be removed")
    faulty_node.client.destroy_publisher(clock)


def test_tracks_survive_backend_fault(faulty_node):
    faulty_node.publish_and_wait(create_message(combine_objects([ONE], [3])))
    with faulty_node.inject_fault("fail_once"):
        response = faulty_node.publish_and_wait(create_message(combine_objects([ONE], [4])))
    assert get_track_ids(response) == {4: 3}
