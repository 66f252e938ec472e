"""An optional input whose messages are matched to the clouds by stamp."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from pc_completion_ros.conversions.stamps import is_same_frame, to_nanoseconds
from pc_completion_ros.settings import Settings
from pc_completion_ros.transport.qos import AdaptiveQosSubscription


class CompanionTopic:
    """A subscription with a thread-safe cache of its latest messages, within the queue's limits.

    Args:
        node: The subscribing node.
        message_type: A message class with a header.
        topic: The topic, before remapping.
        get_settings: Returns the current limits.

    Attributes:
        subscription: The subscription, for the caller to open.
    """

    def __init__(
        self, node: Node, message_type: type, topic: str, get_settings: Callable[[], Settings]
    ) -> None:
        self._get_settings = get_settings
        self._lock = threading.Lock()
        self._messages: deque[Any] = deque()
        self._byte_count = 0
        self.subscription = AdaptiveQosSubscription(node, message_type, topic, self._store)

    def close(self) -> None:
        """Unsubscribe, and empty the cache."""
        self.subscription.close()
        with self._lock:
            self._messages.clear()
            self._byte_count = 0

    def find_messages(self, first_stamp: int, last_stamp: int) -> list[Any]:
        """Return the messages stamped within 5 ms of an interval in nanoseconds, in order of arrival."""
        with self._lock:
            stamps = [(to_nanoseconds(message.header.stamp), message) for message in self._messages]
        return [
            message
            for stamp, message in stamps
            if is_same_frame(stamp, min(max(stamp, first_stamp), last_stamp))
        ]

    def discard_older(self, message: Any) -> None:
        """Discard the messages with the frame_id of `message` that arrived before it."""
        with self._lock:
            messages = list(self._messages)
            index = next((index for index, cached in enumerate(messages) if cached is message), 0)
            frame_id = message.header.frame_id
            others = [cached for cached in messages[:index] if cached.header.frame_id != frame_id]
            self._messages = deque(others + messages[index:])
            self._byte_count = sum(map(_get_byte_count, self._messages))

    def _store(self, message: Any) -> None:
        settings = self._get_settings()
        with self._lock:
            self._messages.append(message)
            self._byte_count += _get_byte_count(message)
            while len(self._messages) > settings.max_queued_messages or (
                len(self._messages) > 1 and self._byte_count > settings.max_queued_megabytes * 2**20
            ):
                self._byte_count -= _get_byte_count(self._messages.popleft())


def _get_byte_count(message: Any) -> int:
    return len(getattr(message, "data", b""))
