"""The topics that carry one message per input. All but the cloud are computed only for subscribers."""

from importlib.util import find_spec

from rclpy.node import Node
from sensor_msgs.msg import PointCloud2

from pc_completion_ros.conversions.point_cloud import create_cloud_message
from pc_completion_ros.pipeline import CompletionResponse
from pc_completion_ros.transport.qos import create_reliable_publisher


class ResponsePublishers:
    """`completed_objects`, and its normals and detections.

    Attributes:
        topic_name: The resolved name of `completed_objects`. Remapping it also moves the topics below it.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._clouds = create_reliable_publisher(node, PointCloud2, "completed_objects")
        self.topic_name = self._clouds.topic_name
        self._normals = create_reliable_publisher(node, PointCloud2, f"{self.topic_name}/normals")
        self._detections = None
        if find_spec("vision_msgs"):
            from vision_msgs.msg import Detection3DArray

            self._detections = create_reliable_publisher(
                node, Detection3DArray, f"{self.topic_name}/detections"
            )

    def publish_cloud(self, response: CompletionResponse) -> None:
        """Publish `completed_objects`."""
        self._clouds.publish(create_cloud_message(response.request.header, response.pack_records()))

    def publish_optional_outputs(self, response: CompletionResponse) -> None:
        """Publish the detections and the normals, each if its topic has a subscriber."""
        if self._detections and self._detections.get_subscription_count():
            from pc_completion_ros.conversions.detections import create_detection_array

            self._detections.publish(create_detection_array(response))
        if self._normals.get_subscription_count():
            records = response.pack_records(normals=True)
            self._normals.publish(create_cloud_message(response.request.header, records))

    def close(self) -> None:
        """Destroy the publishers."""
        for publisher in filter(None, (self._clouds, self._normals, self._detections)):
            self._node.destroy_publisher(publisher)
