import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pc_completion_ros.bags.messages import encode_transform
from pc_completion_ros.bags.reading import open_bag
from pc_completion_ros.bags.recorded_transforms import RecordedTransforms
from pc_completion_ros.settings import Settings
from tests.ros.images import create_header
from tests.ros.recordings import read_bag_messages, write_bag

CAMERA_FRAME = "camera_optical_frame"


def create_pose(position, yaw=0.0):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_euler("z", yaw).as_matrix(), position
    return pose


def create_entry(seconds, pose, recording_time=None, parent="odom", child="base_link", topic="/tf"):
    return (
        topic,
        seconds,
        encode_transform(round(seconds * 1e9), parent, child, pose),
        recording_time or seconds,
    )


MOUNT = create_pose((0.2, 0, 1), 0.3)
STATIC_ENTRY = create_entry(10, MOUNT, parent="base_link", child=CAMERA_FRAME, topic="/tf_static")
MOTION = [STATIC_ENTRY, create_entry(10, create_pose((0, 0, 0))), create_entry(12, create_pose((4, 0, 0), 2))]


def find_fixed_poses(path, *queries):
    """Queries are (stamp, recording time) in seconds."""
    with open_bag(path) as reader:
        transforms = RecordedTransforms(reader, Settings())
        return [
            transforms.find_viewpoint(create_header(stamp), round(recording_time * 1e9)).fixed_pose
            for stamp, recording_time in queries
        ]


def test_transforms_are_interpolated_and_never_extrapolated(tmp_path):
    early, interpolated, late = find_fixed_poses(
        write_bag(tmp_path / "bag", MOTION), (9, 10), (11.5, 11.5), (13, 13)
    )
    np.testing.assert_allclose(interpolated, create_pose((3, 0, 0), 1.5) @ MOUNT, atol=1e-9)
    assert early is None and late is None


def test_time_jump_clears_only_dynamic_transforms(tmp_path):
    path = write_bag(tmp_path / "bag", [*MOTION, create_entry(10, create_pose((7, 0, 0)), recording_time=20)])
    repeated, stale = find_fixed_poses(path, (10, 20), (12, 20))
    np.testing.assert_allclose(repeated, create_pose((7, 0, 0)) @ MOUNT, atol=1e-9)
    assert stale is None


def test_frame_follows_its_new_parent(tmp_path):
    remount = create_entry(20, create_pose((1, 2, 3)), child=CAMERA_FRAME)
    [pose] = find_fixed_poses(write_bag(tmp_path / "bag", [*MOTION, remount]), (20, 20))
    np.testing.assert_allclose(pose, create_pose((1, 2, 3)), atol=1e-9)


def test_lookup_matches_tf2(tmp_path):
    pytest.importorskip("tf2_ros")
    from rclpy.serialization import deserialize_message
    from tf2_msgs.msg import TFMessage

    from pc_completion_ros.tf.buffer import TransformBuffer

    path, buffer = write_bag(tmp_path / "bag", MOTION), TransformBuffer()
    for topic, _, data in read_bag_messages(path):
        add = buffer.set_transform if topic == "/tf" else buffer.set_transform_static
        add(deserialize_message(data, TFMessage).transforms[0], "test")
    for stamp in (0, 10, 10.7, 12):
        expected = buffer.lookup_pose(CAMERA_FRAME, "odom", round(stamp * 1e9))
        np.testing.assert_allclose(find_fixed_poses(path, (stamp, 12))[0], expected, atol=1e-9)
