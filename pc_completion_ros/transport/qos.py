"""Publishers and subscriptions whose QoS is compatible with any peer."""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any

from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from rclpy.qos import QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from rclpy.subscription import Subscription
from rclpy.timer import Timer

from pc_completion_ros.transport import POLL_SECONDS
from pc_completion_ros.transport.deduplication import DuplicateFilter

try:
    from rclpy.event_handler import SubscriptionEventCallbacks, UnsupportedEventTypeError
except ImportError:  # Humble
    from rclpy.qos_event import SubscriptionEventCallbacks, UnsupportedEventTypeError

LOSS_REMEDY = "make the publisher reliable, or start it with config/large_clouds.fastdds.xml"
# Sufficient for a frame that arrives as one message per object. It cannot be adapted to the message size:
# Fast DDS 2.14 can hang in `take` if a second reliable subscription joins while fragments are arriving.
_DEPTH = 256
# The time within which a reliable subscription is expected to recover a lost message.
_RETRANSMISSION_SECONDS = 5.0
_OVERRIDES = QoSOverridingOptions(
    (QoSPolicyKind.HISTORY, QoSPolicyKind.DEPTH, QoSPolicyKind.RELIABILITY, QoSPolicyKind.DURABILITY)
)
_PRIMARY, _BEST_EFFORT = "primary", "best effort"
# Fast DDS 2.14 reports a count near 2**31 when it discards a partial message that later ones have overtaken.
_MAX_PLAUSIBLE_LOSS_COUNT = 2**20


def create_wall_timer(node: Node, seconds: float, callback: Callable[[], None]) -> Timer:
    """Create a timer on the steady clock, which keeps running while simulated time is paused."""
    return node.create_timer(seconds, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def create_reliable_publisher(node: Node, message_type: type, topic: str) -> Publisher:
    """Create a reliable publisher that accepts the standard `qos_overrides` parameters."""
    return node.create_publisher(message_type, topic, _DEPTH, qos_overriding_options=_OVERRIDES)


class AdaptiveQosSubscription:
    """Receive each message of a stamped topic once, from reliable and best-effort publishers alike.

    A reliable subscription does not match a best-effort publisher, and a best-effort one loses large
    messages. So the reliable one is permanent, and a best-effort one is added while a publisher needs it.

    Args:
        node: The subscribing node.
        message_type: A message class with a header.
        topic: The topic, before remapping.
        callback: Called with each message, from `open` until `close`.
        on_loss: Called with the number of best-effort messages that DDS has newly reported as lost.

    Attributes:
        name: The resolved topic.
        reliable_publisher_count: The reliable publishers at the latest poll of the graph.
        best_effort_publisher_count: Likewise.
    """

    def __init__(
        self,
        node: Node,
        message_type: type,
        topic: str,
        callback: Callable[[Any], None],
        on_loss: Callable[[int], None] = lambda message_count: None,
    ) -> None:
        self._node, self._message_type, self._topic = node, message_type, topic
        self._callback, self._on_loss = callback, on_loss
        self.name = node.resolve_topic_name(topic)
        reliability_parameter = f"qos_overrides.{self.name}.subscription.reliability"
        self._is_adaptive = not _is_overridden(node, reliability_parameter)
        self._subscriptions: dict[str, Subscription] = {}
        self._qos = QoSProfile(depth=_DEPTH)
        self._timer: Timer | None = None
        self._duplicate_filter = DuplicateFilter()
        # Messages that the best-effort subscription lost, minus those that only a reliable one delivered.
        self._net_loss_count = 0
        self._recent_loss_counts = deque([0], maxlen=round(_RETRANSMISSION_SECONDS / POLL_SECONDS))
        self._reported_loss_count = 0
        self.reliable_publisher_count = self.best_effort_publisher_count = 0

    @property
    def has_publishers(self) -> bool:
        """Whether the topic had a publisher at the latest poll of the graph."""
        return self.reliable_publisher_count + self.best_effort_publisher_count > 0

    def open(self) -> None:
        """Subscribe."""
        self._qos = self._subscribe(_PRIMARY, _DEPTH, qos_overriding_options=_OVERRIDES).qos_profile
        self._timer = create_wall_timer(self._node, POLL_SECONDS, self._poll)
        self._match_publishers()

    def close(self) -> None:
        """Unsubscribe. `open` may be called again."""
        for name in list(self._subscriptions):
            self._unsubscribe(name)
        if self._timer:
            self._node.destroy_timer(self._timer)
        self._timer = None

    def _subscribe(self, name: str, qos: QoSProfile | int, **options: Any) -> Subscription:
        def create_subscription(**event_callbacks: Any) -> Subscription:
            return self._node.create_subscription(
                self._message_type,
                self._topic,
                lambda message: self._receive(message, name),
                qos,
                event_callbacks=SubscriptionEventCallbacks(**event_callbacks),
                **options,
            )

        try:
            if self._is_adaptive and name != _BEST_EFFORT:
                subscription = create_subscription(incompatible_qos=lambda _: self._match_publishers())
            else:
                subscription = create_subscription(message_lost=self._count_loss)
        except UnsupportedEventTypeError:
            subscription = create_subscription()
        self._subscriptions[name] = subscription
        return subscription

    def _unsubscribe(self, name: str) -> None:
        if name in self._subscriptions:
            self._node.destroy_subscription(self._subscriptions.pop(name))

    def _poll(self) -> None:
        self._match_publishers()
        self._recent_loss_counts.append(self._net_loss_count)
        # A reliable subscription may yet deliver what the best-effort one lost.
        may_recover = self._is_adaptive and self.reliable_publisher_count
        loss_count = min(self._recent_loss_counts) if may_recover else self._net_loss_count
        if loss_count > self._reported_loss_count:
            self._on_loss(loss_count - self._reported_loss_count)
            self._reported_loss_count = loss_count

    def _match_publishers(self) -> None:
        if not self._subscriptions:
            return
        reliabilities = [
            info.qos_profile.reliability for info in self._node.get_publishers_info_by_topic(self._topic)
        ]
        self.best_effort_publisher_count = reliabilities.count(ReliabilityPolicy.BEST_EFFORT)
        self.reliable_publisher_count = len(reliabilities) - self.best_effort_publisher_count
        if not self.reliable_publisher_count:
            self._duplicate_filter.discard_history(_BEST_EFFORT)
        if not self.best_effort_publisher_count:
            self._unsubscribe(_BEST_EFFORT)
        elif self._is_adaptive and _BEST_EFFORT not in self._subscriptions:
            qos = copy.copy(self._qos)
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
            self._subscribe(_BEST_EFFORT, qos)
            self._net_loss_count = max(self._net_loss_count, self._reported_loss_count)

    def _count_loss(self, event: Any) -> None:
        if 0 < event.total_count_change < _MAX_PLAUSIBLE_LOSS_COUNT:
            self._net_loss_count += event.total_count_change

    def _receive(self, message: Any, name: str) -> None:
        has_other_subscriptions = len(self._subscriptions) > 1
        if self._duplicate_filter.is_new(message, name, has_other_subscriptions=has_other_subscriptions):
            if name != _BEST_EFFORT and _BEST_EFFORT in self._subscriptions:
                self._net_loss_count -= 1
            self._callback(message)
        elif name == _BEST_EFFORT:
            self._net_loss_count += 1


def _is_overridden(node: Node, parameter: str) -> bool:
    """Return whether the user set a string parameter that rclpy has not yet declared."""
    is_set = node.declare_parameter(parameter, Parameter.Type.STRING).value is not None
    node.undeclare_parameter(parameter)
    return is_set
