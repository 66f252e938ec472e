"""The interface of an output that mirrors the tracks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping

from rclpy.duration import Duration
from rclpy.node import Node

from pc_completion_ros.tracked_object import TrackedObject
from pc_completion_ros.transport import POLL_SECONDS
from pc_completion_ros.transport.qos import create_reliable_publisher

_ACKNOWLEDGEMENT_TIMEOUT_SECONDS = 1


class TrackOutput(ABC):
    """A topic that carries changes only. One thread at a time calls its methods.

    Args:
        node: The publishing node.
        message_type: The topic's message class.
        topic: The topic, before remapping.
    """

    def __init__(self, node: Node, message_type: type, topic: str) -> None:
        self._node = node
        self._publisher = create_reliable_publisher(node, message_type, topic)
        self._subscriber_count = 0
        self._subscriber_ids: set[bytes] = set()
        self._next_poll_time = 0.0

    def poll_subscribers(self) -> bool:
        """Call `reset` if a subscriber has joined, and return whether there is any subscriber."""
        subscriber_count, now = self._publisher.get_subscription_count(), time.monotonic()
        if subscriber_count != self._subscriber_count or (subscriber_count and now >= self._next_poll_time):
            # The count alone misses a subscriber that restarts, and the graph may precede the DDS match.
            endpoints = self._node.get_subscriptions_info_by_topic(self._publisher.topic_name)
            subscriber_ids = {bytes(endpoint.endpoint_gid) for endpoint in endpoints}
            if subscriber_count > self._subscriber_count or subscriber_ids - self._subscriber_ids:
                self.reset()
            self._subscriber_count, self._subscriber_ids = subscriber_count, subscriber_ids
            self._next_poll_time = now + POLL_SECONDS
        return subscriber_count > 0

    @abstractmethod
    def reset(self) -> None:
        """Schedule every object to be sent again."""

    @abstractmethod
    def publish_boxes(self, objects: Mapping[int, TrackedObject]) -> bool:
        """Publish the boxes of new and moved objects, and removals. Return whether any is still pending."""

    @abstractmethod
    def list_outdated(self, objects: Mapping[int, TrackedObject]) -> list[TrackedObject]:
        """Return the objects whose current shape has not been sent."""

    @abstractmethod
    def publish_mesh(self, tracked: TrackedObject) -> bool:
        """Publish the shape of an outdated object. Return False if the topic cannot take it yet."""

    def close(self) -> None:
        """Wait for the last messages to be acknowledged, and destroy the publisher."""
        self._publisher.wait_for_all_acked(Duration(seconds=_ACKNOWLEDGEMENT_TIMEOUT_SECONDS))
        self._node.destroy_publisher(self._publisher)
