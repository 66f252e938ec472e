import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier
from sensor_msgs.msg import PointCloud2

from pc_completion_ros.transport.dds_profile import is_large_receive_buffer_allowed
from tests.ros.cloud_bytes import ONE, create_labelled_cloud
from tests.ros.running import RunningNode, create_message

PROFILE = Path(__file__).parents[3] / "config" / "large_clouds.fastdds.xml"
SMALL = create_labelled_cloud(ONE[:2], [1, 1])
LARGE = create_labelled_cloud(np.resize(ONE, (640 * 480, 3)), np.arange(640 * 480) < 2, height=480)
requires_fast_dds = pytest.mark.skipif(
    get_rmw_implementation_identifier() != "rmw_fastrtps_cpp", reason="needs Fast DDS"
)


def publish_until_received(node, publisher):
    """Best-effort delivery is not guaranteed, least of all for the first message."""

    def publish_and_check():
        publisher.publish(cloud := create_message(SMALL))
        node.get_status()
        return node.get_responses(cloud)

    node.wait_until(publish_and_check, "a best-effort cloud to be received")


def publish_large_best_effort_clouds(node, cloud_count):
    """Return the increase in `received`, and in `lost`, once they account for every cloud."""
    publisher = node.create_publisher(reliable=False)
    publish_until_received(node, publisher)
    previous_counts = node.get_counts()
    for _ in range(cloud_count):
        publisher.publish(create_message(LARGE))
        node.get_status()
    node.publish_and_wait(create_message(SMALL), publisher)

    def get_increases():
        counts = node.get_counts()
        increases = [counts[key] - previous_counts[key] for key in ("received", "lost")]
        return sum(increases) == cloud_count + 1 and increases

    received_count, lost_count = node.wait_until(get_increases, "every cloud to be received or counted")
    node.client.destroy_publisher(publisher)
    return received_count - 1, lost_count


@requires_fast_dds
@pytest.mark.skipif(not is_large_receive_buffer_allowed(), reason="net.core.rmem_max is under 4 MB")
def test_large_best_effort_clouds_arrive(node):
    assert publish_large_best_effort_clouds(node, 10) == (10, 0)


@requires_fast_dds
def test_best_effort_losses_are_counted():
    # The shipped profile replaces the node's own, so input arrives through this process's small segment.
    with RunningNode(environment={"FASTRTPS_DEFAULT_PROFILES_FILE": str(PROFILE)}) as node:
        node.subscribe(node.responses.append)
        assert publish_large_best_effort_clouds(node, 20)[1] > 0
        status, _ = node.get_status()
        assert status.level == DiagnosticStatus.WARN and "large_clouds.fastdds.xml" in status.message


def test_mixed_publishers_deliver_messages_once(node):
    for _ in range(2):
        best_effort = node.create_publisher(reliable=False)
        publish_until_received(node, best_effort)
        node.wait_for_status(lambda _, values: values["publishers"] == "1 reliable, 1 best-effort")

        clouds = [create_message(raw) for raw in [LARGE] * 4 + [SMALL] * 10]
        for cloud in [*clouds, clouds[-1]]:
            node.input.publish(cloud)
        node.publish_and_wait(create_message(SMALL))
        node.wait_until(lambda: all(map(node.get_responses, clouds)), "every reliable cloud")  # noqa: B023
        node.wait_for_status(lambda _, values: values["waiting"] == "0")
        assert [len(node.get_responses(cloud)) for cloud in clouds] == [1] * 13 + [2]

        assert node.get_counts()["lost"] == 0

        node.client.destroy_publisher(best_effort)
        node.wait_for_status(lambda _, values: values["publishers"] == "1 reliable, 0 best-effort")
        node.wait_until(lambda: node.input.get_subscription_count() == 1, "the second subscription to go")


def test_burst_after_large_clouds_arrives_on_one_subscription(node):
    node.wait_until(lambda: node.input.get_subscription_count() == 1, "one subscription")
    for _ in range(5):
        node.publish_and_wait(create_message(LARGE))
        # A second reliable subscription can hang Fast DDS.
        assert node.input.get_subscription_count() == 1
    node.process.send_signal(signal.SIGSTOP)
    for _ in range(200):
        node.input.publish(create_message(SMALL))
    node.process.send_signal(signal.SIGCONT)
    node.wait_until(lambda: len(node.responses) == 205, "the entire burst")


@requires_fast_dds
@pytest.mark.parametrize(
    ("environment", "megabytes"), [({}, 16), ({"FASTRTPS_DEFAULT_PROFILES_FILE": str(PROFILE)}, 64)]
)
def test_shared_memory_size_follows_profile(environment, megabytes):
    with RunningNode(environment=environment) as node:
        node.connect().publish_and_wait(create_message(SMALL))
        regions = psutil.Process(node.process.pid).memory_maps()
        largest = max(region.size for region in regions if region.path.startswith("/dev/shm"))
        assert megabytes <= largest / 2**20 < 2 * megabytes


def test_early_best_effort_publisher_with_shipped_profile():
    with RunningNode(environment={"FASTRTPS_DEFAULT_PROFILES_FILE": str(PROFILE)}) as node:
        best_effort = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
        publisher = node.client.create_publisher(PointCloud2, "segmented_objects", best_effort)
        node.client.create_subscription(PointCloud2, "completed_objects", node.responses.append, best_effort)
        publish_until_received(node, publisher)
        assert "XML" not in node.log
