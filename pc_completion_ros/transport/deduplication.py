"""Deduplicate messages across the subscriptions of one topic, since rclpy does not identify the sender."""

import time
import zlib
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from pc_completion_ros.conversions.stamps import to_nanoseconds

# The maximum delay between the copies of one message: a few rounds of retransmission.
_HISTORY_SECONDS = 10.0
_MAX_HISTORY_LENGTH = 512


class _Delivery(NamedTuple):
    time: float
    fingerprint: tuple
    subscriptions: set[str]


class DuplicateFilter:
    """Detect a message that another subscription delivered in the last 10 s.

    Messages match on stamp, frame_id, data length and a CRC32 of sampled bytes. Repeats on one subscription
    pass, because they were published twice.
    """

    def __init__(self) -> None:
        self._history = deque[_Delivery](maxlen=_MAX_HISTORY_LENGTH)

    def is_new(self, message: Any, subscription: str, *, has_other_subscriptions: bool) -> bool:
        """Record a delivery, and return whether it is the message's first.

        Args:
            message: A message with a header.
            subscription: The name of the subscription that delivered it.
            has_other_subscriptions: Whether a duplicate can still follow.
        """
        now = time.monotonic()
        while self._history and self._history[0].time < now - _HISTORY_SECONDS:
            self._history.popleft()
        if not (self._history or has_other_subscriptions):
            return True
        fingerprint = _compute_fingerprint(message)
        for delivery in self._history:
            if delivery.fingerprint == fingerprint and subscription not in delivery.subscriptions:
                delivery.subscriptions.add(subscription)
                return False
        if has_other_subscriptions:
            self._history.append(_Delivery(now, fingerprint, {subscription}))
        return True

    def discard_history(self, subscription: str) -> None:
        """Discard the records of the messages that only `subscription` delivered."""
        deliveries = (delivery for delivery in self._history if delivery.subscriptions != {subscription})
        self._history = deque(deliveries, _MAX_HISTORY_LENGTH)


def _compute_fingerprint(message: Any) -> tuple:
    data = np.frombuffer(getattr(message, "data", b""), np.uint8)
    # A prime stride visits every byte offset within a point.
    sample = data[:: 61 if len(data) > 2**18 else 1].tobytes()
    return to_nanoseconds(message.header.stamp), message.header.frame_id, len(data), zlib.crc32(sample)
