"""Derive the tracker's timestamps from the message stamps of one source, which is one frame_id."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pc_completion_ros.conversions.stamps import SECOND, is_same_frame

# The number of frame_ids for which state is kept. The least recently used goes first.
MAX_SOURCE_COUNT = 64
# The step that makes the tracker begin a new view: more than the gap between the parts of one.
_MIN_VIEW_INTERVAL = SECOND // 100
# An object is a repeat if its centroid is within this fraction of its RMS radius of an earlier one's.
_REPEAT_DISTANCE_FRACTION = 0.2
_CENTROID_SAMPLE_COUNT = 256
_MAX_CENTROID_COUNT = 4096


@dataclass(frozen=True, eq=False)
class SourceClock:
    """An immutable clock that separates views even where the stamps do not.

    Messages stamped within 5 ms of each other are parts of one view. If a publisher's stamps stand still, or
    one frame's run into the next frame's, only an object that is repeated shows that a view has ended.

    Attributes:
        stamp: The stamp of the latest message, in nanoseconds.
        offset: The nanoseconds that have been added to separate views.
        view_stamp: The stamp of the current view's first message.
        view_received_at: The receive time of that message, in seconds.
        centroids: (k, 3) centroids of the current view's objects, in the source's frame.
    """

    stamp: int = -SECOND
    offset: int = 0
    view_stamp: int = 0
    view_received_at: float = 0.0
    centroids: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))

    @property
    def timestamp(self) -> float:
        """The tracker's timestamp for the latest message, in seconds."""
        return (self.stamp + self.offset) / SECOND

    def advance(self, stamp: int, received_at: float, objects: Sequence[np.ndarray]) -> "SourceClock":
        """Return the clock after one message.

        Args:
            stamp: The message's stamp, in nanoseconds.
            received_at: Its receive time, in seconds on any clock that runs.
            objects: Its (n, 3) objects, none of them empty.
        """
        samples = [points[:: 1 + len(points) // _CENTROID_SAMPLE_COUNT].astype(float) for points in objects]
        centroids = np.array([points.mean(axis=0) for points in samples]).reshape(-1, 3)
        offset = self.offset
        if is_same_frame(stamp, self.stamp):
            if not self._is_repeat(samples, centroids):
                centroids = np.concatenate([self.centroids, centroids])[-_MAX_CENTROID_COUNT:]
                return SourceClock(stamp, offset, self.view_stamp, self.view_received_at, centroids)
            elapsed_seconds = received_at - self.view_received_at if stamp == self.view_stamp else 0.0
            offset += max(round(elapsed_seconds * SECOND), _MIN_VIEW_INTERVAL + self.stamp - stamp)
        return SourceClock(stamp, offset, stamp, received_at, centroids)

    def _is_repeat(self, samples: list[np.ndarray], centroids: np.ndarray) -> bool:
        if not samples or not len(self.centroids):
            # An empty message is an entire view.
            return True
        return any(
            np.square(self.centroids - centroid).sum(axis=1).min()
            <= _REPEAT_DISTANCE_FRACTION**2 * points.var(axis=0).sum()
            for points, centroid in zip(samples, centroids, strict=True)
        )
