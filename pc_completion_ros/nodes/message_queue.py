"""The bounded queue between the input subscription and the worker."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from pc_completion_ros.conversions.stamps import is_same_frame, is_time_jump, to_nanoseconds
from pc_completion_ros.settings import Settings
from pc_completion_ros.sources import MAX_SOURCE_COUNT

_MAX_FRAME_SECONDS = 10.0


@dataclass(eq=False)
class Source:
    """One frame_id. `service_index` orders the sources by when the worker last started a frame of each."""

    service_index: int = 0


@dataclass(eq=False)
class Frame:
    """The consecutive messages of one frame_id that make up one camera frame.

    Attributes:
        source: Its camera.
        arrival_time: The monotonic time at which its first message arrived.
        end_time: The monotonic time after which it ends even if the stamps do not advance.
        first_stamp: The stamp of its first message, in nanoseconds.
        last_stamp: The stamp of its latest message.
        is_superseded: Whether a later frame has arrived.
        is_started: Whether the worker has taken one of its messages.
        drop_cause: Why it was dropped, if it was. Its later messages are dropped too.
    """

    source: Source
    arrival_time: float
    end_time: float
    first_stamp: int
    last_stamp: int
    is_superseded: bool = False
    is_started: bool = False
    drop_cause: str | None = None

    @property
    def is_skippable(self) -> bool:
        """Whether the frame can be dropped whole, and has a successor."""
        return self.is_superseded and not self.is_started


@dataclass(frozen=True, eq=False)
class QueuedMessage:
    """A PointCloud2, its monotonic arrival time and its frame."""

    cloud: Any
    arrival_time: float
    frame: Frame


class MessageQueue:
    """A thread-safe FIFO queue that drops entire frames under overload, so that no object starves.

    A burst is queued. Once a frame has waited for `max_wait`, the overload is sustained and a backlog would
    only add latency, so every superseded frame is dropped until the consumer finds the queue empty.

    Args:
        get_settings: Returns the current limits.
        on_drop: Called with the cause for each dropped message.
    """

    def __init__(self, get_settings: Callable[[], Settings], on_drop: Callable[[str], None]) -> None:
        self._get_settings, self._on_drop = get_settings, on_drop
        self._condition = threading.Condition()
        self._messages: deque[QueuedMessage] = deque()
        self._byte_count = 0
        self._latest_frames: dict[str, Frame] = {}
        self._service_indices = count(1)
        self._is_overloaded = False

    def put(self, cloud: Any) -> None:
        """Append a PointCloud2, and drop frames until the queue is within its limits."""
        settings, now = self._get_settings(), time.monotonic()
        with self._condition:
            frame = self._assign_frame(cloud.header, now, settings.max_wait)
            if frame.drop_cause:
                self._on_drop(frame.drop_cause)
                return
            self._messages.append(QueuedMessage(cloud, now, frame))
            self._byte_count += len(cloud.data)
            self._drop_stale_frames()
            while len(self._messages) > settings.max_queued_messages:
                self._free_capacity("overload: the queue reached max_queued_messages")
            while self._byte_count > settings.max_queued_megabytes * 2**20 and len(self._messages) > 1:
                self._free_capacity("overload: the queue reached max_queued_megabytes")
            self._condition.notify()

    def wait(self, timeout: float) -> int:
        """Wait up to `timeout` seconds for a message, and return the number of queued messages."""
        with self._condition:
            self._is_overloaded &= bool(self._messages)
            self._condition.wait_for(lambda: self._messages, timeout)
            return len(self._messages)

    def take(self, frame: Frame | None = None) -> QueuedMessage | None:
        """Remove and return the oldest message. Return None if there is none, or if it is not of `frame`."""
        with self._condition:
            self._drop_stale_frames()
            if not self._messages or frame not in (None, self._messages[0].frame):
                return None
            message = self._messages.popleft()
            self._byte_count -= len(message.cloud.data)
            if not message.frame.is_started:
                message.frame.is_started = True
                message.frame.source.service_index = next(self._service_indices)
            return message

    def clear(self, cause: str) -> None:
        """Drop every message."""
        with self._condition:
            self._drop_messages(lambda _: True, cause)

    def handle_time_jump(self, now: int) -> None:
        """Drop the messages from before a jump back to `now`, in nanoseconds. Later ones may be queued."""
        with self._condition:
            self._drop_messages(
                lambda message: is_time_jump(now, message.frame.last_stamp), "time jumped back"
            )

    def _assign_frame(self, header: Any, now: float, max_wait: float) -> Frame:
        stamp, frame = to_nanoseconds(header.stamp), self._latest_frames.pop(header.frame_id, None)
        if frame is None:
            frame = Frame(Source(), now, now + max_wait, stamp, stamp)
        elif (has_stamp_gap := not is_same_frame(stamp, frame.last_stamp)) or now > frame.end_time:
            frame.is_superseded = True
            # Stamps that separate frames are trusted for longer, so that a slow frame is not split.
            max_duration = max(max_wait, _MAX_FRAME_SECONDS) if has_stamp_gap else max_wait
            frame = Frame(frame.source, now, now + max_duration, stamp, stamp)
        frame.last_stamp = stamp
        self._latest_frames[header.frame_id] = frame
        if len(self._latest_frames) > MAX_SOURCE_COUNT:
            self._latest_frames.pop(next(iter(self._latest_frames))).is_superseded = True
        return frame

    def _drop_stale_frames(self) -> None:
        deadline = time.monotonic() - self._get_settings().max_wait
        oldest = next((message.frame for message in self._messages if message.frame.is_skippable), None)
        if oldest and (self._is_overloaded or oldest.arrival_time < deadline):
            self._is_overloaded = True
            self._drop_messages(
                lambda message: message.frame.is_skippable, "overload: the backlog exceeded max_wait"
            )

    def _free_capacity(self, cause: str) -> None:
        oldest = self._messages[0]
        frames = [
            frame
            for frame in dict.fromkeys(message.frame for message in self._messages)
            if not frame.is_started
        ]
        # The oldest frame of the camera that was served last, so that no camera starves.
        frame = max(frames, key=lambda frame: frame.source.service_index, default=None)
        if frame and any(message.frame is not frame for message in self._messages):
            frame.drop_cause = cause
            self._drop_messages(lambda message: message.frame is frame, cause)
        else:
            # A single frame exceeds the capacity.
            self._drop_messages(lambda message: message is oldest, cause)

    def _drop_messages(self, should_drop: Callable[[QueuedMessage], bool], cause: str) -> None:
        for message in list(filter(should_drop, self._messages)):
            self._messages.remove(message)
            self._byte_count -= len(message.cloud.data)
            self._on_drop(cause)
