"""The transform buffer and the running node, with the real tf2."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from rclpy.qos import DurabilityPolicy, QoSProfile
from scipy.spatial.transform import Rotation

from pc_completion_ros.tf.viewpoint import is_tf_installed
from pc_completion_training.metrics.scan import compute_scan_score
from tests.ros.cloud_bytes import ONE, create_raw_cloud
from tests.ros.running import RunningNode, create_message, create_stamped_header, group_points_by_label

requires_tf = pytest.mark.skipif(not is_tf_installed(), reason="tf2_ros is not installed")
TILT = Rotation.from_euler("xz", [-130, 40], degrees=True)


def test_world_frame_origin_is_not_used_as_sensor(node, completer):
    points = ONE + np.float32([2, 1, 0])
    response = node.publish_and_wait(create_message(create_raw_cloud(points), frame="map"))
    values = node.get_status()[1]
    assert (values["sensor"], values["up"]) == ("estimated", "frame convention (map)")
    assert values["tf2_ros"] == ("installed" if is_tf_installed() else "not installed")
    np.testing.assert_allclose(
        group_points_by_label(response)[0], completer.complete([points], up=(0, 0, 1))[0].points, atol=1e-4
    )


def test_missing_transform_is_estimated_and_reported(node):
    with node.override_parameters(sensor_frame="nowhere"):
        status, values = node.wait_for_status(
            lambda status, _: node.publish_and_wait(create_message()) and "nowhere" in status.message
        )
    assert status.level == DiagnosticStatus.WARN and values["sensor"] == "estimated"


def create_transform(parent, child, position, seconds, rotation=TILT):
    transform = Transform(
        translation=Vector3(**dict(zip("xyz", map(float, position), strict=True))),
        rotation=Quaternion(**dict(zip("xyzw", rotation.as_quat().tolist(), strict=True))),
    )
    header = create_stamped_header(seconds, parent)
    return TransformStamped(header=header, child_frame_id=child, transform=transform)


@requires_tf
def test_static_transforms_survive_time_jump():
    from pc_completion_ros.tf.buffer import TransformBuffer

    jump_stamps = []
    buffer = TransformBuffer(jump_stamps.append)
    buffer.set_transform_static(create_transform("base_link", "camera", (0, 0, 1), 0), "test")
    for seconds in (100, 50):
        buffer.set_transform(
            create_transform("odom", "base_link", (seconds, 0, 0), seconds, Rotation.identity()), "test"
        )
    assert jump_stamps == [50 * 10**9] and buffer.lookup_pose("camera", "odom", 100 * 10**9) is None
    np.testing.assert_allclose(buffer.lookup_pose("camera", "odom", 50 * 10**9)[:3, 3], (50, 0, 1))


class NodeWithTf(RunningNode):
    def connect(self):
        from tf2_msgs.msg import TFMessage

        super().connect()
        self.message_type = TFMessage
        self.tf_publisher = self.create_publisher("/tf", TFMessage)
        latched = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.static_publisher = self.client.create_publisher(TFMessage, "/tf_static", latched)
        return self

    def publish_transform(self, parent, child, position, seconds=None, rotation=TILT):
        transform = create_transform(parent, child, position, seconds or 0, rotation)
        (self.tf_publisher if seconds else self.static_publisher).publish(
            self.message_type(transforms=[transform])
        )

    def get_sources(self, frame, seconds):
        self.responses.clear()
        self.publish_and_wait(create_message(seconds=seconds, frame=frame))
        values = self.get_status()[1]
        return values["sensor"], values["up"]


@pytest.fixture(scope="module")
def robot():
    with NodeWithTf({"tf_timeout": 60.0, "fusion": False}) as running:
        yield running.connect()


def assert_completed_from(response, completer, sensor, up):
    expected = completer.complete([ONE], sensor=sensor, up=up)[0].points
    assert compute_scan_score(group_points_by_label(response)[0], expected)[0] < 0.2


@requires_tf
def test_late_transform_is_awaited_on_worker_and_interpolated(robot, completer):
    with robot.override_parameters(sensor_frame="eye"):
        robot.publish_transform("a/map", "eye", (-3, 0, 1), seconds=100)
        robot.input.publish(cloud := create_message(seconds=101, frame="a/map"))
        robot.wait_for_status(lambda _, values: values["waiting"] == "1")
        assert robot.get_state() == "active" and not robot.get_responses(cloud)
        robot.publish_transform("a/map", "eye", (3, 2, 1), seconds=102)
        assert_completed_from(robot.wait_for_response(cloud), completer, sensor=(0, 1, 1), up=(0, 0, 1))
    assert robot.get_status()[1]["sensor"] == "TF (eye)"


@requires_tf
def test_default_frames_are_found_in_tree(robot, completer):
    robot.publish_transform("b/base_link", "b/camera_optical_frame", (0.2, 0, 1))
    robot.publish_transform(
        "b/odom", "b/base_link", (5, 0, 0), seconds=200, rotation=Rotation.from_euler("y", 0.3)
    )
    robot.wait_until(
        lambda: robot.get_sources("b/base_link", 200) == ("TF (b/camera_optical_frame)", "TF (b/odom)")
    )
    up = (Rotation.from_euler("y", 0.3) * TILT).inv().apply([0, 0, 1])
    assert_completed_from(
        robot.publish_and_wait(create_message(seconds=200, frame="b/camera_optical_frame")),
        completer,
        (0, 0, 0),
        up,
    )

    with robot.override_parameters(tf_timeout=0.05):
        assert robot.get_sources("b/camera_optical_frame", 900)[1] == "TF (b/base_link)"
        robot.publish_transform("b/base_link", "b/wrist_optical_frame", (0.6, 0.3, 0.5))
        robot.wait_until(
            lambda: robot.get_sources("b/base_link", 200)[0] == "estimated",
            "the sensor frame to be ambiguous",
        )


@requires_tf
def test_loop_without_clock_clears_transforms(robot, completer):
    with robot.override_parameters(sensor_frame="head", tf_timeout=60.0):
        for seconds, position in ((400, (1, 0, 1)), (300, (-1, 1, 2))):
            robot.publish_transform("c/odom", "head", position, seconds=seconds)
            response = robot.publish_and_wait(create_message(seconds=seconds, frame="c/odom"))
            assert_completed_from(response, completer, sensor=position, up=(0, 0, 1))


@requires_tf
def test_collision_objects_are_in_fixed_frame(robot):
    moveit = pytest.importorskip("moveit_msgs.msg")
    robot.clear_tracks()
    robot.publish_transform("d/odom", "d/camera_optical_frame", (1, 2, 3))
    robot.wait_until(lambda: robot.get_sources("d/camera_optical_frame", 500)[1] == "TF (d/odom)")
    with robot.record_topic("collision_object", moveit.CollisionObject) as collision_objects:
        response = robot.publish_until(lambda: collision_objects, frame="d/camera_optical_frame")
    centre = TILT.apply(group_points_by_label(response)[0].mean(axis=0)) + np.array([1, 2, 3])
    position = collision_objects[0].pose.position
    assert collision_objects[0].header.frame_id == "d/odom"
    np.testing.assert_allclose([position.x, position.y, position.z], centre, atol=0.04)
