import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2

from pc_completion_ros.bags import complete_bag
from pc_completion_ros.tf.viewpoint import is_tf_installed
from tests.ros.recordings import INPUT, read_bag_messages, write_bag
from tests.ros.running import RunningNode, create_stamped_header, group_points_by_label


def test_looping_bag_matches_offline_results(sample, completer, tmp_path):
    if not is_tf_installed():
        # The bag command reads TF with no ROS, but this node cannot, so neither gets it.
        clouds = [
            (INPUT, time / 1e9, data) for topic, time, data in read_bag_messages(sample) if topic == INPUT
        ]
        sample = write_bag(tmp_path / "without_tf", clouds)
    complete_bag(sample, tmp_path / "offline", completer)
    recording = read_bag_messages(tmp_path / "offline")
    offline = [
        deserialize_message(data, PointCloud2)
        for topic, _, data in recording
        if topic == "/completed_objects"
    ]

    with RunningNode({"use_sim_time": True}) as node:
        node.connect()
        clock = node.create_publisher("/clock", Clock)
        publishers = {"/segmented_objects": node.input}
        if is_tf_installed():
            from tf2_msgs.msg import TFMessage

            latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
            publishers["/tf_static"] = node.client.create_publisher(TFMessage, "/tf_static", latched)
            publishers["/tf"] = node.create_publisher("/tf", TFMessage)
            # At this rate the first cloud may precede the TF tree, so name the frame to wait for.
            assert (
                node.set_parameter("gravity_frame", "odom").successful
                and node.set_parameter("tf_timeout", 60.0).successful
            )

        for _ in range(2):
            node.responses.clear()
            clock.publish(Clock(clock=create_stamped_header(recording[0][1] / 1e9).stamp))
            node.get_status()
            for topic, time, data in recording:
                clock.publish(Clock(clock=create_stamped_header(time / 1e9).stamp))
                if topic in publishers:
                    publishers[topic].publish(data)
            for expected in offline:
                live, offline_objects = (
                    group_points_by_label(node.wait_for_response(expected)),
                    group_points_by_label(expected),
                )
                assert list(live) == list(offline_objects)
                for label in offline_objects:
                    np.testing.assert_allclose(live[label], offline_objects[label], atol=1e-4)
            # Static transforms are sent once, and must survive the jump.
            publishers.pop("/tf_static", None)
        assert node.get_counts()["missing transforms"] == 0
