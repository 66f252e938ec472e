"""Viewpoints from frame names and from the topology of the TF tree."""

import numpy as np
import pytest

from pc_completion_ros.settings import Settings
from pc_completion_ros.tf.tree import FrameTree
from pc_completion_ros.tf.viewpoint import find_viewpoint
from tests.ros.images import create_header

ORIGIN, Z_AXIS = [0, 0, 0], [0, 0, 1]


def find_viewpoint_without_tf(frame, **settings):
    return find_viewpoint(
        create_header(1, frame), Settings(**settings), None, lambda: pytest.fail("unexpected wait")
    )


class FrameChain:
    """A `TransformSource` in which each frame is 1 m above the previous one."""

    def __init__(self, frames, missing_frame=None):
        self.frames, self.missing_frame, self.tree = frames, missing_frame, FrameTree()
        for index, child in enumerate(frames[1:]):
            self.tree.add_edge(frames[index], child)

    def lookup_pose(self, frame, reference_frame, stamp):
        pose = np.eye(4)
        pose[2, 3] = self.frames.index(frame) - self.frames.index(reference_frame)
        return None if frame == self.missing_frame else pose


@pytest.mark.parametrize(
    ("frames", "sensor", "up"),
    [
        (
            "camera_color_optical_frame /cam0 camera_link velodyne os_sensor livox_frame base_scan",
            ORIGIN,
            None,
        ),
        ("map odom world /map robot1/odom camera/odom base_link base_footprint", None, Z_AXIS),
        ("camera_init camera_odom_frame earth panda_link0 table file", None, None),
    ],
)
def test_origin_is_sensor_only_in_sensor_frames(frames, sensor, up):
    for frame in frames.split():
        viewpoint = find_viewpoint_without_tf(frame)
        np.testing.assert_equal((viewpoint.sensor, viewpoint.up, viewpoint.problems), (sensor, up, []), frame)


def test_empty_frame_id_leaves_viewpoint_estimated():
    viewpoint = find_viewpoint_without_tf("")
    assert (viewpoint.sensor_source, viewpoint.up_source) == ("estimated", "estimated")
    assert viewpoint.fixed_frame is None


def test_named_frames_require_tf_unless_equal_to_cloud_frame():
    viewpoint = find_viewpoint_without_tf("table", sensor_frame="table", gravity_frame="/table")
    np.testing.assert_equal((viewpoint.sensor, viewpoint.up), (ORIGIN, Z_AXIS))
    viewpoint = find_viewpoint_without_tf("map", sensor_frame="camera")
    assert viewpoint.sensor is None
    assert viewpoint.problems == ["no transform from camera to map: tf2_ros is not installed"]


@pytest.mark.parametrize(
    ("chain", "expected_frame", "expected_height"),
    [
        ("map odom base_link camera_optical_frame", "odom", 2),
        ("panda_link0 panda_hand camera_link camera_optical_frame", "panda_link0", 3),
        ("map", "map", 0),
        ("camera_link camera_optical_frame", None, None),
        ("table", None, None),
    ],
)
def test_fixed_frame_selection(chain, expected_frame, expected_height):
    frames = chain.split()
    viewpoint = find_viewpoint(create_header(1, frames[-1]), Settings(), FrameChain(frames), lambda: False)
    height = None if viewpoint.fixed_pose is None else viewpoint.fixed_pose[2, 3]
    assert (viewpoint.fixed_frame, height) == (expected_frame, expected_height)


def test_failed_lookup_does_not_change_fixed_frame():
    transforms = FrameChain(["odom", "base_link", "camera_optical_frame"], missing_frame="odom")
    viewpoint = find_viewpoint(create_header(1), Settings(), transforms, lambda: False)
    assert (viewpoint.fixed_frame, viewpoint.fixed_pose) == ("odom", None)
    assert viewpoint.up_source == "TF (base_link)"
    assert viewpoint.problems == ["no transform from odom to camera_optical_frame at the cloud's stamp"]


def test_cyclic_tree_has_one_root():
    tree = FrameChain(["b", "a", "c", "b"]).tree
    assert tree.get_connected_frames("c") == {"a", "b", "c"}
