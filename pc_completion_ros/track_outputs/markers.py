"""The marker topic."""

from collections.abc import Mapping

from rclpy.node import Node
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from pc_completion_ros.conversions.geometry import create_points, create_pose, create_vector
from pc_completion_ros.conversions.markers import MarkerAction, MarkerEncoder, MarkerSpec
from pc_completion_ros.conversions.stamps import create_header
from pc_completion_ros.track_outputs.base import TrackOutput
from pc_completion_ros.tracked_object import TrackedObject


class MarkerOutput(TrackOutput):
    """Keeps RViz's markers equal to the tracks."""

    def __init__(self, node: Node, topic: str) -> None:
        super().__init__(node, MarkerArray, topic)
        self.reset()

    def reset(self) -> None:
        self._encoder = MarkerEncoder()
        # This removes the markers of an earlier process. The boxes follow in the same message.
        self._pending_markers = [MarkerSpec(action=MarkerAction.DELETE_ALL)]

    def publish_boxes(self, objects: Mapping[int, TrackedObject]) -> bool:
        self._publish(self._pending_markers + self._encoder.encode_boxes(objects))
        self._pending_markers = []
        return False

    def list_outdated(self, objects: Mapping[int, TrackedObject]) -> list[TrackedObject]:
        return self._encoder.list_outdated(objects)

    def publish_mesh(self, tracked: TrackedObject) -> bool:
        self._publish(self._encoder.encode_mesh(tracked))
        return True

    def _publish(self, specs: list[MarkerSpec]) -> None:
        if specs:
            self._publisher.publish(MarkerArray(markers=list(map(_create_marker, specs))))


def _create_marker(spec: MarkerSpec) -> Marker:
    red, green, blue, alpha = spec.colour
    vertices = create_points(spec.vertices)
    return Marker(
        header=create_header(spec.stamp, spec.frame_id),
        ns=spec.namespace,
        id=spec.marker_id,
        type=int(spec.marker_type),
        action=int(spec.action),
        pose=create_pose(spec.position, spec.orientation),
        scale=create_vector(spec.scale),
        color=ColorRGBA(r=red, g=green, b=blue, a=alpha),
        # A marker is sent once, so RViz must keep transforming it as the robot moves.
        frame_locked=True,
        points=[vertices[index] for index in spec.faces.ravel().tolist()],
        text=spec.text,
    )
