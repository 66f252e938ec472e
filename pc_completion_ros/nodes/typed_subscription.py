"""A subscription to a topic that may have one of several message types."""

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rclpy.node import Node

from pc_completion_ros.transport.qos import AdaptiveQosSubscription


class MultiTypeSubscription:
    """Subscribes with the type that the topic's publishers have.

    Args:
        node: The subscribing node.
        topic: The topic's name.
        type_names: Types such as "sensor_msgs/msg/Image". Those whose package is not installed are skipped.
            The first of the others applies until a publisher appears.
        callback: Called with each message.
        on_loss: Called with the number of best-effort messages that DDS has newly reported as lost.

    Attributes:
        name: The resolved topic name.
        has_publisher: Whether the last `update` found a publisher of a supported type.
        has_received: Whether a message has arrived.
    """

    def __init__(
        self,
        node: Node,
        topic: str,
        type_names: Sequence[str],
        callback: Callable[[Any], None],
        on_loss: Callable[[int], None] = lambda message_count: None,
    ) -> None:
        self._node, self._topic, self._callback = node, topic, callback
        self.name, self.has_publisher, self.has_received = node.resolve_topic_name(topic), False, False
        self._subscriptions = {}
        for type_name in type_names:
            package, _, class_name = type_name.split("/")
            if find_spec(package) is not None:
                message_type = getattr(import_module(f"{package}.msg"), class_name)
                self._subscriptions[type_name] = AdaptiveQosSubscription(
                    node, message_type, topic, self._receive, on_loss
                )
        self._type_names = type_names
        self._active_type = next(iter(self._subscriptions), None)
        if self._active_type is not None:
            self._subscriptions[self._active_type].open()

    def update(self) -> str | None:
        """Switch to the type of the current publishers. Returns an error message if it is not supported."""
        published_types = {info.topic_type for info in self._node.get_publishers_info_by_topic(self._topic)}
        supported_types = [name for name in self._subscriptions if name in published_types]
        self.has_publisher = bool(supported_types)
        if self._active_type is not None and supported_types and self._active_type not in supported_types:
            self._subscriptions[self._active_type].close()
            self._active_type = supported_types[0]
            self._subscriptions[self._active_type].open()
        if supported_types or not published_types:
            return None
        if (type_name := min(published_types)) in self._type_names:
            return f"{self.name} has the type {type_name}, but {type_name.partition('/')[0]} is not installed"
        return f"{self.name} has the type {type_name}, expected {' or '.join(self._type_names)}"

    def _receive(self, message: Any) -> None:
        self.has_received = True
        self._callback(message)
